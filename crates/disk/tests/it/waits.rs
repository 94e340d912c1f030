//! Waiting for a process that is stuck, and giving up. A file that a test locks stands for that process.

use std::fs::File;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use keyfold_disk::{DiskStore, Options, Tuning, salvage};
use keyfold_log::conformance::{Tail, batch};
use keyfold_log::{AppendError, Batch, Error, LogStore, Operation, Result, Settings, Writer};
use keyfold_runtime::{CancelToken, Pool, Queue, cores};

use crate::support::*;

fn locked(path: &Path) -> File {
    let file = File::open(path).unwrap();
    file.lock().unwrap();
    file
}

/// Checks that `call` ends when its time is up, and says that it waited for `awaited`.
#[track_caller]
fn gives_up<T>(awaited: &str, call: impl Fn() -> Result<T>) {
    // On a busy machine the time may run out at an earlier step.
    eventually(|| match CancelToken::new().timeout(Duration::from_millis(5)).run(&call).err() {
        Some(Error::Interrupted(why)) => why.to_string().contains(awaited),
        other => panic!("{other:?}"),
    });
}

fn refusal(writer: &dyn Writer, writes: &Batch) -> Result<()> {
    match writer.append(writes) {
        Ok(_) => Ok(()),
        Err(AppendError::Refused(error)) => Err(error),
        Err(unknown) => panic!("{unknown}"),
    }
}

#[test]
fn a_wait_for_any_lock_can_be_given_up_and_leaves_the_log_as_it_was() {
    let dir = scratch();
    let (store, table) = (DiskStore::open(dir.path()).unwrap(), dir.path().join("tables/t"));
    let log = store.create("t", &Settings::default()).unwrap();
    let writer = store.acquire("role", Duration::ZERO).unwrap().writer(&*log).unwrap();
    writer.append(&batch("a=1 a=2")).unwrap();
    let before = read_tree(&table).into_keys();
    let writing = r#"writing to the table "t""#;
    for path in [table.clone(), head(dir.path())] {
        let _stuck = locked(&path);
        gives_up(writing, || refusal(&*writer, &batch("lost=1")));
        gives_up(writing, || refusal(&*writer, &Batch::new()));
        gives_up(writing, || writer.begin());
        gives_up(writing, || store.remove("t"));
        let token = CancelToken::new();
        let cancel = token.clone();
        let outcome = token.on_wait(move |_| cancel.cancel()).run(|| log.compact());
        assert!(outcome.unwrap_err().to_string().contains(writing));
    }
    let stuck = locked(&first_segment(dir.path()));
    gives_up("reading the table", || refusal(&*writer, &batch("lost=1")));
    drop(stuck);
    let (stuck, copying) = (locked(&table.join("settings")), "compacting, checking or copying");
    gives_up(copying, || log.compact());
    gives_up(copying, || log.verify());
    gives_up(copying, || store.remove("t"));
    let (copy, token) = (scratch(), CancelToken::new().timeout(Duration::from_millis(50)));
    assert!(matches!(token.run(|| store.backup(copy.path())), Err(Error::Interrupted(_))));
    gives_up(copying, || salvage(dir.path(), copy.path(), &Options::default()));
    assert!(read_tree(copy.path()).is_empty());
    drop(stuck);
    let role = dir.path().join("roles").read_dir().unwrap().next().unwrap().unwrap().path();
    let stuck = locked(&role);
    gives_up("taking over the role", || refusal(&*writer, &batch("lost=1")));
    gives_up("writing as the leader", || store.acquire("role", Duration::ZERO));
    drop(stuck);
    append(&*log, &["b=2"]);
    assert_eq!(read(dir.path()).unwrap().text(), "a=1 a=2 b=2");
    assert!(read_tree(&table).into_keys().eq(before));
}

#[test]
#[cfg(target_os = "linux")]
fn abandoned_waits_for_one_lock_share_one_thread_and_release_it() {
    in_own_process(64, || {
        let dir = scratch();
        let writer = log(dir.path()).writer().unwrap();
        let stuck = locked(&head(dir.path()));
        let expired = CancelToken::new().timeout(Duration::ZERO);
        for _ in 0..300 {
            for writer in [&writer, &log(dir.path()).writer().unwrap()] {
                let outcome = expired.run(|| refusal(&**writer, &batch("lost=1")));
                assert!(matches!(outcome, Err(Error::Interrupted(_))), "{outcome:?}");
            }
        }
        // On a busy machine, all of those may have left before the thread first ran, and then it ends at once.
        eventually(|| {
            CancelToken::new()
                .timeout(Duration::from_millis(20))
                .run(|| refusal(&*writer, &batch("lost=1")))
                .unwrap_err();
            threads_named("keyfold-lock") == 1
        });
        drop(stuck);
        eventually(|| threads_named("keyfold-lock") == 0);
        File::open(head(dir.path())).unwrap().try_lock().unwrap();
    });
}

#[test]
fn writers_that_give_up_at_any_moment_still_exclude_each_other_and_are_not_starved() {
    let (dir, done) = (scratch(), AtomicBool::new(false));
    let write_until_done = |token: &dyn Fn() -> Option<CancelToken>, rounds: usize| {
        let (writer, mut written) = (log(dir.path()).writer().unwrap(), 0);
        while written < rounds && !done.load(SeqCst) {
            let write = || refusal(&*writer, &batch("a=1"));
            match token().map_or_else(write, |token| token.run(write)) {
                Err(Error::Interrupted(_)) => {}
                outcome => written += outcome.map(|()| 1).unwrap(),
            }
        }
        written
    };
    let hasty = || Some(CancelToken::new().timeout(Duration::from_micros(fastrand::u64(..200))));
    let written = thread::scope(|scope| {
        let busy = [(); 2].map(|()| scope.spawn(|| write_until_done(&|| None, usize::MAX)));
        let hasty = [(); 2].map(|()| scope.spawn(|| write_until_done(&hasty, usize::MAX)));
        let patient = write_until_done(&|| Some(CancelToken::new()), 200);
        done.store(true, SeqCst);
        patient + busy.into_iter().chain(hasty).map(|writer| writer.join().unwrap()).sum::<usize>()
    });
    assert_eq!(read(dir.path()).unwrap().commits.len(), written);
}

#[test]
fn writers_of_a_stuck_table_leave_the_pool_to_others() {
    let dir = scratch();
    let writer = log(dir.path()).writer().unwrap();
    let stuck = locked(&head(dir.path()));
    let append =
        |writer: Arc<dyn Writer>| Queue::new(Pool::steps()).spawn(move || writer.append(&batch("a=1")));
    let jobs: Vec<_> = std::iter::repeat_n(writer, 2 * cores() + 4).map(append).collect();
    let other = DiskStore::open(dir.path()).unwrap().create("other", &Settings::default()).unwrap();
    let free = append(other.writer().unwrap());
    eventually(|| free.is_finished());
    drop(stuck);
    assert!(jobs.into_iter().all(|job| job.wait().is_ok()));
}

#[test]
fn reading_does_not_wait_for_an_open_transaction() {
    let dir = scratch();
    let store = DiskStore::open(dir.path()).unwrap();
    let writer = store.create("t", &Settings::default()).unwrap().writer().unwrap();
    writer.append(&batch("a=1")).unwrap();
    let mut transaction = writer.begin().unwrap();
    transaction.write(Batch::new().put("large", vec![0; 1 << 20])).unwrap();
    for store in [store, DiskStore::open(dir.path()).unwrap()] {
        let log = LogStore::open(&store, "t").unwrap();
        let mut tail = Tail::read(&*log, None).unwrap();
        tail.wake_ups().unwrap();
        tail.catch_up().unwrap();
        log.verify().unwrap();
        assert!(tail.text() == "a=1" && log.size().unwrap() < Some(1000));
    }
}

#[test]
fn an_empty_append_writes_and_syncs_nothing() {
    // An append that had records would sync the mark of the empty log, and start a segment in the full one.
    for earlier in [&[][..], &["key=value"; 5]] {
        let dir = scratch();
        append(&*log_with(dir.path(), small()), earlier);
        let options = Options { tuning: SMALL, ..intercepted(|operation| panic!("{operation:?}")) };
        let receipt = log_with(dir.path(), options).writer().unwrap().append(&Batch::new()).unwrap();
        assert_eq!(receipt.end.offset(0), earlier.len() as u64);
    }
}

#[test]
fn checking_and_compacting_stop_when_cancelled() {
    let (dir, token) = (scratch(), CancelToken::new());
    append(&*log(dir.path()), &["a=1", "a=2"]);
    let (before, cancel) = (read_tree(dir.path()).into_keys(), token.clone());
    let options = intercepted(move |operation| {
        cancel.cancel();
        operation.perform()
    });
    let log = log_with(dir.path(), options);
    assert!(matches!(token.run(|| log.compact()), Err(Error::Interrupted(_))));
    assert!(matches!(token.run(|| log.verify()), Err(Error::Interrupted(_))));
    assert!(read_tree(dir.path()).into_keys().eq(before));
    log.compact().unwrap();
    assert_eq!(read(dir.path()).unwrap().text(), "a=2");
}

#[test]
fn a_wait_for_a_slow_compaction_can_be_given_up() {
    let (dir, renames) = (scratch(), Arc::new(AtomicUsize::new(0)));
    drop(log(dir.path()));
    let (thaw, thawed) = mpsc::channel::<()>();
    let (thawed, count) = (Mutex::new(thawed), renames.clone());
    let options = intercepted(move |operation| {
        if matches!(operation, Operation::Rename { .. }) {
            count.fetch_add(1, SeqCst);
            let _ = thawed.lock().unwrap().recv_timeout(PATIENCE);
        }
        operation.perform()
    });
    let tuning = Tuning { segment_bytes: 1000, ..Tuning::default() };
    let log = log_with(dir.path(), Options { tuning, ..options });
    let writer = log.writer().unwrap();
    while log.size().unwrap() < Some(4000) {
        writer.append(&batch("a=1")).unwrap();
    }
    eventually(|| renames.load(SeqCst) > 0);
    writer.append(Batch::new().put("a", [0; 5000])).unwrap();
    gives_up(r#"the compaction of the table "t""#, || refusal(&*writer, &batch("lost=1")));
    CancelToken::new().timeout(Duration::ZERO).run(|| drop((writer, log)));
    drop(thaw);
    eventually(|| !first_segment(dir.path()).exists());
    assert_eq!(rows(&read(dir.path()).unwrap()).len(), 1);
}
