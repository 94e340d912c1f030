//! Reads that would exhaust a server's memory are refused or ended by name, and the server goes on.

use std::io::Write;
use std::sync::Arc;

use keyfold_disk::DiskStore;
use keyfold_log::{Batch, LogStore};
use keyfold_net::RemoteTable;
use keyfold_rows::Filter;
use keyfold_runtime::{Budget, Share};
use keyfold_store::RequestKind;
use keyfold_table::{Error, ErrorKind, ReplaceOptions, Rows, Scan, TableOptions};
use keyfold_view::Query;
use tempfile::TempDir;

use crate::harness::{Listener, eventually};
use crate::raw::{DONE, Raw};
use crate::served::Served;

const ROWS: u32 = 40_000;
const WRITE: u8 = RequestKind::Write as u8;

struct Small {
    budget: Budget,
    served: Served,
    table: RemoteTable,
    folder: TempDir,
}

impl Small {
    /// A server with `mib` of memory, and a table `t` of about 4 MB whose field `id` is unique.
    fn new(mib: usize) -> Self {
        let (folder, budget) = (TempDir::new().unwrap(), Budget::new(mib << 20));
        let logs = Arc::new(DiskStore::open(folder.path().join("store")).unwrap());
        let served = Served::new(logs, TableOptions { budget: budget.clone(), ..TableOptions::default() });
        let small = Self { budget, table: served.client().0.table("t").unwrap(), served, folder };
        small.rewrite(0);
        small
    }

    fn rewrite(&self, round: u32) {
        let mut batch = Batch::new();
        for id in 0..ROWS {
            batch
                .put(format!("{id:08}"), format!(r#"{{"id":"{id:060}","round":{round},"kind":{}}}"#, id % 3));
        }
        self.table.write(&batch).wait().unwrap();
    }

    /// Checks that `refusal` names the budget, and that small reads still work.
    #[track_caller]
    fn goes_on_after(&self, refusal: &Error) {
        assert!(
            refusal.kind() == ErrorKind::Limit && refusal.to_string().contains("memory budget"),
            "{refusal}"
        );
        assert_eq!(self.table.count(Scan::all()).wait(), Ok(ROWS.into()));
        assert!(self.table.get("00000007").wait().unwrap().is_some());
    }
}

/// Queries that differ, so that none shares another's result.
fn by_id(number: u32) -> Query {
    Query::new("id", "count,max:round")
        .unwrap()
        .filter(Filter::all().field(&format!("kind != {}", number + 3)).unwrap())
}

#[test]
fn live_groups_past_the_budget_are_refused() {
    let small = Small::new(128);
    let mut watches = Vec::new();
    let refusal = loop {
        match small.table.watch_groups(&by_id(watches.len() as u32)).wait() {
            Ok(watch) => watches.push(watch),
            Err(refusal) => break refusal,
        }
        assert!(watches.len() < 64 && !small.budget.is_exceeded(Share::Queries));
    };
    small.goes_on_after(&refusal);
    assert!(!watches.is_empty());
    let kinds = small.table.group(&Query::new("kind", "count").unwrap()).wait().unwrap();
    assert_eq!(kinds.into_blocking().count(), 3);
    drop(watches);
    eventually(|| small.budget.used(Share::Queries) == 0);
    assert_eq!(
        Listener::new(small.table.watch_groups(&by_id(0)).wait().unwrap()).batch().len(),
        ROWS as usize
    );
}

#[test]
fn groups_whose_readers_pause_stay_within_the_budget() {
    let small = Small::new(64);
    let paused: Vec<_> = (0..30).map(|number| small.table.group(&by_id(number)).wait()).collect();
    assert!(!small.budget.is_exceeded(Share::Queries));
    let mut whole = 0;
    for rows in paused {
        match rows.and_then(|rows| rows.into_blocking().collect::<Result<Vec<_>, _>>()) {
            Ok(groups) => whole += usize::from(groups.len() == ROWS as usize),
            Err(refusal) => small.goes_on_after(&refusal),
        }
    }
    assert!(whole > 0);
    eventually(|| small.budget.used(Share::Queries) == 0);
}

#[test]
fn the_slowest_of_the_scans_that_pin_old_rows_are_ended() {
    let small = Small::new(128);
    let mut scans = Vec::new();
    for round in 1..=20 {
        scans.push(small.table.scan(Scan::all()).wait().unwrap());
        small.rewrite(round);
    }
    eventually(|| !small.budget.is_exceeded(Share::Readers));
    let ends: Vec<_> =
        scans.into_iter().map(|rows| rows.into_blocking().collect::<Result<Vec<_>, _>>()).collect();
    small.goes_on_after(ends[0].as_ref().map(Vec::len).unwrap_err());
    assert_eq!(ends[19].as_ref().map(Vec::len), Ok(ROWS as usize));
}

#[test]
fn the_longest_idle_of_the_transactions_that_pin_old_rows_are_ended() {
    let small = Small::new(128);
    let (store, mut transactions) = (small.served.client().0.store(), Vec::new());
    for round in 1..=20 {
        transactions.push(store.begin(&["t", "missing"]).unwrap());
        small.rewrite(round);
    }
    eventually(|| !small.budget.is_exceeded(Share::Readers));
    small.goes_on_after(&transactions[0].get("t", "00000007").unwrap_err());
    let last: serde_json::Value = transactions[19].get_typed("t", "00000007").unwrap().unwrap();
    assert_eq!(last["round"], 19);
}

#[test]
fn sockets_that_take_no_large_value_are_closed_to_make_room() {
    let small = Small::new(128);
    let big = small.served.client().0.table("big").unwrap();
    big.put("k", vec![b'x'; 12 << 20]).wait().unwrap();
    let deaf = |number: u32| {
        let mut raw = Raw::admitted(small.served.server.address());
        if number.is_multiple_of(2) {
            raw.send(0x10, 1, b"\x03bigk");
        } else {
            raw.send(0x15, 1, b"\x03big\0\0\0\0\0\x80\x80\x40");
            raw.send(0x02, 1, b"\x80\x80\x40");
        }
        raw.0.peek(&mut [0]).unwrap();
        raw
    };
    let mut sockets = Vec::new();
    for number in 0..8 {
        sockets.push(deaf(number));
        assert!(small.served.server.stats().queued_bytes < small.budget.limit(Share::Readers));
    }
    eventually(|| big.get("k").wait().is_ok());
    let mut watcher = Listener::new(big.watch(Filter::all()).wait().unwrap());
    assert_eq!(watcher.batch().last().unwrap(), "insert k");
    assert!(small.served.server.stats().connections < 2 + sockets.len());
}

#[test]
fn writes_for_a_stuck_table_stay_within_the_budget_and_leave_room_for_others() {
    let small = Small::new(128);
    let writer =
        DiskStore::open(small.folder.path().join("store")).unwrap().open("t").unwrap().writer().unwrap();
    let transaction = writer.begin().unwrap();
    let put = |number: u32| {
        small.served.client().0.table("t").unwrap().put(format!("big {number}"), vec![b'x'; 1 << 20])
    };
    let mut puts: Vec<_> = (0..20).map(put).collect();
    small.served.log.expect("are waiting for");
    let refusal = put(20).wait().unwrap_err();
    assert!(!small.budget.is_exceeded(Share::Commits));
    small.goes_on_after(&refusal);
    small.served.client().0.table("other").unwrap().put("k", vec![b'x'; 20 << 20]).wait().unwrap();

    drop(transaction);
    let stored = puts.drain(..).map(|put| put.wait()).filter(Result::is_ok).count() as u64;
    assert_eq!(small.table.count(Filter::all().prefix("big").unwrap()).wait(), Ok(stored));
    eventually(|| stored > 0 && small.budget.used(Share::Commits) == 0);
}

#[test]
fn one_write_that_fills_the_share_on_a_stuck_table_leaves_room_for_others() {
    let small = Small::new(128);
    let writer =
        DiskStore::open(small.folder.path().join("store")).unwrap().open("t").unwrap().writer().unwrap();
    let transaction = writer.begin().unwrap();
    let held_up = small.table.put("big", vec![b'x'; 8 << 20]);
    small.served.log.expect("are waiting for");
    small.served.client().0.table("other").unwrap().put("k", vec![b'x'; 1 << 20]).wait().unwrap();
    drop(transaction);
    held_up.wait().unwrap();
}

/// Sends the start of a write of 20 MiB to the table `t`, and waits until it has been given room.
fn begin_large_write(small: &Small) -> Raw {
    let mut raw = Raw::admitted(small.served.server.address());
    raw.0
        .write_all(&[&(20u32 << 20).to_le_bytes()[..], &[WRITE, 1], b"\x01t", &vec![0; 300 << 10]].concat())
        .unwrap();
    eventually(|| small.budget.is_exceeded(Share::Commits));
    raw
}

#[test]
fn a_client_that_stops_in_the_middle_of_a_write_gives_up_its_room() {
    let small = Small::new(128);
    let _stopped = begin_large_write(&small);
    small.table.put("big", vec![b'x'; 1 << 20]).wait().unwrap();
}

#[test]
fn a_write_that_waits_for_room_ends_when_its_client_leaves() {
    let small = Small::new(128);
    let slow = begin_large_write(&small);
    let connections = || small.served.server.stats().connections;
    let mut leaving = Raw::admitted(small.served.server.address());
    let before = connections();
    leaving
        .0
        .write_all(&[&(1u32 << 20).to_le_bytes()[..], &[WRITE, 1], b"\x01t", &vec![0; 300 << 10]].concat())
        .unwrap();
    drop(leaving);
    eventually(|| connections() < before);
    assert!(small.budget.is_exceeded(Share::Commits), "it ended only once there was room");
    drop(slow);
}

#[test]
fn a_row_larger_than_the_share_for_requests_can_be_part_of_a_replacement() {
    let small = Small::new(32);
    let rows = Rows::from_pairs(vec![("k", vec![b'x'; 4 << 20])]);
    let big = small.served.client().0.table("big").unwrap();
    big.replace(rows, ReplaceOptions::default()).wait().unwrap();
    assert_eq!(big.count(Scan::all()).wait(), Ok(1));
}

#[test]
fn a_subscription_ends_at_a_row_that_can_never_be_sent() {
    let small = Small::new(32);
    let big = small.served.client().0.table("big").unwrap();
    big.put("a", "small").wait().unwrap();
    big.put("b", vec![b'x'; 9 << 20]).wait().unwrap();
    let mut raw = Raw::admitted(small.served.server.address());
    raw.send(0x15, 1, b"\x03big\0\0\0\0\0\x80\x80\x40");
    raw.send(0x02, 1, b"\x80\x80\x40");
    assert_eq!(raw.receive().0, 0x83);
    assert_eq!(raw.failure().0, ErrorKind::Limit);
}

#[test]
fn writers_wait_their_turn_for_memory() {
    let small = Small::new(32);
    let put = |table: RemoteTable| {
        (0..8).map(move |number| table.put("k", vec![b'x'; (100 << 10) << (number % 5)]))
    };
    let puts: Vec<_> = (0..4).flat_map(|_| put(small.served.client().0.table("t").unwrap())).collect();
    for refusal in puts.into_iter().filter_map(|put| put.wait().err()) {
        // On a slow machine a commit may wait for so long that its table counts as held up. Only then is one refused.
        let is_held_up = refusal.to_string().contains("no room for more commits: writes to");
        assert!(refusal.kind() == ErrorKind::Limit && is_held_up, "{refusal}");
    }
}

#[test]
fn a_large_read_is_refused_as_it_arrives_and_its_connection_goes_on() {
    let small = Small::new(32);
    let mut raw = Raw::admitted(small.served.server.address());
    raw.send(0x11, 1, &[&b"\x01t"[..], &vec![0; 12 << 20]].concat());
    let (kind, message) = raw.failure();
    small.goes_on_after(&Error::new(kind, message));
    raw.send(0x10, 2, b"\x01t00000007");
    assert_eq!(raw.receive().0, DONE);
}

#[test]
fn a_long_filter_is_refused_before_it_is_decoded() {
    let small = Small::new(1024);
    let mut raw = Raw::admitted(small.served.server.address());
    // Decoding would find these bytes malformed.
    raw.send(0x15, 1, &[&b"\x01t"[..], &vec![0xff; 15 << 20]].concat());
    assert_eq!(raw.failure().0, ErrorKind::Limit);
}

#[test]
fn what_streams_keep_of_their_requests_counts() {
    let small = Small::new(128);
    let (mut raw, keys) =
        (Raw::admitted(small.served.server.address()), [&b"\x01t"[..], &vec![0; 200 << 10]].concat());
    let mut opened = 0;
    while opened < 100 {
        raw.send(0x11, opened + 1, &keys);
        match raw.receive().0 {
            0x83 => opened += 1,
            _ => break,
        }
    }
    assert!(
        (45..=50).contains(&opened),
        "three quarters of a tenth of the budget hold about 48, not {opened}"
    );
    assert_eq!(small.table.scan(Scan::all()).wait().unwrap().into_blocking().count(), ROWS as usize);
}
