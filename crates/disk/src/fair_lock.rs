//! A lock that threads get in the order in which they asked, and that they can stop waiting for.

use std::collections::VecDeque;
use std::sync::Arc;

use keyfold_runtime::{Interrupted, Wait};
use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub(crate) struct FairLock(Mutex<WaitingLine>);

#[derive(Default)]
struct WaitingLine {
    is_taken: bool,
    /// Each waiter sleeps on its own, so that a release wakes only the first.
    waiters: VecDeque<Arc<Condvar>>,
}

impl WaitingLine {
    fn wake_first(&self) {
        if let Some(first) = self.waiters.front() {
            first.notify_one();
        }
    }
}

impl FairLock {
    /// `describe` names the holder, as for a [`Wait`].
    pub(crate) fn lock(&self, describe: impl Fn() -> String) -> Result<Turn<'_>, Interrupted> {
        let mut line = self.0.lock();
        if !line.is_taken && line.waiters.is_empty() {
            line.is_taken = true;
            return Ok(Turn(self));
        }
        let place = PlaceInLine { lock: self, signal: Arc::default() };
        line.waiters.push_back(place.signal.clone());
        drop(line);
        let may_take = |line: &WaitingLine| !line.is_taken && Arc::ptr_eq(&line.waiters[0], &place.signal);
        let mut wait = Wait::new(describe);
        loop {
            let slice = wait.slice()?;
            let mut line = self.0.lock();
            place.signal.wait_while_for(&mut line, |line| !may_take(line), slice);
            if may_take(&line) {
                line.is_taken = true;
                return Ok(Turn(self));
            }
        }
    }
}

/// A place in the line, which is left on every way out of the wait.
struct PlaceInLine<'a> {
    lock: &'a FairLock,
    signal: Arc<Condvar>,
}

impl Drop for PlaceInLine<'_> {
    fn drop(&mut self) {
        let mut line = self.lock.0.lock();
        line.waiters.retain(|waiter| !Arc::ptr_eq(waiter, &self.signal));
        if !line.is_taken {
            line.wake_first();
        }
    }
}

/// Holds a [`FairLock`].
pub(crate) struct Turn<'a>(&'a FairLock);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut line = self.0.0.lock();
        line.is_taken = false;
        line.wake_first();
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use keyfold_runtime::CancelToken;

    use super::*;

    #[test]
    fn waiters_go_in_order_past_those_who_gave_up() {
        let (lock, order) = (FairLock::default(), Mutex::new(Vec::new()));
        let tokens = [(); 6].map(|()| CancelToken::new());
        let await_waiters = |count| {
            while lock.0.lock().waiters.len() != count {
                thread::yield_now();
            }
        };
        let take_turn = |id| lock.lock(String::new).map(|_turn| order.lock().push(id));
        thread::scope(|scope| {
            let turn = lock.lock(String::new).unwrap();
            for (id, token) in tokens.iter().enumerate() {
                scope.spawn(move || token.run(|| take_turn(id)));
                await_waiters(id + 1);
            }
            [0, 3].iter().for_each(|&id| tokens[id].cancel());
            await_waiters(4);
            drop(turn);
            take_turn(6).unwrap();
        });
        assert_eq!(*order.lock(), [1, 2, 4, 5, 6]);
    }
}
