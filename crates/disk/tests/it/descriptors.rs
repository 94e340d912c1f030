//! More logs than the process has descriptors, and what must hold when a log's files are closed behind its back.

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, io, thread};

use keyfold_disk::{DiskStore, Options, Tuning};
use keyfold_log::conformance::{Tail, batch};
use keyfold_log::{AppendError, Batch, Clock, Error, Log, LogStore, Operation, Reset, Settings, Step};

use crate::support::*;

const MANY: usize = 5000;
/// A limit under which a few logs fill the cache.
const FEW_DESCRIPTORS: u64 = 64;

fn create_many(store: &DiskStore, count: usize) -> Vec<Arc<dyn Log>> {
    (0..count).map(|index| store.create(&format!("{index:04}"), &Settings::default()).unwrap()).collect()
}

fn open_files_in(dir: &Path) -> usize {
    let targets =
        fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| entry.ok()?.path().read_link().ok());
    targets.filter(|target| target.starts_with(dir)).count()
}

/// Uses so many other logs that the cache closes all that it can. It needs [`FEW_DESCRIPTORS`].
fn crowd_out() {
    let dir = scratch();
    create_many(&DiskStore::open(dir.path()).unwrap(), 40);
}

#[test]
fn thousands_of_logs_are_written_and_followed_beside_hundreds_of_sockets() {
    in_own_process(1024, || {
        let _sockets: Vec<_> = (0..300).map(|_| UnixStream::pair().unwrap()).collect();
        let dir = scratch();
        let logs = create_many(&DiskStore::open(dir.path()).unwrap(), MANY);
        let mut tails: Vec<_> = logs
            .iter()
            .map(|log| {
                append(&**log, &["a=1"]);
                let mut tail = Tail::read(&**log, None).unwrap();
                (tail.wake_ups().unwrap(), tail)
            })
            .collect();
        tails.iter().for_each(|(wake_ups, _)| wake_ups.try_iter().for_each(drop));
        let other = DiskStore::open(dir.path()).unwrap();
        logs.iter().rev().for_each(|log| append(&*LogStore::open(&other, log.name()).unwrap(), &["b=2"]));
        for (wake_ups, tail) in &mut tails {
            wake_ups.recv_timeout(PATIENCE).unwrap();
            tail.sleep_until(wake_ups, |tail| tail.text() == "a=1 b=2").unwrap();
        }
        assert!(threads_named("keyfold") <= 3 + 2 * keyfold_runtime::cores());
        eventually(|| open_files_in(dir.path()) == 0);
    });
}

#[test]
fn thousands_of_tables_are_backed_up_at_one_instant_while_they_are_written() {
    in_own_process(1024, || {
        let dir = scratch();
        let logs = create_many(&DiskStore::open_with(dir.path(), small()).unwrap(), MANY);
        // A few tables that compact all the time, and then a slow sweep over all of them.
        for (step, rest) in [(MANY / 10, Duration::ZERO), (1, Duration::from_millis(5))] {
            let (copy, done) = (scratch(), AtomicBool::new(false));
            let busy: Vec<_> = logs.iter().step_by(step).collect();
            let key = format!("every-{step}");
            let names = thread::scope(|scope| {
                scope.spawn(|| {
                    for (log, count) in busy.iter().cycle().zip(1..).take_while(|_| !done.load(SeqCst)) {
                        append(&***log, &[&format!("{key}={count}")]);
                        thread::sleep(rest);
                    }
                });
                let names = DiskStore::open(dir.path()).unwrap().backup(copy.path());
                done.store(true, SeqCst);
                names.unwrap()
            });
            let copy = DiskStore::open(copy.path()).unwrap();
            assert!(names.len() == MANY && copy.list().unwrap() == names);
            let last_count = |log: &&Arc<dyn Log>| -> Option<usize> {
                let tail = Tail::read(&*LogStore::open(&copy, log.name()).unwrap(), None).unwrap();
                Some(str::from_utf8(rows(&tail).get(key.as_bytes())?).unwrap().parse().unwrap())
            };
            let mut counts: Vec<_> = busy.iter().filter_map(last_count).collect();
            counts.sort();
            let last = *counts.last().unwrap();
            assert_eq!(counts, Vec::from_iter(last.saturating_sub(busy.len()) + 1..=last));
        }
    });
}

#[test]
fn a_backup_picks_a_later_instant_if_a_table_that_it_could_not_lock_is_compacted_or_dropped() {
    in_own_process(FEW_DESCRIPTORS, || {
        for is_dropped in [false, true] {
            let (dir, copy) = (scratch(), scratch());
            let store = DiskStore::open(dir.path()).unwrap();
            let logs = create_many(&store, 50);
            // There is room to lock eight tables, and those are the ones that were written last.
            logs[42..].iter().for_each(|log| append(&**log, &["a=1"]));
            let copies = Arc::new(AtomicUsize::new(0));
            let count = copies.clone();
            let options = intercepted(move |operation| {
                if matches!(operation, Operation::Create(path) if path.ends_with("head"))
                    && count.fetch_add(1, SeqCst) == 5
                {
                    store.remove("0001").unwrap();
                    [0, 20, 49].iter().for_each(|&index| append(&*logs[index], &["a=2", "a=3"]));
                    if is_dropped { store.remove("0020") } else { logs[20].compact() }.unwrap();
                }
                operation.perform()
            });
            let names = DiskStore::open_with(dir.path(), options).unwrap().backup(copy.path()).unwrap();
            let [source, copy] = [&dir, &copy].map(|dir| DiskStore::open(dir.path()).unwrap());
            assert_eq!([&names; 2], [&source.list().unwrap(), &copy.list().unwrap()]);
            for name in &names {
                let text = |store| Tail::read(&*LogStore::open(store, name).unwrap(), None).unwrap().text();
                assert_eq!(text(&copy), text(&source));
            }
            // Only `0000` is copied twice, and `0001` in vain.
            assert_eq!(copies.load(SeqCst), names.len() + 2);
        }
    });
}

#[test]
fn a_closed_handle_stays_with_the_log_that_it_opened() {
    in_own_process(FEW_DESCRIPTORS, || {
        // Unlike a file system in memory, one on disk gives a new file the inode of a deleted one.
        let dir = tempfile::tempdir().unwrap();
        for _ in 0..5 {
            let old = log(dir.path());
            append(&*old, &["old=1"]);
            let mut tail = Tail::read(&*old, None).unwrap();
            let wake_ups = tail.wake_ups().unwrap();
            let unwatched = log(dir.path());
            crowd_out();
            assert_eq!(open_files_in(dir.path()), 0);
            wake_ups.try_iter().for_each(drop);
            let store = DiskStore::open(dir.path()).unwrap();
            store.remove("t").unwrap();
            append(&*log(dir.path()), &["new=1", "new=2"]);
            wake_ups.recv_timeout(PATIENCE).unwrap();
            assert!(matches!(tail.step(), Err(Error::Dropped { .. })));
            for old in [old, unwatched] {
                let refusal = old.writer().unwrap().append(&batch("old=2"));
                assert!(matches!(refusal, Err(AppendError::Refused(Error::Dropped { .. }))));
                let errors = [old.size().err(), old.compact().err(), old.follow(None, None).err()];
                assert!(
                    errors.iter().all(|error| matches!(error, Some(Error::Dropped { .. }))),
                    "{errors:?}"
                );
            }
            assert_eq!(read(dir.path()).unwrap().text(), "new=1 new=2");
            store.remove("t").unwrap();
        }
    });
}

#[test]
fn running_out_of_descriptors_is_an_outage_for_a_closed_follower_and_loses_no_wake_up() {
    in_own_process(FEW_DESCRIPTORS, || {
        let dir = scratch();
        let mut tail = Tail::read(&*log(dir.path()), None).unwrap();
        let wake_ups = tail.wake_ups().unwrap();
        let writer = log(dir.path()).writer().unwrap();
        let mut transaction = writer.begin().unwrap();
        transaction.write(&batch("a=1")).unwrap();
        crowd_out();
        let head = fs::File::open(head(dir.path())).unwrap();
        let hoard: Vec<_> = std::iter::from_fn(|| fs::File::open(dir.path()).ok()).collect();
        assert!(matches!(tail.step(), Err(Error::Unavailable(_))));
        wake_ups.try_iter().for_each(drop);
        head.set_modified(std::time::SystemTime::now()).unwrap();
        wake_ups.recv_timeout(PATIENCE).unwrap();
        transaction.commit().unwrap();
        wake_ups.recv_timeout(PATIENCE).unwrap();
        drop(hoard);
        tail.catch_up().unwrap();
        assert_eq!(tail.text(), "a=1");
    });
}

/// Forty values of 100 kB, which take several polls.
fn large_batch(value: u8) -> Batch {
    let mut batch = Batch::new();
    (0..40).for_each(|key| _ = batch.put([key], [value; 100_000]));
    batch
}

#[test]
fn followers_whose_files_are_closed_at_any_step_agree_with_a_new_reader() {
    in_own_process(FEW_DESCRIPTORS, || {
        let (dir, mut random) = (scratch(), fastrand::Rng::with_seed(1));
        let tuning = Tuning { compact_in_background: false, ..Tuning::default() };
        let log = log_with(dir.path(), Options { tuning, ..Options::default() });
        let writer = log.writer().unwrap();
        let mut closed_inside_a_batch = 0;
        let mut tails = vec![Tail::read(&*log, None).unwrap()];
        for round in 0..12 {
            let mut transaction = writer.begin().unwrap();
            transaction.write(&large_batch(round)).unwrap();
            transaction.commit().unwrap();
            tails.push(Tail::new(log.follow(None, None).unwrap()));
            for _ in 0..5 {
                for tail in &mut tails {
                    closed_inside_a_batch += usize::from(tail.step().unwrap() == Step::More);
                }
                crowd_out();
                assert_eq!(open_files_in(dir.path()), 0);
                writer
                    .append(Batch::new().put([random.u8(..40)], [round]).delete([random.u8(..40)]))
                    .unwrap();
                if random.u8(..4) == 0 {
                    log.compact().unwrap();
                }
            }
            let expected = rows(&read(dir.path()).unwrap());
            for mut tail in tails.drain(..tails.len() - 1).collect::<Vec<_>>() {
                tail.catch_up().unwrap();
                assert!(tail.resets.is_empty() && rows(&tail) == expected, "round {round}");
            }
        }
        assert!(closed_inside_a_batch > 20);
    });
}

#[test]
fn a_follower_that_is_closed_inside_a_batch_resets_only_if_it_missed_a_tombstone() {
    in_own_process(FEW_DESCRIPTORS, || {
        for misses_one in [false, true] {
            let (dir, days) = (scratch(), Arc::new(AtomicI64::new(0)));
            let (now, ahead) = (Clock::default().now_ms(), days.clone());
            let clock = Clock::from_fn(move || now + ahead.load(SeqCst) * 86_400_000);
            let log = log_with(dir.path(), Options { clock, ..Options::default() });
            let write_and_purge = |writes: &Batch| {
                log.writer().unwrap().append(writes).unwrap();
                days.fetch_add(2, SeqCst);
                log.compact().unwrap();
            };
            write_and_purge(large_batch(1).delete([39]));
            let mut tail = Tail::new(log.follow(None, None).unwrap());
            assert_eq!(tail.step().unwrap(), Step::More);
            crowd_out();
            let mut writes = Batch::new();
            write_and_purge(if misses_one { writes.delete([0]) } else { writes.put([0], "new") });
            tail.catch_up().unwrap();
            assert_eq!(tail.resets, Vec::from_iter(misses_one.then_some(Reset::MissedRecords)));
            assert!(rows(&tail) == rows(&read(dir.path()).unwrap()));
        }
    });
}

#[test]
fn a_closed_handle_keeps_its_epoch_and_its_poison() {
    in_own_process(FEW_DESCRIPTORS, || {
        let (dir, failure) = (scratch(), Arc::new(Mutex::new(None)));
        let next_failure = failure.clone();
        let options = intercepted(move |operation| {
            let failure = next_failure.lock().unwrap().take_if(|_| is_segment_sync(operation));
            failure.map_or_else(|| operation.perform(), Err)
        });
        let writer = log_with(dir.path(), options).writer().unwrap();
        let epochs = ["a=1", "b=2"].map(|writes| {
            crowd_out();
            writer.append(&batch(writes)).unwrap().end.proof >> 26
        });
        assert_eq!(epochs[0], epochs[1]);
        *failure.lock().unwrap() = Some(io::Error::other("the disk failed"));
        assert!(matches!(writer.append(&batch("c=3")), Err(AppendError::Unknown(_))));
        crowd_out();
        assert!(writer.append(&batch("d=4")).unwrap_err().to_string().contains("opened again"));
    });
}

#[test]
fn a_transaction_keeps_its_files_and_its_lock_however_full_the_cache_is() {
    in_own_process(FEW_DESCRIPTORS, || {
        let dir = scratch();
        let writer = log(dir.path()).writer().unwrap();
        let mut transaction = writer.begin().unwrap();
        transaction.write(&large_batch(1)).unwrap();
        crowd_out();
        assert!(fs::File::open(head(dir.path())).unwrap().try_lock_shared().is_err());
        transaction.commit().unwrap();
        assert_eq!(rows(&read(dir.path()).unwrap()).len(), 40);
    });
}

#[test]
fn an_idle_writer_gives_back_its_padding() {
    let (dir, is_padded) = (scratch(), Arc::new(AtomicBool::new(false)));
    let saw_padding = is_padded.clone();
    let options = intercepted(move |operation| {
        saw_padding
            .fetch_or(matches!(operation, Operation::Write { bytes, .. } if bytes.len() >= 4096), SeqCst);
        operation.perform()
    });
    let log = log_with(dir.path(), options);
    append(&*log, &["a=1"; 30]);
    assert!(is_padded.load(SeqCst));
    let size = log.size().unwrap();
    eventually(|| Some(first_segment(dir.path()).metadata().unwrap().len()) == size);
    append(&*log, &["b=2"]);
    assert_eq!(read(dir.path()).unwrap().commits.len(), 31);
}
