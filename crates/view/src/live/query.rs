//! One live query: a task that follows its table, and the subscribers that share its result.
//!
//! The run's lock may be held for long, by a step or by whoever is copying the result. The subscribers' lock never is,
//! and is the only one that a subscriber takes when it is polled or dropped.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use keyfold_log::Position;
use keyfold_runtime::{
    Budget, Next, Queue, Reservation, Step, Task, Wait, check_cancelled, drop_on_pool, lock, uncancelled,
};
use keyfold_table::watch::{SubscriberId, SubscriberSet, Wakeups};
use keyfold_table::{Changes, Error, Result, Subscription, Token, catch_panic};
use parking_lot::{Mutex, MutexGuard};

use super::LiveResult;
use super::listing::Listing;
use super::run::{Piece, QueryRun};
use crate::Query;

const SLICE: Duration = Duration::from_millis(1);
const TICK: Duration = Duration::from_secs(1);
/// What a query takes with no groups: its operators, their idle buffers, and the two subscriptions.
const FIXED_BYTES: usize = 7 << 10;
/// What it takes beside that for each column, and for each byte of its encoding.
const COLUMN_BYTES: usize = 256;
const BYTES_PER_ENCODED_BYTE: usize = 8;

pub(super) struct LiveQuery {
    /// `None` before the first subscriber has started it, and after it has failed.
    run: Mutex<Option<Box<QueryRun>>>,
    subscribers: Mutex<Subscribers>,
    task: Task,
    pub(super) budget: Budget,
    _fixed: Reservation,
    /// Is dropped with it.
    _registration: Box<dyn Send + Sync>,
}

struct Subscribers {
    set: SubscriberSet,
    /// Where the result was last committed.
    position: Position,
    failure: Option<Error>,
    ticked: Instant,
    needs_tick: bool,
}

impl LiveQuery {
    /// A query that has not started. `description` says what it watches, for the scope of its tokens.
    pub(super) fn new(
        query: &Query,
        description: &[u8],
        steps: &Queue,
        budget: &Budget,
        registration: impl FnOnce() -> Box<dyn Send + Sync>,
    ) -> Result<Arc<Self>> {
        let columns = query.by.len() + query.aggregates.len();
        let bytes = FIXED_BYTES + columns * COLUMN_BYTES + description.len() * BYTES_PER_ENCODED_BYTE;
        let mut fixed = budget.live_reservation();
        fixed.try_resize(bytes, "the live query")?;
        let subscribers = Subscribers {
            set: SubscriberSet::new(Token::scope_of(description)),
            position: Position::default(),
            failure: None,
            ticked: Instant::now(),
            needs_tick: false,
        };
        Ok(Arc::new_cyclic(|this: &Weak<Self>| Self {
            run: Mutex::new(None),
            subscribers: Mutex::new(subscribers),
            task: Task::new(steps, this.clone()),
            budget: budget.clone(),
            _fixed: fixed,
            _registration: registration(),
        }))
    }

    /// Starts it on the rows that `subscribe` gives, unless it has been started.
    pub(super) fn start(
        &self,
        query: &Query,
        subscribe: impl FnOnce() -> Result<Subscription>,
    ) -> Result<()> {
        self.with_run(|run| {
            self.check()?;
            if run.is_none() {
                let result = LiveResult::within(query, &self.budget)?;
                *run = Some(Box::new(QueryRun::new(result, subscribe()?, self.task.clone())));
            }
            Ok(())
        })
    }

    /// Gives `read` a copy of the result, at a moment when the subscribers have been given exactly the changes that it
    /// holds. This takes long, and works on the query if it must.
    ///
    /// With `wanted` it first takes in all that the table had published there, expiries included, so that a new
    /// subscriber sees its own writes. If the caller is cancelled meanwhile, the query goes on for the others.
    pub(super) fn with_current<T>(
        &self,
        wanted: Option<&Position>,
        read: impl FnOnce(Arc<Listing>, &mut SubscriberSet) -> T,
    ) -> Result<T> {
        self.with_run(|slot| {
            let mut wait = Wait::new(|| "the table to be rebuilt".into());
            let mut is_idle = false;
            let listing = loop {
                self.check()?;
                check_cancelled()?;
                let run = slot.as_mut().expect("a query that has started and not failed has a run");
                let is_past =
                    |shown: &Position| wanted.is_none_or(|wanted| shown != wanted && shown.covers(wanted));
                match run.shown().cloned() {
                    Some(shown) if is_idle || is_past(shown.position()) => {
                        break catch_panic("the live query", || run.listing(&shown, &self.budget))?;
                    }
                    None if is_idle => std::thread::sleep(wait.slice()?),
                    _ => {}
                }
                is_idle = !self.work(slot);
            };
            Ok(read(listing, &mut self.subscribers.lock().set))
        })
    }

    fn with_run<T>(&self, work: impl FnOnce(&mut Option<Box<QueryRun>>) -> Result<T>) -> Result<T> {
        let mut run = lock(&self.run, || "another subscriber of the same live query".into())?;
        let outcome = work(&mut run);
        drop(run);
        // A step that came meanwhile found it locked.
        self.task.wake();
        outcome
    }

    /// Does one piece of work, and says whether there may be more. A failure ends the query.
    fn work(&self, slot: &mut Option<Box<QueryRun>>) -> bool {
        let Some(run) = slot else { return false };
        let mut wakeups = Wakeups::default();
        match uncancelled(|| catch_panic("the live query", || run.work())) {
            Ok(Piece::Idle) => return false,
            Ok(Piece::Worked) => {}
            Ok(Piece::Committed(changes, token)) => {
                self.subscribers.lock().publish(&changes, token.position(), &mut wakeups)
            }
            Err(error) => {
                // Whoever hears of the failure finds the memory free.
                *slot = None;
                let mut subscribers = self.subscribers.lock();
                subscribers.failure = Some(error);
                subscribers.set.close(&mut wakeups);
            }
        }
        true
    }

    /// Fails if the query has.
    pub(super) fn check(&self) -> Result<()> {
        self.subscribers.lock().failure.clone().map_or(Ok(()), Err)
    }

    /// Says that a subscriber has read all that was queued, up to `told`. A tick passes over those that have not.
    pub(super) fn note_drained(&self, told: &Position) {
        let mut subscribers = self.subscribers.lock();
        if !subscribers.needs_tick && subscribers.position != *told {
            subscribers.needs_tick = true;
            self.task.wake();
        }
    }

    pub(super) fn leave(&self, id: SubscriberId) {
        self.subscribers.lock().set.leave(id);
    }
}

impl Step for LiveQuery {
    fn step(&self) -> Next {
        let Some(mut run) = self.run.try_lock() else { return Next::WhenWoken };
        let (started, mut has_more) = (Instant::now(), true);
        while has_more && started.elapsed() < SLICE {
            has_more = self.work(&mut run);
        }
        // Subscribers that come must get the lock, however busy the table is.
        MutexGuard::unlock_fair(run);
        let mut wakeups = Wakeups::default();
        let next_tick = self.subscribers.lock().tick(&mut wakeups);
        if has_more { Next::Again } else { next_tick.map_or(Next::WhenWoken, Next::At) }
    }
}

impl Drop for LiveQuery {
    fn drop(&mut self) {
        // It may also hold the last handle to the table, whose closing can take a while.
        self.run.get_mut().take().into_iter().for_each(drop_on_pool);
    }
}

impl Subscribers {
    /// No earlier result is kept, so a subscriber that overflows is reset.
    fn publish(&mut self, changes: &Changes, position: &Position, wakeups: &mut Wakeups) {
        let went_back = !position.covers(&self.position);
        self.position.clone_from(position);
        if self.set.is_empty() {
            return;
        }
        if went_back {
            self.set.interrupt(&mut || None, wakeups);
        } else if !changes.is_empty() {
            self.set.publish(changes, position, &mut || None, wakeups);
        }
        self.needs_tick = true;
    }

    /// Ticks if that is due, and says when it next is. An idle query has no timer.
    fn tick(&mut self, wakeups: &mut Wakeups) -> Option<Instant> {
        if self.needs_tick && self.ticked.elapsed() >= TICK {
            (self.ticked, self.needs_tick) = (Instant::now(), self.set.tick(&self.position, wakeups));
        }
        self.needs_tick.then(|| self.ticked + TICK)
    }
}
