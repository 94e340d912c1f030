//! The queue of a group commit.
//!
//! A caller that finds nobody writing writes for itself. The others queue, and a thread of the pool commits all that
//! have gathered, in rounds.

use std::ops::ControlFlow;
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, mpsc};

use keyfold_runtime::{CancelToken, Pool, Queue, Wait};
use keyfold_table::{Error, ErrorKind, Result};
use parking_lot::Mutex;

/// A queue that is never idle gives up its thread after so many rounds, so that others get their turns.
const ROUNDS_A_TURN: usize = 16;

/// Writes that wait in a queue.
pub(crate) trait Waiter: Send + 'static {
    fn caller(&self) -> &CancelToken;

    /// Tells the caller that nothing was written.
    fn refuse(self, error: Error);
}

/// What owns a queue, and commits what gathers in it.
pub(crate) trait Committer<W>: Send + Sync + 'static {
    fn commit_queue(&self) -> &CommitQueue<W>;

    /// Commits and answers all of `round`. It must not panic.
    ///
    /// Or else it [puts back](CommitQueue::put_back) those that must wait, and says so. The queue then has no thread
    /// until [`commit_on_pool`] is called.
    fn commit_round(self: &Arc<Self>, round: Vec<W>) -> ControlFlow<()>;
}

pub(crate) struct CommitQueue<W> {
    /// `None` while no thread is writing.
    waiting: Mutex<Option<Vec<W>>>,
    pool: Queue,
}

impl<W> CommitQueue<W> {
    pub(crate) fn new() -> Self {
        Self { waiting: Mutex::new(None), pool: Queue::new(Pool::calls()) }
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.waiting.lock().is_some()
    }

    /// Takes all that wait. If there are none, the next writer goes first.
    fn take_waiting(&self) -> Option<Vec<W>> {
        let mut waiting = self.waiting.lock();
        let taken = waiting.take().filter(|taken| !taken.is_empty())?;
        *waiting = Some(Vec::new());
        Some(taken)
    }
}

impl<W: Waiter> CommitQueue<W> {
    /// Makes the rest of a round the first to wait.
    pub(crate) fn put_back(&self, rest: Vec<W>) {
        self.waiting.lock().get_or_insert_default().splice(..0, rest);
    }

    /// Refuses those whose callers have left, and gives what `look` makes of each of the others.
    pub(crate) fn review<T>(&self, look: impl FnMut(&W) -> T) -> Vec<T> {
        let mut waiting = self.waiting.lock();
        let Some(queued) = waiting.as_mut() else { return Vec::new() };
        let left = queued.extract_if(.., has_left).collect();
        let staying = queued.iter().map(look).collect();
        drop(waiting);
        refuse_those_who_left::<W>(left);
        staying
    }
}

/// Queues `waiter` for a thread of the pool, without blocking.
pub(crate) fn submit<W: Waiter>(committer: Arc<impl Committer<W>>, waiter: W) {
    let mut waiting = committer.commit_queue().waiting.lock();
    let was_idle = waiting.is_none();
    let queued = waiting.get_or_insert_default();
    // While a table is stuck, the writes of callers that have left must not pile up.
    let checked = if queued.len() == queued.capacity() { queued.len() } else { 0 };
    let left = queued.extract_if(..checked, has_left).collect();
    queued.push(waiter);
    drop(waiting);
    refuse_those_who_left(left);
    if was_idle {
        commit_on_pool(committer);
    }
}

fn has_left(waiter: &mut impl Waiter) -> bool {
    waiter.caller().check().is_err()
}

fn refuse_those_who_left<W: Waiter>(mut waiters: Vec<W>) -> Vec<W> {
    for left in waiters.extract_if(.., has_left) {
        let why = left.caller().check().expect_err("a token that has ended stays so");
        left.refuse(why.into());
    }
    waiters
}

pub(crate) fn commit_on_pool<W: Waiter>(committer: Arc<impl Committer<W>>) {
    committer.commit_queue().pool.clone().push(move || {
        for _ in 0..ROUNDS_A_TURN {
            let Some(round) = committer.commit_queue().take_waiting() else { return };
            if committer.commit_round(refuse_those_who_left(round)).is_break() {
                return;
            }
        }
        commit_on_pool(committer);
    });
}

/// Runs `write` on this thread if nobody is writing. `shared` is called only if others have queued meanwhile.
pub(crate) fn write_if_idle<W: Waiter, C: Committer<W>, T>(
    committer: &C,
    shared: &dyn Fn() -> Arc<C>,
    write: impl FnOnce() -> T,
) -> Option<T> {
    let mut waiting = committer.commit_queue().waiting.lock();
    if waiting.is_some() {
        return None;
    }
    *waiting = Some(Vec::new());
    drop(waiting);
    let _turn = Turn(committer.commit_queue(), shared);
    Some(write())
}

/// A caller's turn to write for itself. Those who queued meanwhile are left to the pool, even after a panic.
struct Turn<'a, W: Waiter, C: Committer<W>>(&'a CommitQueue<W>, &'a dyn Fn() -> Arc<C>);

impl<W: Waiter, C: Committer<W>> Drop for Turn<'_, W, C> {
    fn drop(&mut self) {
        if self.0.waiting.lock().take_if(|waiting| waiting.is_empty()).is_none() {
            commit_on_pool(self.1());
        }
    }
}

/// Takes a round's answer to one caller.
pub(crate) type Report<T> = Box<dyn FnOnce(T) + Send>;

/// Has `submit` queue a write under this thread's token, and blocks for its report.
pub(crate) fn wait_for_round<T: Send + 'static>(
    submit: impl FnOnce(CancelToken, Report<T>),
    describe: impl Fn() -> String,
) -> Result<T> {
    let (sender, receiver) = mpsc::sync_channel(1);
    submit(CancelToken::current().unwrap_or_default(), Box::new(move |outcome| drop(sender.send(outcome))));
    let mut wait = Wait::new(describe);
    loop {
        match receiver.recv_timeout(wait.slice().map_err(unknown_outcome)?) {
            Ok(outcome) => return Ok(outcome),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Err(unknown_outcome("the group commit failed")),
        }
    }
}

pub(crate) fn unknown_outcome(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::UnknownOutcome, format!("the write may or may not have been stored: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_whose_report_is_lost_stops_waiting() {
        let outcome = wait_for_round::<()>(|_, report| drop(report), String::new);
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::UnknownOutcome);
    }
}
