//! Commits whose writer failed, died or was stopped on the way: who sees them, and when.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};
use std::task::{Wake, Waker};
use std::{fs, io, thread};

use keyfold_disk::{DiskStore, Options};
use keyfold_log::conformance::{Tail, batch};
use keyfold_log::{AppendError, Follower, Log, LogStore, Operation, Step};
use keyfold_runtime::CancelToken;

use crate::support::*;

/// A follower that is polled only when it is woken.
struct Sleeper(Box<dyn Follower>, mpsc::Receiver<()>);

impl Sleeper {
    fn at_end_of(log: &dyn Log) -> Self {
        struct Notify(mpsc::Sender<()>);
        impl Wake for Notify {
            fn wake(self: Arc<Self>) {
                let _ = self.0.send(());
            }
        }
        let (mut follower, (sender, wake_ups)) = (Tail::read(log, None).unwrap().follower, mpsc::channel());
        follower.set_waker(Waker::from(Arc::new(Notify(sender)))).unwrap();
        wake_ups.recv().unwrap();
        Self(follower, wake_ups)
    }

    #[track_caller]
    fn await_commit(&mut self) {
        loop {
            self.1.recv_timeout(PATIENCE).expect("it was not woken");
            if matches!(self.0.poll(&mut |_| ()).unwrap(), Step::Commit) {
                return;
            }
        }
    }
}

fn joined_store() -> tempfile::TempDir {
    let dir = scratch();
    commit(&*set_with(dir.path(), &["t", "u"], Options::default()), &["k=1"; 2]).unwrap();
    dir
}

/// Options under which the write of the mark of `u` after a seal is left to `instead`.
fn at_last_mark(instead: impl Fn(Operation<'_>) -> io::Result<()> + Send + Sync + 'static) -> Options {
    let is_sealed = AtomicBool::new(false);
    intercepted(move |it| match is_sealed.fetch_or(is_seal(it), SeqCst) && writes_to(it, "u/head") {
        true => instead(it),
        false => it.perform(),
    })
}

fn without_last_mark() -> Options {
    at_last_mark(|_| Err(io::Error::other("the process is dead")))
}

#[test]
fn a_follower_gets_a_transaction_whose_writer_died_before_its_mark() {
    for options in [without_last_mark(), failing(is_seal)] {
        let dir = joined_store();
        let mut sleeper = Sleeper::at_end_of(&*open(dir.path(), "u"));
        commit(&*set_with(dir.path(), &["t", "u"], options), &["k=2"; 2]).unwrap_err();
        sleeper.await_commit();
    }
}

#[test]
fn followers_in_the_writers_process_get_a_transaction_whose_mark_failed() {
    let dir = joined_store();
    let store = DiskStore::open_with(dir.path(), without_last_mark()).unwrap();
    let [t, u] = ["t", "u"].map(|name| LogStore::open(&store, name).unwrap());
    let (mut sleepers, set) =
        ([&t, &u].map(|log| Sleeper::at_end_of(&**log)), store.log_set(&[&*t, &*u]).unwrap());
    commit(&*set, &["k=2"; 2]).unwrap_err();
    sleepers.iter_mut().for_each(Sleeper::await_commit);
}

#[test]
fn a_process_that_follows_both_tables_gets_all_of_a_transaction_whose_writer_is_stopped() {
    let (dir, stop) = (joined_store(), Arc::new(Barrier::new(2)));
    let stopped = stop.clone();
    let options = at_last_mark(move |operation| {
        (0..2).for_each(|_| _ = stopped.wait());
        operation.perform()
    });
    let set = set_with(dir.path(), &["t", "u"], options);
    commit(&*set, &[]).unwrap();
    let mut sleepers = ["t", "u"].map(|name| Sleeper::at_end_of(&*open(dir.path(), name)));
    let writer = thread::spawn(move || commit(&*set, &["k=2"; 2]));
    stop.wait();
    sleepers.iter_mut().for_each(Sleeper::await_commit);
    stop.wait();
    writer.join().unwrap().unwrap();
}

fn is_locked(path: &Path) -> bool {
    fs::File::open(path).unwrap().try_lock().is_err()
}

/// Whoever takes the role over next must find the outcome settled, which it is once the segment is unlocked.
#[test]
fn a_leader_whose_commit_fails_lets_go_of_its_tables_before_its_role() {
    for round in 0..300 {
        let (dir, has_failed) = (joined_store(), Arc::new(AtomicBool::new(false)));
        let (fails, is_watched) = (has_failed.clone(), Arc::new(Barrier::new(2)));
        let (watched, kind) = (is_watched.clone(), round % 3);
        let options = failing(move |it| {
            let is_chosen = if kind == 0 { is_seal(it) } else { writes_to(it, "t/head") };
            if is_chosen && !fails.swap(true, SeqCst) {
                watched.wait();
                // The successor starts to wait meanwhile.
                thread::sleep(std::time::Duration::from_millis(1));
            }
            is_chosen
        });
        // This leaves nothing for the leader's recovery to publish.
        ["t", "u"].iter().for_each(|name| append(&*open(dir.path(), name), &["k=1"]));
        let store = DiskStore::open_with(dir.path(), options).unwrap();
        let [t, u] = ["t", "u"].map(|name| LogStore::open(&store, name).unwrap());
        let fence = store.acquire("leader", PATIENCE).unwrap();
        let role = fs::read_dir(dir.path().join("roles")).unwrap().next().unwrap().unwrap().path();
        thread::scope(|scope| {
            let successor = scope.spawn(|| {
                is_watched.wait();
                let _role = hold(&role);
                is_locked(&first_segment(dir.path()))
            });
            let writer = fence.writer(&*t).unwrap();
            let outcome = match kind {
                0 => commit(&*fence.log_set(&[&*t, &*u]).unwrap(), &["k=2"; 2]),
                1 => writer.append(&batch("k=2")).map(drop),
                _ => {
                    let mut transaction = writer.begin().unwrap();
                    transaction.write(&batch("k=2")).unwrap();
                    transaction.commit().map(drop)
                }
            };
            assert!(matches!(outcome, Err(AppendError::Unknown(_))));
            assert!(!successor.join().unwrap(), "round {round}");
        });
    }
}

#[test]
fn a_reader_that_waits_for_a_dying_writer_pauses_no_other_table() {
    let dir = scratch();
    commit(&*set_with(dir.path(), &["t", "u"], failing(is_seal)), &["k=1"; 2]).unwrap_err();
    let (_segment, set) =
        (hold(first_segment(dir.path())), set_with(dir.path(), &["t", "u", "v"], Options::default()));
    let (token, busy) = (CancelToken::new(), open(dir.path(), "v"));
    let reader = token.clone();
    let reader = thread::spawn(move || reader.run(|| set.ends()));
    for _ in 0..50 {
        patiently(|| append(&*busy, &["k=1"; 20]));
        eventually(|| !is_locked(&dir.path().join("tables/v")));
    }
    token.cancel();
    assert!(reader.join().unwrap().is_err());
}
