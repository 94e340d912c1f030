//! Several tables, read at one state and written by transactions that share a commit.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;

use keyfold_log::{Batch, LogStore, MemoryStore, Settings};
use keyfold_runtime::CancelToken;
use keyfold_table::{
    Condition, ErrorKind, LiveTable, Part, RowDigest, Scan, ScanCondition, Snapshot, TableOptions, TableSet,
};
use quickcheck::{Gen, QuickCheck};

/// The tables `a` and `b`, with folds of their own.
fn open(logs: &MemoryStore) -> ([LiveTable; 2], TableSet) {
    let tables = ["a", "b"].map(|name| {
        let log = logs.open_or_create(name, &Settings::default()).unwrap();
        LiveTable::open(logs, log, &TableOptions::default()).unwrap()
    });
    let set = TableSet::new(tables.to_vec(), logs.log_set(&tables.each_ref().map(LiveTable::log)).unwrap());
    (tables, set)
}

fn commit_alone(set: &TableSet, parts: &[Part; 2]) -> keyfold_table::Result<()> {
    let mut commit = set.begin()?;
    assert!(commit.add(&parts.each_ref()));
    commit.finish().unwrap().remove(0).map(drop)
}

fn rows(snapshot: &Snapshot) -> BTreeMap<Vec<u8>, Vec<u8>> {
    snapshot.scan(&Scan::all()).map(Result::unwrap).map(|(key, value)| (key.into(), value.into())).collect()
}

/// Each step is an action, a table and a key. All the transactions read the same snapshots.
fn agree_with_one_commit_each(transactions: Vec<Vec<(u8, bool, u8)>>) {
    let [(tables, together), (_, singly)] = [(); 2].map(|()| open(&MemoryStore::new()));
    let mut first = Part::default();
    (0..4).for_each(|key| _ = first.batch.put([2 * key], "first"));
    [&together, &singly].iter().for_each(|set| commit_alone(set, &[first.clone(), first.clone()]).unwrap());
    let read = tables.map(|table| table.snapshot().unwrap());
    let build = |(number, steps): (usize, &Vec<(u8, bool, u8)>)| {
        let mut parts = <[Part; 2]>::default();
        for &(action, table, key) in steps.iter().take(3) {
            let (Part { reads, batch }, read, key) =
                (&mut parts[usize::from(table)], &read[usize::from(table)], [key % 8]);
            match action % 5 {
                0 | 1 => _ = batch.put(key, number.to_string()),
                2 => _ = batch.delete(key),
                3 => reads.rows.push(Condition {
                    key: key.into(),
                    version: read.get(key).unwrap().map(|row| row.version),
                }),
                _ => {
                    let (scan, mut digest) =
                        (Scan::all().starting_at(key).before([key[0] + 2]), RowDigest::default());
                    read.scan(&scan).map(Result::unwrap).for_each(|(key, value)| digest.add(&key, &value));
                    reads.scans.push(ScanCondition { scan, digest: digest.finish() });
                }
            }
        }
        parts
    };
    let transactions: Vec<_> = transactions.iter().enumerate().map(build).collect();
    let mut outcomes = Vec::new();
    while outcomes.len() < transactions.len() {
        let mut commit = together.begin().unwrap();
        assert!(
            transactions[outcomes.len()..].iter().take_while(|parts| commit.add(&parts.each_ref())).count()
                > 0
        );
        outcomes.extend(
            commit.finish().unwrap().into_iter().map(|outcome| outcome.err().map(|error| error.kind())),
        );
    }
    let expected =
        transactions.iter().map(|parts| commit_alone(&singly, parts).err().map(|error| error.kind()));
    assert_eq!(outcomes, Vec::from_iter(expected));
    let [found, expected] =
        [together, singly].map(|set| Vec::from_iter(set.snapshots().unwrap().iter().map(rows)));
    assert_eq!(found, expected);
}

#[test]
fn transactions_that_share_a_commit_end_as_they_would_one_by_one() {
    let property = agree_with_one_commit_each as fn(_);
    QuickCheck::new().rng(Gen::from_size_and_seed(20, 1)).tests(400).quickcheck(property);
}

#[test]
fn snapshots_cut_no_transaction_while_a_writer_never_rests() {
    let (logs, is_over) = (MemoryStore::new(), AtomicBool::new(false));
    let ((_, writer), (_, reader)) = (open(&logs), open(&logs));
    let counts = thread::scope(|scope| {
        scope.spawn(|| {
            for count in (0_u64..).take_while(|_| !is_over.load(Ordering::SeqCst)) {
                let mut part = Part::default();
                part.batch.put("count", count.to_be_bytes());
                commit_alone(&writer, &[part.clone(), part]).unwrap();
            }
        });
        let mut counts = Vec::new();
        while counts.len() < 200 {
            let seen = reader.snapshots().map(|both| (rows(&both[0]), rows(&both[1])));
            counts.extend(Some(seen).filter(|seen| counts.last() != Some(seen)));
        }
        is_over.store(true, Ordering::SeqCst);
        counts
    });
    assert!(counts.is_sorted_by_key(|seen| seen.clone().unwrap()));
    counts.into_iter().map(Result::unwrap).for_each(|(a, b)| assert_eq!(a, b));
}

#[test]
fn a_transaction_that_waits_for_one_table_holds_up_no_writer_of_another() {
    let ([a, b], set) = open(&MemoryStore::new());
    let (writer, (report, reports)) = (b.log().writer().unwrap(), mpsc::channel());
    let _stuck = writer.begin().unwrap();
    let token = CancelToken::new().on_wait(move |awaited| report.send(awaited.to_owned()).unwrap());
    thread::scope(|scope| {
        let waiter = scope.spawn(|| token.run(|| set.begin().map(drop)));
        assert!(reports.recv().unwrap().contains(r#""b""#));
        a.write(Batch::new().put("k", "1"), &[]).unwrap();
        token.cancel();
        assert_eq!(waiter.join().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
    });
}

#[test]
fn many_scans_are_not_compared_with_many_gathered_writes() {
    let (_, set) = open(&MemoryStore::new());
    let [mut writing, mut scanning, nothing] = <[Part; 3]>::default();
    (0..20_000_u32).for_each(|key| _ = writing.batch.put(key.to_be_bytes(), ""));
    let empty = ScanCondition { scan: Scan::all().starting_at("z"), digest: RowDigest::default().finish() };
    scanning.reads.scans = vec![empty; 100];
    let mut commit = set.begin().unwrap();
    assert!(commit.add(&[&writing, &nothing]) && !commit.add(&[&scanning, &nothing]));
    commit.finish().unwrap().remove(0).unwrap();
    commit_alone(&set, &[scanning, nothing]).unwrap();
}
