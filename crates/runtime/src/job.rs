//! Work on a pool, whose result someone wants.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::cancel::uncancelled;
use crate::pool::{Queue, blocking};

/// The result of [`Queue::spawn`]: block for it, poll it or await it. If the work panicked, so does that.
///
/// Dropping it lets the work go on.
pub struct Job<T>(Arc<Slot<T>>);

struct Slot<T> {
    state: Mutex<SlotState<T>>,
    finished: Condvar,
}

struct SlotState<T> {
    unstarted: Option<Box<dyn FnOnce() -> T + Send>>,
    outcome: Option<std::thread::Result<T>>,
    is_finished: bool,
    waker: Option<Waker>,
}

impl Queue {
    /// Has a thread of the pool run `work`.
    pub fn spawn<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Job<T> {
        let state =
            SlotState { unstarted: Some(Box::new(work)), outcome: None, is_finished: false, waker: None };
        let slot = Arc::new(Slot { state: Mutex::new(state), finished: Condvar::new() });
        let job = Job(Arc::clone(&slot));
        self.push(move || slot.run_if_unstarted());
        job
    }
}

impl<T> Slot<T> {
    fn run_if_unstarted(&self) {
        let mut state = self.state.lock();
        let Some(work) = state.unstarted.take() else { return };
        state.outcome = Some(MutexGuard::unlocked(&mut state, || catch_unwind(AssertUnwindSafe(work))));
        state.is_finished = true;
        let waker = state.waker.take();
        drop(state);
        self.finished.notify_all();
        waker.into_iter().for_each(Waker::wake);
    }
}

impl<T> Job<T> {
    /// Whether the work has ended.
    pub fn is_finished(&self) -> bool {
        self.0.state.lock().is_finished
    }

    /// The result, if it is there and has not been taken.
    pub fn try_take(&mut self) -> Option<T> {
        let outcome = self.0.state.lock().outcome.take();
        outcome.map(|outcome| outcome.unwrap_or_else(|panic| resume_unwind(panic)))
    }

    /// Has `waker` woken when the work has ended, which may be at once.
    pub fn wake_when_finished(&self, waker: Waker) {
        let mut state = self.0.state.lock();
        if state.is_finished {
            drop(state);
            waker.wake();
        } else {
            state.waker = Some(waker);
        }
    }

    /// Blocks for the result. Work that has not started runs on this thread, so a full pool cannot deadlock.
    ///
    /// # Panics
    /// If the result has been taken.
    pub fn wait(mut self) -> T {
        uncancelled(|| self.0.run_if_unstarted());
        if !self.is_finished() {
            blocking(|| self.0.finished.wait_while(&mut self.0.state.lock(), |state| !state.is_finished));
        }
        self.try_take().expect("the result of a job is taken once")
    }

    /// Drops the work if it has not started, and says whether that was so.
    pub fn withdraw(self) -> bool {
        let unstarted = self.0.state.lock().unstarted.take();
        unstarted.is_some()
    }
}

impl<T> Future for Job<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        if let Some(result) = self.try_take() {
            return Poll::Ready(result);
        }
        self.wake_when_finished(context.waker().clone());
        Poll::Pending
    }
}

impl<T> std::fmt::Debug for Job<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Job").field("is_finished", &self.is_finished()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Pool;

    #[test]
    fn jobs_that_wait_for_jobs_of_their_own_queue_finish() {
        fn nest(queue: Queue, depth: u32) -> u32 {
            if depth == 0 { 0 } else { 1 + queue.clone().spawn(move || nest(queue, depth - 1)).wait() }
        }
        assert_eq!(nest(Queue::new(Pool::background()), 40), 40);
    }

    #[test]
    fn a_panic_reaches_whoever_waits() {
        let job = Queue::new(Pool::background()).spawn(|| resume_unwind(Box::new("lost")));
        let panic = catch_unwind(AssertUnwindSafe(|| job.wait())).unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&"lost"));
    }
}
