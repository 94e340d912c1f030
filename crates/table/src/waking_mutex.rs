//! A mutex that tasks and async code can take without blocking.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::AcqRel;
use std::task::Waker;
use std::time::Duration;

use keyfold_notify::Wakeups;
use parking_lot::{Mutex, MutexGuard};

/// Whoever finds it locked may leave a waker, which is woken when it is unlocked.
pub(crate) struct WakingMutex<T> {
    value: Mutex<T>,
    waiters: Waiters,
}

#[derive(Default)]
struct Waiters {
    wakers: Mutex<Vec<Waker>>,
    /// Both sides swap it, so either the waiter finds the mutex unlocked or the holder finds the waiter.
    is_awaited: AtomicBool,
}

pub(crate) struct WakingGuard<'a, T> {
    value: MutexGuard<'a, T>,
    /// After `value`, so that the mutex is unlocked first.
    _wake: WakeOnDrop<'a>,
}

struct WakeOnDrop<'a>(&'a Waiters);

impl<T> WakingMutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: Mutex::new(value), waiters: Waiters::default() }
    }

    pub(crate) fn lock(&self) -> WakingGuard<'_, T> {
        self.guard(self.value.lock())
    }

    pub(crate) fn try_lock(&self) -> Option<WakingGuard<'_, T>> {
        self.value.try_lock().map(|value| self.guard(value))
    }

    pub(crate) fn try_lock_for(&self, timeout: Duration) -> Option<WakingGuard<'_, T>> {
        self.value.try_lock_for(timeout).map(|value| self.guard(value))
    }

    /// Locks it, or else has `waker` woken once it has been unlocked.
    pub(crate) fn try_lock_or_wake(&self, waker: &Waker) -> Option<WakingGuard<'_, T>> {
        self.try_lock().or_else(|| {
            let mut wakers = self.waiters.wakers.lock();
            if !wakers.last().is_some_and(|last| last.will_wake(waker)) {
                wakers.push(waker.clone());
            }
            drop(wakers);
            self.waiters.is_awaited.swap(true, AcqRel);
            self.try_lock()
        })
    }

    fn guard<'a>(&'a self, value: MutexGuard<'a, T>) -> WakingGuard<'a, T> {
        WakingGuard { value, _wake: WakeOnDrop(&self.waiters) }
    }
}

impl Drop for WakeOnDrop<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.0.is_awaited.swap(false, AcqRel) {
            let wakers = std::mem::take(&mut *self.0.wakers.lock());
            Wakeups::default().extend(wakers);
        }
    }
}

impl<T> Deref for WakingGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for WakingGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
