//! Transactions over several logs: what they cost, and what others see of one that is held up.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;
use std::{fs, io, thread};

use keyfold_disk::{DiskStore, Options};
use keyfold_log::{AppendError, Batch, Error, LogStore, Operation};
use keyfold_runtime::CancelToken;

use crate::support::*;

#[test]
fn a_commit_takes_one_sync_and_leaves_a_log_that_it_only_locks_alone() {
    let (dir, seen) = (scratch(), Arc::new(Mutex::new(Vec::new())));
    let operations = seen.clone();
    let options = intercepted(move |operation| {
        operations.lock().unwrap().push(format!("{operation:?}"));
        operation.perform()
    });
    let set = set_with(dir.path(), &["t", "u", "locked"], options);
    commit(&*set, &["k=0", "k=0"]).unwrap();
    seen.lock().unwrap().clear();
    (0..100).for_each(|_| commit(&*set, &["k=1", "k=1"]).unwrap());
    let seen = seen.lock().unwrap();
    assert_eq!(seen.iter().filter(|operation| operation.starts_with("Sync")).count(), 100);
    assert!(!seen.iter().any(|operation| operation.contains("/locked")));
}

#[test]
fn logs_that_are_written_together_come_to_share_a_journal_until_they_are_compacted() {
    let dir = scratch();
    let journals =
        || links(dir.path()).iter().map(|link| link.metadata().unwrap().ino()).collect::<BTreeSet<_>>();
    let write =
        |pair: [&str; 2]| commit(&*set_with(dir.path(), &pair, Options::default()), &["k=1"; 2]).unwrap();
    [["a", "b"], ["c", "d"]].into_iter().for_each(write);
    assert_eq!(journals().len(), 2);
    [["b", "c"], ["a", "b"], ["c", "d"]].into_iter().for_each(write);
    assert_eq!((journals().len(), links(dir.path()).len()), (1, 4));
    let store = DiskStore::open(dir.path()).unwrap();
    store.list().unwrap().iter().for_each(|name| LogStore::open(&store, name).unwrap().compact().unwrap());
    assert!(links(dir.path()).is_empty());
}

#[test]
fn a_full_journal_is_replaced_and_a_large_batch_is_not_copied_into_it() {
    let dir = scratch();
    let set = set_with(dir.path(), &["t", "u"], Options::default());
    for (round, len) in (0..40).zip([50_000, 50_000, 50_000, 600_000].into_iter().cycle()) {
        let mut transaction = set.begin().unwrap();
        (0..2).for_each(|log| transaction.write(log, Batch::new().put([round], noise(0, len))).unwrap());
        transaction.commit().unwrap();
        let lens: Vec<_> = links(dir.path()).iter().map(|link| link.metadata().unwrap().len()).collect();
        assert!(lens.len() == 2 && lens[0] < 1_200_000, "{lens:?}");
    }
    assert_eq!(rows(&read(dir.path()).unwrap()).len(), 40);
}

/// Runs `meanwhile` while a commit to `t` and `u` is stopped before the operation that `is_chosen`.
fn while_stopped(dir: &Path, is_chosen: fn(Operation<'_>) -> bool, meanwhile: impl FnOnce()) {
    commit(&*set_with(dir, &["t", "u", "v"], Options::default()), &["k=1"; 3]).unwrap();
    let (stop, is_armed) = (Arc::new(Barrier::new(2)), AtomicBool::new(true));
    let stopped = stop.clone();
    let options = intercepted(move |operation| {
        // The first write of a process may publish a mark for its recovery.
        if thread::current().name() == Some("stopped") && is_chosen(operation) && is_armed.swap(false, SeqCst)
        {
            (0..2).for_each(|_| _ = stopped.wait());
        }
        operation.perform()
    });
    let set = set_with(dir, &["t", "u"], options);
    commit(&*set, &[]).unwrap();
    let writer = thread::Builder::new().name("stopped".into()).spawn(move || commit(&*set, &["k=2"; 2]));
    stop.wait();
    meanwhile();
    stop.wait();
    writer.unwrap().join().unwrap().unwrap();
    assert_eq!([text(dir, "t"), text(dir, "u")], ["k=1 k=2"; 2]);
}

#[test]
fn a_commit_that_is_not_synced_is_not_seen_and_holds_up_no_reader_or_other_table() {
    let dir = scratch();
    while_stopped(dir.path(), is_journal_sync, || {
        assert_eq!([text(dir.path(), "t"), text(dir.path(), "u")], ["k=1"; 2]);
        assert_eq!(ends(dir.path()).unwrap(), [1, 1]);
        append(&*LogStore::open(&DiskStore::open(dir.path()).unwrap(), "v").unwrap(), &["k=3"]);
        let others = set_with(dir.path(), &["v", "w"], Options::default());
        patiently(|| commit(&*others, &["k=4"; 2])).unwrap();
        assert_eq!(text(dir.path(), "v"), "k=1 k=3 k=4");
    });
}

#[test]
fn a_commit_that_has_published_one_mark_is_seen_whole_and_is_backed_up_whole() {
    let (dir, copy) = (scratch(), scratch());
    let publishes_u = |operation: Operation<'_>| matches!(operation, Operation::Write { file, .. } if file.path().ends_with("u/head"));
    while_stopped(dir.path(), publishes_u, || {
        assert_eq!(ends(dir.path()).unwrap(), [2, 2]);
        DiskStore::open(dir.path()).unwrap().backup(copy.path()).unwrap();
        for store in [dir.path(), copy.path()] {
            assert_eq!([text(store, "t"), text(store, "u")], ["k=1 k=2"; 2]);
        }
    });
}

#[test]
fn the_ends_are_not_taken_while_a_dying_writer_has_let_go_of_only_one_log() {
    let dir = scratch();
    let options = intercepted(move |operation| match operation {
        _ if is_seal(operation) => Err(io::Error::other("the process is dead")),
        _ => operation.perform(),
    });
    let outcome = commit(&*set_with(dir.path(), &["t", "u"], options), &["k=1"; 2]);
    assert!(matches!(outcome, Err(AppendError::Unknown(_))));
    let segment = fs::File::open(first_segment(dir.path())).unwrap();
    segment.lock().unwrap();
    let impatient = CancelToken::new().timeout(Duration::from_millis(50));
    assert!(matches!(impatient.run(|| ends(dir.path())), Err(Error::Interrupted(_))));
    segment.unlock().unwrap();
    assert_eq!(ends(dir.path()).unwrap(), [1, 1]);
}

#[test]
fn a_file_system_without_hard_links_refuses_by_name() {
    let dir = scratch();
    let options = intercepted(|operation| match operation {
        Operation::Link { .. } => Err(io::ErrorKind::Unsupported.into()),
        _ => operation.perform(),
    });
    let outcome = commit(&*set_with(dir.path(), &["t", "u"], options), &["k=1"; 2]);
    assert!(matches!(outcome, Err(AppendError::Refused(error)) if error.to_string().contains("hard links")));
    assert_eq!(ends(dir.path()).unwrap(), [0, 0]);
    assert!(links(dir.path()).is_empty());
}

#[test]
fn a_transaction_that_waits_for_one_table_does_not_hold_up_its_others() {
    let dir = scratch();
    let set = set_with(dir.path(), &["t", "u"], Options::default());
    let (import, (report, reports)) = (hold(dir.path().join("tables/u/head")), std::sync::mpsc::channel());
    let token = CancelToken::new().on_wait(move |awaited| _ = report.send(awaited.to_owned()));
    let waiter = thread::spawn(move || token.run(|| commit(&*set, &["k=2"; 2])));
    assert!(reports.recv_timeout(PATIENCE).unwrap().contains("\"u\""));
    patiently(|| append(&*log(dir.path()), &["k=1"]));
    import.unlock().unwrap();
    waiter.join().unwrap().unwrap();
    assert_eq!([text(dir.path(), "t"), text(dir.path(), "u")], ["k=1 k=2", "k=2"]);
}

#[test]
fn a_reader_that_is_stopped_while_it_pauses_a_table_does_not_stop_its_writers() {
    let dir = scratch();
    let log = log(dir.path());
    let _pause = hold(dir.path().join("tables/t"));
    // They would outlast the patience if each of them waited.
    patiently(|| append(&*log, &["k=1"; 100]));
    assert_eq!(read(dir.path()).unwrap().commits.len(), 100);
}

#[test]
fn only_the_waits_of_a_transaction_or_an_upgrade_have_a_time_limit() {
    let dir = write_tree(&version_1());
    let options = intercepted(|operation| {
        assert!(CancelToken::current().is_none(), "{operation:?}");
        operation.perform()
    });
    // The second one recovers both logs.
    (0..2).for_each(|_| commit(&*set_with(dir.path(), &["t", "u"], options.clone()), &["k=1"; 2]).unwrap());
}
