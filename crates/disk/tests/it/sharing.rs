//! Threads and processes on one store. Two stores opened on one folder share only what two processes do.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use keyfold_disk::{DiskStore, Options};
use keyfold_log::conformance::{Tail, batch};
use keyfold_log::{AppendError, Batch, Error, LogStore, Operation, Settings};

use crate::support::*;

#[test]
fn no_lock_outlives_its_handle() {
    let dir = scratch();
    (0..500).for_each(|_| append(&*log(dir.path()), &["a=1"]));
    assert_eq!(read(dir.path()).unwrap().commits.len(), 500);
}

#[test]
fn a_note_that_names_a_live_process_blocks_nobody() {
    let dir = scratch();
    append(&*log(dir.path()), &["a=1"]);
    let mut bytes = std::fs::read(head(dir.path())).unwrap();
    let note = 113..117;
    assert_eq!(bytes[note.clone()], std::process::id().to_le_bytes());
    bytes[note].copy_from_slice(&std::os::unix::process::parent_id().to_le_bytes());
    std::fs::write(head(dir.path()), bytes).unwrap();
    append(&*log(dir.path()), &["b=2"]);
    assert_eq!(read(dir.path()).unwrap().text(), "a=1 b=2");
}

#[test]
fn an_append_costs_one_sync_however_many_batches_it_has() {
    static SYNCS: AtomicUsize = AtomicUsize::new(0);
    let dir = scratch();
    let options = intercepted(|operation| {
        SYNCS.fetch_add(matches!(operation, Operation::Sync(_) | Operation::SyncPath(_)).into(), SeqCst);
        operation.perform()
    });
    append(&*log(dir.path()), &["a=1"]);
    append(&*log_with(dir.path(), options.clone()), &["a=1"; 100]);
    assert_eq!(SYNCS.load(SeqCst), 100);
    log_with(dir.path(), options).writer().unwrap().append_each(&[&batch("a=1"); 100]).unwrap();
    assert_eq!((SYNCS.load(SeqCst), read(dir.path()).unwrap().commits.len()), (101, 201));
}

#[test]
fn threads_with_and_without_the_role_each_get_their_own_outcome() {
    let dir = scratch();
    let store = DiskStore::open(dir.path()).unwrap();
    let log = store.create("t", &Settings::default()).unwrap();
    let [deposed, leader] =
        [(); 2].map(|()| store.acquire("role", Duration::ZERO).unwrap().writer(&*log).unwrap());
    let writers = [log.writer().unwrap(), leader, deposed];
    thread::scope(|scope| {
        for id in 0..24_u8 {
            let writer = &writers[usize::from(id % 3)];
            scope.spawn(move || {
                for _ in 0..5 {
                    match writer.append(Batch::new().put([id], "")) {
                        Err(AppendError::Refused(Error::Fenced { .. })) => assert_eq!(id % 3, 2),
                        outcome => assert!(outcome.is_ok() && id % 3 != 2),
                    }
                }
            });
        }
    });
    assert_eq!(read(dir.path()).unwrap().commits.len(), 80);
}

#[test]
fn a_frozen_writer_delays_writers_and_a_takeover_who_name_it_but_not_readers() {
    static FREEZE: AtomicBool = AtomicBool::new(false);
    let dir = scratch();
    let ((frozen, has_frozen), (thaw, thawed)) = (mpsc::channel(), mpsc::channel::<()>());
    let thawed = Mutex::new(thawed);
    let options = intercepted(move |operation| {
        if is_segment_sync(operation) && FREEZE.swap(false, SeqCst) {
            frozen.send(()).unwrap();
            let _ = thawed.lock().unwrap().recv_timeout(PATIENCE);
        }
        operation.perform()
    });
    let store = DiskStore::open_with(dir.path(), options).unwrap();
    let fence = store.acquire("role", Duration::ZERO).unwrap();
    let writer = fence.writer(&*store.create("t", &Settings::default()).unwrap()).unwrap();
    writer.append(&batch("a=1")).unwrap();
    let (tell, notices) = mpsc::channel();
    let on_notice = Arc::new(move |notice: keyfold_disk::Notice| _ = tell.send(notice.to_string()));
    let options = Options { on_notice: Some(on_notice), ..Options::default() };
    FREEZE.store(true, SeqCst);
    thread::scope(|scope| {
        scope.spawn(|| writer.append(&batch("b=2")).unwrap());
        has_frozen.recv_timeout(PATIENCE).unwrap();
        scope.spawn(|| append(&*log_with(dir.path(), options.clone()), &["c=3"]));
        scope.spawn(|| {
            DiskStore::open_with(dir.path(), options.clone())
                .unwrap()
                .acquire("role", Duration::ZERO)
                .unwrap();
            assert!(read(dir.path()).unwrap().text().contains("b=2"));
        });
        let mut said = [(); 2].map(|()| notices.recv_timeout(PATIENCE).unwrap());
        said.sort();
        let activities = ["as the leader of \"role\"", "to the table \"t\""];
        assert_eq!(
            said,
            activities
                .map(|what| format!("waiting for process {}, which is writing {what}", std::process::id()))
        );
        assert_eq!(read(dir.path()).unwrap().text(), "a=1");
        DiskStore::open(dir.path()).unwrap().backup(scratch().path()).unwrap();
        drop(thaw);
    });
    assert_eq!(read(dir.path()).unwrap().text(), "a=1 b=2 c=3");
}

#[test]
fn a_long_transaction_does_not_delay_its_leader_in_another_log() {
    let dir = scratch();
    let store = DiskStore::open(dir.path()).unwrap();
    let fence = store.acquire(&"rôle/../".repeat(40), Duration::ZERO).unwrap();
    let [long, other] =
        ["long", "t"].map(|name| fence.writer(&*store.create(name, &Settings::default()).unwrap()).unwrap());
    let mut transaction = long.begin().unwrap();
    transaction.write(&batch("a=1")).unwrap();
    other.append(&batch("lease=renewed")).unwrap();
    transaction.commit().unwrap();
    assert_eq!(read(dir.path()).unwrap().text(), "lease=renewed");
}

#[test]
fn another_process_wakes_a_follower_by_writing_and_by_dropping() {
    let dir = scratch();
    let mut tail = Tail::read(&*log(dir.path()), None).unwrap();
    let wake_ups = tail.wake_ups().unwrap();
    let mut short_lived = read(dir.path()).unwrap();
    short_lived.wake_ups().unwrap();
    drop(short_lived);
    thread::scope(|scope| {
        scope.spawn(|| (0..50).for_each(|_| append(&*log_with(dir.path(), small()), &["a=1"])));
        tail.sleep_until(&wake_ups, |tail| tail.position().offset(0) == 50).unwrap();
    });
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(Duration::from_millis(20));
            DiskStore::open(dir.path()).unwrap().remove("t").unwrap();
        });
        assert!(matches!(tail.sleep_until(&wake_ups, |_| false), Err(Error::Dropped { .. })));
    });
}

#[test]
fn processes_that_race_to_make_a_store_all_get_the_same_table() {
    for _ in 0..20 {
        let dir = scratch();
        let path = dir.path().join("store");
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| append(&*log(&path), &["a=1"]))));
        assert_eq!(read(&path).unwrap().commits.len(), 4);
        assert_eq!(path.join("tables").read_dir().unwrap().count(), 1);
    }
}
