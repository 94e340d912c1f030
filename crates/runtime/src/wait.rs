//! Waiting in slices, so that a wait can be cancelled, frees its place in a pool, and says what it is for.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use crate::cancel::{CancelToken, Interrupted};
use crate::pool::Blocked;

/// Most waits are over sooner than this. After it, the thread counts as blocked.
const FIRST_SLICE: Duration = Duration::from_millis(20);
/// A cancellation is noticed within this time.
const SLICE: Duration = Duration::from_millis(50);
/// A wait that takes this long is reported.
const PATIENCE: Duration = Duration::from_secs(1);

/// One wait, under this thread's [`CancelToken`]. Make it only once the first attempt has failed.
pub struct Wait<D> {
    describe: D,
    since: Instant,
    token: Option<CancelToken>,
    blocked: Option<Blocked>,
    /// How long after `since` the thread counts as blocked.
    blocked_after: Duration,
    is_reported: bool,
}

impl<D: Fn() -> String> Wait<D> {
    /// `describe` completes "waiting for", as in `process 12, which is writing the table "a"`.
    pub fn new(describe: D) -> Self {
        Self {
            describe,
            since: Instant::now(),
            token: CancelToken::current(),
            blocked: None,
            blocked_after: FIRST_SLICE,
            is_reported: false,
        }
    }

    /// How long the thread may block before it asks again, or else why it must give up.
    pub fn slice(&mut self) -> Result<Duration, Interrupted> {
        self.slice_reporting(|_| ())
    }

    /// The same, and it gives `report` the description once, when the wait has grown long.
    pub fn slice_reporting(&mut self, report: impl FnOnce(&str)) -> Result<Duration, Interrupted> {
        let waited = self.since.elapsed();
        if let Some(token) = &self.token {
            token.check_awaiting(|| Some((self.describe)()))?;
        }
        if waited >= self.blocked_after && self.blocked.is_none() {
            self.blocked = Some(Blocked::new());
        }
        if waited >= PATIENCE && !std::mem::replace(&mut self.is_reported, true) {
            let awaited = (self.describe)();
            report(&awaited);
            self.token.iter().for_each(|token| token.report_wait(&awaited));
        }
        let slice = if self.blocked.is_some() { SLICE } else { FIRST_SLICE };
        let deadline = self.token.as_ref().and_then(|token| token.deadline);
        Ok(deadline.map_or(slice, |deadline| slice.min(deadline.saturating_duration_since(Instant::now()))))
    }
}

impl<D> std::fmt::Debug for Wait<D> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Wait").field(&self.since.elapsed()).finish()
    }
}

/// Locks a mutex that may be held for long, as a [`Wait`].
#[inline]
pub fn lock<T>(mutex: &Mutex<T>, describe: impl Fn() -> String) -> Result<MutexGuard<'_, T>, Interrupted> {
    if let Some(guard) = mutex.try_lock() {
        return Ok(guard);
    }
    let mut wait = Wait::new(describe);
    loop {
        if let Some(guard) = mutex.try_lock_for(wait.slice()?) {
            return Ok(guard);
        }
    }
}

/// Counts the holders of a mutex that nearly all work takes briefly.
///
/// A thread that replaced one of its waiters would only join the line, and make it slower. So they keep their places
/// in their pools for as long as the mutex changes hands.
#[derive(Debug)]
pub struct Turns {
    taken: AtomicUsize,
    /// A holder who keeps the mutex for this long is taken to be stuck.
    pub(crate) longest: Duration,
}

impl Default for Turns {
    fn default() -> Self {
        Self { taken: AtomicUsize::new(0), longest: PATIENCE }
    }
}

impl Turns {
    /// As [`lock`], for the one mutex that this counts for.
    pub fn lock<'a, T>(
        &self,
        mutex: &'a Mutex<T>,
        describe: impl Fn() -> String,
    ) -> Result<MutexGuard<'a, T>, Interrupted> {
        let guard = mutex.try_lock().map_or_else(|| self.wait_for(mutex, Wait::new(describe)), Ok)?;
        self.taken.fetch_add(1, Relaxed);
        Ok(guard)
    }

    fn wait_for<'a, T>(
        &self,
        mutex: &'a Mutex<T>,
        mut wait: Wait<impl Fn() -> String>,
    ) -> Result<MutexGuard<'a, T>, Interrupted> {
        let mut seen = None;
        loop {
            let taken = self.taken.load(Relaxed);
            if seen.replace(taken) != Some(taken) {
                (wait.blocked, wait.blocked_after) = (None, wait.since.elapsed() + self.longest);
            }
            if let Some(guard) = mutex.try_lock_for(wait.slice()?) {
                return Ok(guard);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_long_wait_says_what_it_is_for_and_can_be_cancelled() {
        let (mutex, (report, reports)) = (Mutex::new(()), mpsc::channel());
        let token = CancelToken::new().on_wait(move |awaited| report.send(awaited.to_owned()).unwrap());
        let _held = mutex.lock();
        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| token.run(|| lock(&mutex, || "the door".into()).map(drop)));
            assert_eq!(reports.recv().unwrap(), "the door");
            token.cancel();
            assert_eq!(waiter.join().unwrap(), Err(Interrupted::Cancelled(Some("the door".into()))));
        });
    }
}
