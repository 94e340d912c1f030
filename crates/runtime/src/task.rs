//! The scheduler. A fold or a live query is a [`Task`]: it is stepped when it is woken, and holds no thread meanwhile.
//!
//! A task is woken by its source, once that has published. So tasks run in dependency order, and each sees only
//! whole commits of its source.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::Instant;

use parking_lot::Mutex;

use crate::pool::Queue;
use crate::timer;

/// Work that goes on in short steps.
pub trait Step: Send + Sync {
    /// Does about a millisecond of what there is to do. It may be called for no reason, but never twice at once.
    /// After a panic it is not called again.
    fn step(&self) -> Next;
}

/// When a [`Step`] is wanted again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Once the others have had their turn.
    Again,
    /// When it is woken.
    WhenWoken,
    /// When it is woken, or at this time.
    At(Instant),
    /// Never.
    Done,
}

/// It is in its queue or running, or has ended.
const SCHEDULED: u8 = 1;
/// It has been woken since its last step began.
const WOKEN: u8 = 2;

/// The handle that wakes a [`Step`]. It does not keep that alive. Clones share it.
#[derive(Clone)]
pub struct Task(Arc<TaskState>);

struct TaskState {
    work: Weak<dyn Step>,
    queue: Queue,
    flags: AtomicU8,
    alarm: Mutex<Option<Instant>>,
}

impl Task {
    /// A task that takes its turns in `queue`. It does nothing until it is woken.
    ///
    /// A step holds `work` alive, so a thread of the pool may be the one that drops it.
    pub fn new(queue: &Queue, work: Weak<dyn Step>) -> Self {
        Self(Arc::new(TaskState { work, queue: queue.clone(), flags: 0.into(), alarm: Mutex::new(None) }))
    }

    /// Has a step begin after this call. It never blocks, and never steps on this thread.
    pub fn wake(&self) {
        self.0.wake_by_ref();
    }

    /// Has a step begin at `time`, or sooner. Until then it takes no thread of the pool.
    pub fn wake_at(&self, time: Instant) {
        self.0.set_alarm(time);
    }

    /// A waker that calls [`wake`](Self::wake).
    pub fn waker(&self) -> Waker {
        Arc::clone(&self.0).into()
    }
}

impl TaskState {
    fn enqueue(self: Arc<Self>) {
        self.queue.clone().push(move || self.run());
    }

    fn run_again(self: Arc<Self>) {
        self.queue.clone().push_sequel(move || self.run());
    }

    fn run(self: Arc<Self>) {
        self.flags.fetch_and(!WOKEN, AcqRel);
        match self.work.upgrade().map_or(Next::Done, |work| work.step()) {
            Next::Again => return self.run_again(),
            Next::WhenWoken => {}
            Next::At(time) => self.set_alarm(time),
            Next::Done => return,
        }
        let rest = |flags| Some(if flags & WOKEN == 0 { 0 } else { flags });
        if self.flags.fetch_update(AcqRel, Acquire, rest) != Ok(SCHEDULED) {
            self.run_again();
        }
    }

    /// An earlier alarm is left as it is, since a step for no reason costs less than moving it each time.
    fn set_alarm(self: &Arc<Self>, time: Instant) {
        let (mut alarm, id) = (self.alarm.lock(), Arc::as_ptr(self).addr());
        if alarm.is_some_and(|set| set <= time && set > Instant::now()) {
            return;
        }
        if let Some(old) = alarm.replace(time) {
            timer::clear((old, id));
        }
        timer::set((time, id), Arc::clone(self).into());
    }
}

impl Wake for TaskState {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.flags.fetch_or(SCHEDULED | WOKEN, AcqRel) & SCHEDULED == 0 {
            Arc::clone(self).enqueue();
        }
    }
}

impl std::fmt::Debug for Task {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Task").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::SeqCst;
    use std::sync::mpsc::{self, Receiver};
    use std::time::Duration;

    use super::*;
    use crate::Pool;

    const LONG: Duration = Duration::from_secs(60);

    struct Stepper<F>(Mutex<F>);

    impl<F: FnMut() -> Next + Send> Step for Stepper<F> {
        fn step(&self) -> Next {
            self.0.try_lock().expect("one step at a time")()
        }
    }

    /// The task, what keeps it alive, and what each step reports.
    fn start<T: Send + 'static>(
        mut step: impl FnMut() -> (T, Next) + Send + 'static,
    ) -> (Task, Arc<dyn Step>, Receiver<T>) {
        let (report, reports) = mpsc::channel();
        let work: Arc<dyn Step> = Arc::new(Stepper(Mutex::new(move || {
            let (seen, next) = step();
            let _ = report.send(seen);
            next
        })));
        (Task::new(&Queue::new(Pool::steps()), Arc::downgrade(&work)), work, reports)
    }

    #[test]
    fn no_wake_is_lost() {
        let written = Arc::new(AtomicU64::new(0));
        let read = Arc::clone(&written);
        let (task, _work, seen) = start(move || (read.load(SeqCst), Next::WhenWoken));
        for round in 1..=20_000 {
            written.store(round, SeqCst);
            task.wake();
            while round % 3 == 0 && seen.recv_timeout(LONG).unwrap() < round {}
        }
    }

    #[test]
    fn a_sooner_alarm_replaces_a_later_one() {
        let mut delays = [Duration::from_secs(3600), Duration::from_millis(5)].into_iter();
        let (task, _work, stepped) =
            start(move || ((), delays.next().map_or(Next::Done, |delay| Next::At(Instant::now() + delay))));
        for _ in 0..2 {
            task.wake();
            stepped.recv_timeout(LONG).unwrap();
        }
        stepped.recv_timeout(LONG).unwrap();
    }

    #[test]
    fn a_task_that_is_always_busy_lets_others_run() {
        let busy: Vec<_> = (0..20).map(|_| start(|| ((), Next::Again))).collect();
        busy.iter().for_each(|(task, ..)| task.wake());
        let (task, _work, stepped) = start(|| ((), Next::Done));
        task.wake();
        stepped.recv_timeout(LONG).unwrap();
    }
}
