//! Wakes the threads that wait for a log to grow.

use std::sync::Arc;
use std::task::Wake;
use std::thread::{self, ThreadId};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Counts its rings, so that one between a poll and the wait after it is not lost.
#[derive(Default)]
pub(crate) struct EventCount {
    state: Mutex<Counter>,
    callers: Condvar,
    folder: Condvar,
}

#[derive(Default)]
struct Counter {
    rings: u64,
    /// The writers that fold their own writes, and so need not wake the fold's thread.
    hushed: Vec<ThreadId>,
}

impl EventCount {
    pub(crate) fn rings(&self) -> u64 {
        self.state.lock().rings
    }

    pub(crate) fn ring(&self) {
        let mut state = self.state.lock();
        state.rings += 1;
        let is_hushed = !state.hushed.is_empty() && state.hushed.contains(&thread::current().id());
        drop(state);
        self.callers.notify_all();
        if !is_hushed {
            self.folder.notify_all();
        }
    }

    /// Waits until it has rung more than `heard` times.
    pub(crate) fn wait(&self, heard: u64, timeout: Duration) {
        self.callers.wait_while_for(&mut self.state.lock(), |state| state.rings == heard, timeout);
    }

    /// The same for the fold's own thread, which sleeps through the rings of hushed writers.
    pub(crate) fn wait_as_folder(&self, heard: u64, timeout: Duration) {
        self.folder.wait_while_for(&mut self.state.lock(), |state| state.rings == heard, timeout);
    }

    pub(crate) fn hush(&self, writer: ThreadId) {
        self.state.lock().hushed.push(writer);
    }

    /// Undoes one [`hush`](Self::hush).
    pub(crate) fn unhush(&self, writer: ThreadId) {
        let hushed = &mut self.state.lock().hushed;
        hushed.iter().position(|&other| other == writer).map(|at| hushed.swap_remove(at));
    }
}

impl Wake for EventCount {
    fn wake(self: Arc<Self>) {
        self.ring();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.ring();
    }
}
