//! A live result and the subscription that feeds it, worked on in small pieces.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};

use keyfold_runtime::{Budget, Task};
use keyfold_table::watch::Feed;
use keyfold_table::{Changes, Result, Subscription, Token, Update};

use super::LiveResult;
use super::listing::Listing;
use crate::operator::{Arrival, StepOutcome};

/// So many bytes of changes are taken in at a time.
const PIECE_BYTES: usize = 64 << 10;

pub(super) struct QueryRun {
    result: LiveResult,
    /// The rows that pass the query's filter.
    input: Subscription,
    alarm: Arc<InputAlarm>,
    /// What is left of the input's last update.
    unread: Changes,
    is_busy: bool,
    /// The input's commit that the result is working through.
    closing: Option<Token>,
    /// The last that it has finished.
    committed: Option<Token>,
    /// A copy as of that, while anyone is pulling it.
    listing: Weak<Listing>,
}

/// What came of one piece of work.
pub(super) enum Piece {
    /// There was nothing to do, and the task is woken when there is.
    Idle,
    Worked,
    Committed(Changes, Token),
}

/// Wakes the query's task. A feed that is only pausing wakes it at once, which tells that from having nothing.
struct InputAlarm {
    has_rung: AtomicBool,
    task: Task,
}

impl Wake for InputAlarm {
    fn wake(self: Arc<Self>) {
        self.has_rung.store(true, SeqCst);
        self.task.wake();
    }
}

impl QueryRun {
    pub(super) fn new(result: LiveResult, input: Subscription, task: Task) -> Self {
        let alarm = Arc::new(InputAlarm { has_rung: AtomicBool::new(false), task });
        let (unread, closing, committed, listing) = Default::default();
        Self { result, input, alarm, unread, is_busy: false, closing, committed, listing }
    }

    pub(super) fn work(&mut self) -> Result<Piece> {
        if self.is_busy {
            return self.step(Arrival::Nothing);
        }
        if self.unread.is_empty() {
            self.alarm.has_rung.store(false, SeqCst);
            let waker = Waker::from(Arc::clone(&self.alarm));
            match self.input.poll_update(&mut Context::from_waker(&waker))? {
                Poll::Pending if self.alarm.has_rung.load(SeqCst) => return Ok(Piece::Worked),
                Poll::Pending => return Ok(Piece::Idle),
                Poll::Ready(Update::Changes(changes)) => self.unread = changes,
                Poll::Ready(Update::Reset) => return self.step(Arrival::Reset),
                Poll::Ready(Update::Ready(token) | Update::Commit(token)) => {
                    self.closing = Some(token);
                    return self.step(Arrival::Commit);
                }
            }
        }
        let changes = self.unread.split_front(PIECE_BYTES);
        self.step(Arrival::Changes(&changes))
    }

    fn step(&mut self, arrival: Arrival<'_>) -> Result<Piece> {
        self.input.keep_alive();
        // Nobody subscribes before the first commit.
        let progress = self.result.step(arrival, self.committed.is_some())?;
        self.is_busy = progress == StepOutcome::Busy;
        let Some(token) = self.closing.take_if(|_| progress == StepOutcome::Commit) else {
            return Ok(Piece::Worked);
        };
        let changes = self.result.take_changes();
        (self.committed, self.listing) = (Some(token.clone()), Weak::new());
        Ok(Piece::Committed(changes, token))
    }

    /// The commit that the result shows, unless it is between two.
    pub(super) fn shown(&self) -> Option<&Token> {
        self.committed.as_ref().filter(|_| self.closing.is_none())
    }

    /// A copy of the result, which is at the commit `shown`.
    pub(super) fn listing(&mut self, shown: &Token, budget: &Budget) -> Result<Arc<Listing>> {
        if let Some(listing) = self.listing.upgrade() {
            return Ok(listing);
        }
        let listing = Arc::new(Listing::new(&self.result, shown.position().clone(), budget)?);
        self.listing = Arc::downgrade(&listing);
        Ok(listing)
    }
}
