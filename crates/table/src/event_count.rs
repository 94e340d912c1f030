//! Wakes those who wait for a log to grow, or for a table's background job to end.

use std::sync::{Arc, OnceLock};
use std::task::Wake;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use keyfold_runtime::{Interrupted, Task, Wait};
use parking_lot::{Condvar, Mutex};

/// How long a caller waits before it polls the log again, in case a wake-up was lost.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Counts its notifications, so that one between a poll and the wait after it is not lost.
#[derive(Default)]
pub(crate) struct EventCount {
    counter: Mutex<Counter>,
    callers: Condvar,
    task: OnceLock<Task>,
}

#[derive(Default)]
struct Counter {
    count: u64,
    /// The writers that fold their own writes, and so need not wake the task.
    muted: Vec<ThreadId>,
}

impl EventCount {
    /// Has notifications wake `task` too.
    pub(crate) fn set_task(&self, task: Task) {
        self.task.get_or_init(|| task);
    }

    pub(crate) fn count(&self) -> u64 {
        self.counter.lock().count
    }

    pub(crate) fn notify(&self) {
        let mut counter = self.counter.lock();
        counter.count += 1;
        let is_muted = !counter.muted.is_empty() && counter.muted.contains(&thread::current().id());
        drop(counter);
        self.callers.notify_all();
        if !is_muted {
            self.wake_task();
        }
    }

    pub(crate) fn wake_task(&self) {
        self.task.get().inspect(|task| task.wake());
    }

    /// Blocks, as part of `wait`, until the count has passed `seen` or it is time to poll again: after `timeout` or
    /// [`POLL_INTERVAL`].
    pub(crate) fn wait(
        &self,
        seen: u64,
        timeout: Duration,
        wait: &mut Wait<impl Fn() -> String>,
    ) -> Result<(), Interrupted> {
        let until = Instant::now() + timeout.min(POLL_INTERVAL);
        loop {
            let slice_end = until.min(Instant::now() + wait.slice()?);
            let mut counter = self.counter.lock();
            self.callers.wait_while_until(&mut counter, |counter| counter.count == seen, slice_end);
            if counter.count != seen || slice_end == until {
                return Ok(());
            }
        }
    }

    /// Keeps notifications from the thread `writer` from waking the task.
    pub(crate) fn mute(&self, writer: ThreadId) {
        self.counter.lock().muted.push(writer);
    }

    /// Undoes one [`mute`](Self::mute).
    pub(crate) fn unmute(&self, writer: ThreadId) {
        let muted = &mut self.counter.lock().muted;
        muted.iter().position(|&other| other == writer).map(|at| muted.swap_remove(at));
    }
}

impl Wake for EventCount {
    fn wake(self: Arc<Self>) {
        self.notify();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.notify();
    }
}
