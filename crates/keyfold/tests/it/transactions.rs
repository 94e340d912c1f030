//! What a transaction reads, writes and refuses, the same in a local store and through a server.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use keyfold::log::{Clock, MemoryStore};
use keyfold::store::LocalStore;
use keyfold::{
    Alteration, Batch, Column, ColumnType, Commit, Condition, Error, ErrorKind, Event, Filter, Query, Rows,
    Scan, Schema, Settings, Store, TableOptions, Transaction,
};
use quickcheck::{Gen, QuickCheck};

const CONFLICT: Option<ErrorKind> = Some(ErrorKind::ConditionFailed);

/// Gives `test` a store, and the same store as another process sees it.
fn each_way_on(clock: &Clock, test: impl Fn(&Store, &Store)) {
    let pair = || {
        let logs = Arc::new(MemoryStore::with_clock(clock.clone()));
        [(); 2].map(|()| Store::new(LocalStore::new(logs.clone(), TableOptions::default())))
    };
    let [store, other] = pair();
    test(&store, &other);
    #[cfg(feature = "net")]
    {
        let [store, other] = pair();
        let (_server, store) = crate::served(store);
        test(&store, &other);
    }
}

fn each_way(test: impl Fn(&Store, &Store)) {
    each_way_on(&Clock::default(), test);
}

/// `"a/x=1 b/y"` puts `x` in the table `a`, and deletes `y` from `b`.
fn write(store: &Store, writes: &str) {
    for write in writes.split_whitespace() {
        let (table, write) = write.split_once('/').unwrap();
        let table = store.table(table).unwrap();
        write
            .split_once('=')
            .map_or_else(|| table.delete(write), |(key, value)| table.put(key, value))
            .unwrap();
    }
}

fn text(rows: Rows) -> String {
    let rows = rows
        .map(Result::unwrap)
        .map(|(key, value)| format!("{}={}", key.escape_ascii(), value.escape_ascii()));
    rows.collect::<Vec<_>>().join(" ")
}

fn stored(store: &Store, table: &str) -> String {
    text(store.table(table).unwrap().scan(Scan::all()).unwrap())
}

fn kind<T>(outcome: keyfold::Result<T>) -> Option<ErrorKind> {
    outcome.err().map(|error| error.kind())
}

#[test]
fn a_transaction_reads_one_snapshot_and_its_own_writes() {
    each_way(|store, other| {
        write(other, "a/x=1 a/y=2 b/z=3");
        let mut tx = store.begin(&["a", "b"]).unwrap();
        write(other, "a/x=late b/z");
        tx.put("a", "w", "0").and(tx.delete("a", "y")).unwrap();
        assert_eq!(
            tx.get_many("a", &["y", "x", "w", "v"]),
            Ok(vec![None, Some("1".into()), Some("0".into()), None])
        );
        let rows = tx.scan("a", Scan::all()).unwrap();
        tx.put("a", "z", "after the scan").unwrap();
        assert_eq!((text(rows), tx.get("b", "z")), ("w=0 x=1".into(), Ok(Some("3".into()))));
        drop(tx);
        assert_eq!(stored(other, "a"), "x=late y=2");
    });
}

#[test]
fn a_commit_is_read_back_and_is_one_batch_to_each_tables_subscribers() {
    each_way(|store, _| {
        let tables = ["a", "b"].map(|name| store.open_or_create(name).unwrap());
        let mut watches = tables.each_ref().map(|table| table.watch(Filter::all()).unwrap());
        let mut tx = store.begin(&[]).unwrap();
        tx.get("unwritten", "k").unwrap();
        ["a", "b"].iter().for_each(|table| tx.put(table, "x", "1").and(tx.put(table, "y", "2")).unwrap());
        let positions = tx.commit().unwrap();
        assert_eq!(Vec::from_iter(positions.keys()), ["a", "b"]);
        for (table, watch) in tables.iter().zip(&mut watches) {
            assert_eq!(stored(store, table.name()), "x=1 y=2");
            let events = [(); 4].map(|()| watch.recv().unwrap());
            let [Event::Ready(_), Event::Insert { .. }, Event::Insert { .. }, Event::Commit(token)] = events
            else {
                panic!("{events:?}")
            };
            assert_eq!(token.position(), &positions[table.name()]);
        }
    });
}

#[test]
fn a_commit_fails_just_when_what_it_read_or_wrote_has_changed() {
    type Work = fn(&mut Transaction);
    let get: Work = |tx| drop(tx.get("a", "k2").unwrap());
    let get_absent: Work = |tx| drop(tx.get("a", "k3").unwrap());
    let overwrite: Work = |tx| tx.put("a", "k2", "mine").unwrap();
    let scan: Work = |tx| drop(text(tx.scan("a", Filter::all().value("on").unwrap()).unwrap()));
    let first: Work = |tx| drop(tx.scan("a", Scan::all()).unwrap().next());
    let missing: Work = |tx| drop(text(tx.scan("missing", Scan::all()).unwrap()));
    let cases = [
        (get, "a/k2=on", CONFLICT),
        (get, "a/k2", CONFLICT),
        (get, "a/k4=new a/k3=new b/k2=new", None),
        (get_absent, "a/k3=new", CONFLICT),
        (overwrite, "a/k2=theirs", CONFLICT),
        (overwrite, "a/k2", CONFLICT),
        (overwrite, "a/k4=theirs", None),
        (scan, "a/k9=on", CONFLICT),
        (scan, "a/k4=on", CONFLICT),
        (scan, "a/k2=off", CONFLICT),
        (scan, "a/k9=off a/k4", None),
        (first, "a/k1=new", CONFLICT),
        (first, "a/k3=new a/k4", None),
        (missing, "missing/k=new", CONFLICT),
    ];
    for (work, others, expected) in cases {
        each_way(|store, other| {
            write(store, "a/k2=on a/k4=off b/k=old");
            let mut tx = store.begin(&["a"]).unwrap();
            work(&mut tx);
            tx.put("b", "k", "new").unwrap();
            write(other, others);
            assert_eq!(kind(tx.commit()), expected, "after {others}");
            assert_eq!(store.table("b").unwrap().get("k").unwrap().unwrap() == "new", expected.is_none());
        });
    }
}

#[test]
fn reading_another_table_never_mixes_two_states() {
    each_way(|store, other| {
        write(other, "a/x=1 a/y=1 b/x=1");
        let [mut untouched, mut overtaken, mut scanning] = [(); 3].map(|()| store.begin(&[]).unwrap());
        untouched.get("a", "y").and(overtaken.get("a", "x")).unwrap();
        let mut open = scanning.scan("a", Scan::all()).unwrap();
        open.next().unwrap().unwrap();
        other.commit(Commit::new().put("a", "x", "2").put("b", "x", "2")).unwrap();
        assert_eq!(
            [untouched.get("b", "x"), untouched.get("a", "x")],
            [Ok(Some("2".into())), Ok(Some("2".into()))]
        );
        assert_eq!([kind(overtaken.get("b", "x")), kind(scanning.get("b", "x"))], [CONFLICT; 2]);
        assert_eq!(kind(overtaken.commit()), CONFLICT);
    });
}

#[test]
fn a_closure_runs_again_after_a_conflict_and_not_after_its_own_error() {
    each_way(|store, other| {
        write(other, "a/x=1 b/x=1");
        let mut runs = 0;
        let sum = store.transaction(|tx| {
            runs += 1;
            let x: u32 = tx.get_typed("a", "x")?.unwrap();
            if runs <= 2 {
                write(other, &format!("a/x={}", x + 1));
            }
            let sum = x + tx.get_typed::<u32>("b", "x")?.unwrap();
            tx.put_typed("b", "x", &sum).map(|()| sum)
        });
        assert_eq!((sum, runs, stored(store, "b")), (Ok(4), 3, "x=4".into()));

        let own = Error::new(ErrorKind::ConditionFailed, "out of stock");
        let outcome = store.transaction(|tx| tx.put("b", "x", "lost").and(Err::<(), _>(own.clone())));
        assert_eq!((outcome, stored(store, "b")), (Err(own), "x=4".into()));
    });
}

#[test]
fn a_refused_transaction_makes_no_table() {
    each_way(|store, _| {
        write(store, "a/x=1");
        let with =
            |table, condition| store.commit(Commit::new().put("new", "k", "1").require(table, condition));
        assert_eq!(kind(with("a", Condition::absent("x"))), CONFLICT);
        assert_eq!(kind(with("missing", Condition::version("x", 0))), CONFLICT);
        assert_eq!(kind(with("no/name", Condition::absent("x"))), Some(ErrorKind::Invalid));
        let mut misplaced = Batch::new();
        misplaced.push(keyfold::log::Write { key: b"k", partition: Some(9), ..Default::default() });
        let refusal = store.commit(Commit::new().put("new", "k", "1").write("a", &misplaced));
        assert_eq!(kind(refusal), Some(ErrorKind::Invalid));
        assert_eq!(kind(store.commit(Commit::new().write("new", &misplaced))), Some(ErrorKind::Invalid));
        store.transaction(|tx| tx.get("read", "k")).unwrap();
        assert_eq!(store.table_names().unwrap(), ["a"]);
        with("missing", Condition::absent("x")).unwrap();
        assert_eq!(store.table_names().unwrap(), ["a", "missing", "new"]);
        assert!(store.commit(Commit::new().delete("deleted", "k")).unwrap().contains_key("deleted"));
    });
}

#[test]
fn a_table_that_was_made_again_is_not_taken_for_the_one_that_was_read() {
    each_way(|store, other| {
        write(store, "a/x=1 b/x=1");
        store.commit(Commit::new().put("a", "y", "1").put("b", "y", "1")).unwrap();
        let mut tx = store.begin(&["a", "b"]).unwrap();
        tx.get("a", "x").and(tx.put("b", "z", "1")).unwrap();
        other.drop_table("a").unwrap();
        write(other, "a/x=2");
        assert_eq!(kind(tx.commit()), CONFLICT);
        store.commit(Commit::new().put("a", "z", "3").put("b", "z", "3")).unwrap();
        assert_eq!([stored(store, "a"), stored(store, "b")], ["x=2 z=3", "x=1 y=1 z=3"]);
    });
}

#[test]
fn each_table_keeps_its_own_ttl() {
    let now = Arc::new(AtomicI64::new(1_700_000_000_000));
    let clock = Arc::clone(&now);
    each_way_on(&Clock::from_fn(move || clock.load(Ordering::SeqCst)), |store, _| {
        store
            .create("brief", &Settings { ttl: Some(Duration::from_secs(60)), ..Settings::default() })
            .unwrap();
        store.commit(Commit::new().put("brief", "k", "1").put("lasting", "k", "1")).unwrap();
        let [mut getting, mut scanning] = [(); 2].map(|()| store.begin(&["brief", "lasting"]).unwrap());
        now.fetch_add(61_000, Ordering::SeqCst);
        assert_eq!([stored(store, "brief"), stored(store, "lasting")], ["", "k=1"]);
        assert_eq!(getting.get("brief", "k"), Ok(Some("1".into())));
        assert_eq!(text(scanning.scan("brief", Scan::all()).unwrap()), "k=1");
        for mut tx in [getting, scanning] {
            tx.put("lasting", "k", "2").unwrap();
            assert_eq!(kind(tx.commit()), CONFLICT);
        }
    });
}

#[test]
fn a_declared_table_refuses_the_whole_transaction() {
    each_way(|store, other| {
        write(store, r#"a/x={"n":1}"#);
        let mut tx = store.begin(&["a"]).unwrap();
        tx.put("a", "y", r#"{"n":"text"}"#).and(tx.put("b", "y", "1")).unwrap();
        let schema = Schema::new([Column::new("n", ColumnType::Integer)], [""; 0]).unwrap();
        other.table("a").unwrap().alter(Alteration::Declare(schema)).unwrap();
        assert_eq!(
            (kind(tx.commit()), store.table_names().unwrap()),
            (Some(ErrorKind::Invalid), vec!["a".into()])
        );
    });
}

#[test]
fn a_snapshot_answers_reads_and_refuses_the_rest() {
    each_way(|store, other| {
        write(other, r#"a/x={"n":1} a/y={"n":1}"#);
        let snapshot = store.snapshot(&["missing", "a", "a"]).unwrap();
        write(store, "a/x missing/x=1");
        let table = snapshot.table("a").unwrap();
        assert_eq!((table.get("x"), table.count(Scan::all())), (Ok(Some(r#"{"n":1}"#.into())), Ok(2)));
        let groups = table.group(&Query::new("n", "count").unwrap()).unwrap();
        assert_eq!(groups.rows.map(|row| row.unwrap().1).collect::<Vec<_>>(), [r#"{"n":1,"count":2}"#]);
        assert_eq!(
            [kind(table.put("x", "1")), kind(table.watch(Filter::all()))],
            [Some(ErrorKind::Unsupported); 2]
        );
        assert_eq!(kind(snapshot.table("missing")), Some(ErrorKind::NotFound));
        assert_eq!(kind(snapshot.table("unnamed")), Some(ErrorKind::Invalid));
    });
}

#[test]
fn a_transaction_may_use_64_tables() {
    each_way(|store, _| {
        let mut tx = store.begin(&[]).unwrap();
        (0..64).for_each(|table| tx.put(&table.to_string(), "k", "1").unwrap());
        assert!(tx.put("64", "k", "1").unwrap_err().to_string().contains("may use 64 tables"));
        assert_eq!(kind(tx.put("0", vec![0; 1 << 16], "1")), Some(ErrorKind::Limit));
        assert_eq!(tx.commit().unwrap().len(), 64);
    });
}

#[test]
fn a_join_conflicts_only_with_what_it_has_read() {
    each_way(|store, other| {
        write(other, "orders/1=ada orders/2=bo orders/9=cy customers/ada=1");
        let mut tx = store.begin(&["orders"]).unwrap();
        let many = Vec::from_iter((0..2000).map(|key| format!("x{key:0100}")));
        tx.get_many("orders", &many).unwrap();
        let mut orders = tx.scan("orders", Scan::all().before("5")).unwrap();
        let (_, customer) = orders.next().unwrap().unwrap();
        other
            .commit(Commit::new().put("orders", "9", "di").put("orders", "2", "ed").put(
                "customers",
                "ed",
                "2",
            ))
            .unwrap();
        assert_eq!(tx.get("customers", customer), Ok(Some("1".into())));
        assert_eq!((text(orders), tx.get("customers", "ed")), ("2=ed".into(), Ok(Some("2".into()))));
        write(other, &format!("orders/{}=new", many[1500]));
        assert_eq!(kind(tx.get("third", "k")), CONFLICT);
    });
}

#[test]
fn a_row_that_expires_under_an_open_scan_is_a_conflict() {
    let now = Arc::new(AtomicI64::new(1_700_000_000_000));
    let clock = Arc::clone(&now);
    each_way_on(&Clock::from_fn(move || clock.load(Ordering::SeqCst)), |store, _| {
        store
            .create("brief", &Settings { ttl: Some(Duration::from_secs(60)), ..Settings::default() })
            .unwrap();
        write(store, "brief/k=1");
        let mut tx = store.begin(&["brief"]).unwrap();
        assert_eq!(tx.get("brief", "k"), Ok(Some("1".into())));
        let _open = tx.scan("brief", Scan::all()).unwrap();
        now.fetch_add(61_000, Ordering::SeqCst);
        assert_eq!(kind(tx.get("other", "k")), CONFLICT);
    });
}

/// The commit is paused at each of its looks at the clock in turn, while another process acts.
#[test]
fn no_snapshot_has_a_row_and_lacks_a_commit_that_found_its_table_missing() {
    type Pause = Box<dyn FnOnce()>;
    thread_local!(static PAUSE: RefCell<Option<(usize, Pause)>> = const { RefCell::new(None) });
    let clock = Clock::from_fn(|| {
        match PAUSE.take() {
            Some((0, pause)) => pause(),
            later => PAUSE.set(later.map(|(looks, pause)| (looks - 1, pause))),
        }
        1_700_000_000_000
    });
    for looks in 0.. {
        let logs = Arc::new(MemoryStore::with_clock(clock.clone()));
        let [store, other] =
            [(); 2].map(|()| Store::new(LocalStore::new(logs.clone(), TableOptions::default())));
        store.create("a", &Settings { ttl: Some(Duration::from_secs(60)), ..Settings::default() }).unwrap();
        let (report, seen) = mpsc::channel();
        let pause = move || {
            let (done, finished) = mpsc::channel::<()>();
            std::thread::spawn(move || {
                write(&other, "x/k=1");
                let snapshot = other.snapshot(&["a", "x"]).unwrap();
                report.send(snapshot.table("a").unwrap().get("k").unwrap()).unwrap();
                drop(done);
            });
            let _ = finished.recv_timeout(Duration::from_millis(100));
        };
        PAUSE.set(Some((looks, Box::new(pause))));
        let outcome = store.commit(Commit::new().require("x", Condition::absent("k")).put("a", "k", "1"));
        if PAUSE.take().is_some() {
            return assert!(looks > 0);
        }
        assert_eq!(seen.recv().unwrap().is_some(), outcome.is_ok(), "paused at look {looks}");
    }
}

/// A key and, unless it is a delete, a value.
type Writes = Vec<(u8, Option<bool>)>;

fn scan_agrees_with_a_map(
    before: Writes,
    own: Writes,
    (from, to, limit): (u8, u8, u8),
    (reverse, only_on): (bool, bool),
) {
    let (store, mut model) = (Store::in_memory(), BTreeMap::new());
    let mut transaction_with = |writes: Writes| {
        let mut tx = store.begin(&["t"]).unwrap();
        for (key, value) in writes {
            let (key, value) = ([key % 16], value.map(|is_on| if is_on { "on" } else { "off" }));
            match value {
                Some(value) => (tx.put("t", key, value).unwrap(), model.insert(key, value)),
                None => (tx.delete("t", key).unwrap(), model.remove(&key)),
            };
        }
        tx
    };
    transaction_with(before).commit().unwrap();
    let mut tx = transaction_with(own);
    let (keys, limit) = (from % 8..to % 16 + 4, limit % 12);
    let filter = if only_on { Filter::all().value("on").unwrap() } else { Filter::all() };
    let scan =
        Scan { reverse, ..filter.into() }.starting_at([keys.start]).before([keys.end]).at_most(limit.into());
    model.retain(|[key], value| keys.contains(key) && (!only_on || *value == "on"));
    let mut expected = Vec::from_iter(model);
    if reverse {
        expected.reverse();
    }
    expected.truncate(limit.into());
    assert_eq!(text(tx.scan("t", scan).unwrap()), text(Rows::from_pairs(expected)));
    // A write beyond the scan has the commit run it again.
    store.table("t").unwrap().put([99], "on").unwrap();
    tx.put("u", "k", "1").unwrap();
    tx.commit().unwrap();
}

#[test]
fn a_scan_merges_the_transactions_own_writes_as_a_map_would() {
    let property = scan_agrees_with_a_map as fn(_, _, _, _);
    QuickCheck::new().rng(Gen::from_size_and_seed(20, 1)).tests(500).quickcheck(property);
}
