//! Connects a live result to its table, and shares it among all who ask the same query.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::thread;
use std::time::{Duration, Instant};

use keyfold_log::Position;
use keyfold_runtime::Budget;
use keyfold_table::watch::{Origin, SubscriberId, SubscriberSet, Version, Wakeups};
use keyfold_table::{
    Error, ErrorKind, LiveTable, Result, Subscription, Token, Update, WatchOptions, catch_panic,
};
use parking_lot::{Mutex, MutexGuard};

use super::LiveResult;
use super::listing::Listing;
use crate::Query;

const TICK: Duration = Duration::from_secs(1);

/// A log, the way that it is read, and a query.
type Identity = (u128, u64, Query);

/// Starts live queries. Subscribers that ask one `LiveGroups` the same query share one result and one thread.
#[derive(Default)]
pub struct LiveGroups {
    running: Mutex<HashMap<Identity, Weak<Running>>>,
    options: WatchOptions,
}

impl LiveGroups {
    /// Lets `bytes` of changes wait for each subscriber; see [`WatchOptions::queue_limit`].
    pub fn with_queue_limit(bytes: usize) -> Self {
        Self { options: WatchOptions::default().queue_limit(bytes), ..Self::default() }
    }

    /// The groups in the query's order, `Ready`, and then one event for each group that a batch changes. A key
    /// is the JSON array of a group's values, and a value its result row.
    ///
    /// Unless the query is running already, this first reads the whole table.
    pub fn watch(&self, table: &LiveTable, query: &Query) -> Result<Subscription> {
        if query.memory.is_some() {
            let message = "a live query keeps its groups in memory, and so cannot be given a memory budget";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        table.publish_expiries()?;
        let now = table.snapshot()?.token();
        loop {
            let running = self.find_or_add(&now, query, table.snapshot()?.budget())?;
            let mut wakeups = Wakeups::default();
            let mut state = running.state.lock();
            match &state.input {
                Input::Unstarted => running.start(&mut state, table, query),
                Input::Following(_) => state.catch_up(now.position(), &mut wakeups),
                // Its last subscriber has just left, or it has failed.
                Input::Ended(_) => {
                    self.running.lock().retain(|_, other| other.as_ptr() != Arc::as_ptr(&running));
                    continue;
                }
            }
            let listing = state.listing()?;
            return Ok(state.audience.join(&self.options, listing, running.clone()));
        }
    }

    fn find_or_add(&self, now: &Token, query: &Query, budget: &Budget) -> Result<Arc<Running>> {
        let identity = (now.position().log_id, now.scope(), query.clone());
        let mut all = self.running.lock();
        if let Some(running) = all.get(&identity).and_then(Weak::upgrade) {
            return Ok(running);
        }
        let mut description = now.scope().to_le_bytes().to_vec();
        query.encode(&mut description);
        let state = State {
            input: Input::Unstarted,
            result: LiveResult::new(query)?,
            position: Position::default(),
            audience: SubscriberSet::new(Token::scope_of(&description)),
            listing: Weak::new(),
        };
        let running = Arc::new(Running { state: Mutex::new(state), budget: budget.clone() });
        all.retain(|_, other| other.strong_count() > 0);
        all.insert(identity, Arc::downgrade(&running));
        Ok(running)
    }
}

impl std::fmt::Debug for LiveGroups {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LiveGroups").finish_non_exhaustive()
    }
}

struct Running {
    state: Mutex<State>,
    budget: Budget,
}

struct State {
    input: Input,
    result: LiveResult,
    /// Where the result was last committed.
    position: Position,
    audience: SubscriberSet,
    /// A copy at `position`, while anyone is pulling it.
    listing: Weak<Listing>,
}

enum Input {
    Unstarted,
    /// The rows that pass the query's filter.
    Following(Subscription),
    Ended(Error),
}

impl Running {
    /// Groups the table's snapshot on this thread, and leaves its changes to another.
    fn start(self: &Arc<Self>, state: &mut State, table: &LiveTable, query: &Query) {
        let started = table.watch(&query.filter.clone().into()).and_then(|mut rows| {
            let mut is_ready = false;
            while !is_ready {
                let update = rows.recv_update()?;
                is_ready = matches!(update, Update::Ready(_));
                state.take_in(update, &mut Wakeups::default());
            }
            let running = Arc::downgrade(self);
            thread::Builder::new().name("keyfold-group".into()).spawn(move || Self::follow(&running))?;
            Ok(rows)
        });
        state.input = started.map_or_else(Input::Ended, Input::Following);
    }

    fn follow(running: &Weak<Self>) {
        let mut ticked = Instant::now();
        while let Some(running) = running.upgrade() {
            let mut wakeups = Wakeups::default();
            let mut guard = running.state.lock();
            let state = &mut *guard;
            let is_busy = state.step(&mut wakeups);
            if ticked.elapsed() >= TICK {
                ticked = Instant::now();
                state.audience.tick(&state.position, &mut wakeups);
            }
            let Input::Following(rows) = &mut state.input else { return };
            let ready = (!is_busy).then(|| rows.ready());
            // Subscribers that come or go must get the lock, however busy the table is.
            MutexGuard::unlock_fair(guard);
            drop((wakeups, running));
            if let Some(ready) = ready {
                // However it ends, the next step finds out why.
                let _ = ready.recv_deadline(ticked + TICK);
            }
        }
    }
}

impl State {
    /// Takes in one update, and says whether there was one.
    fn step(&mut self, wakeups: &mut Wakeups) -> bool {
        let Input::Following(rows) = &mut self.input else { return false };
        let update = rows.try_recv_update();
        match catch_panic("the live query", || Ok(update?.map(|update| self.take_in(update, wakeups)))) {
            Ok(taken) => taken.is_some(),
            Err(error) => {
                self.input = Input::Ended(error);
                self.audience.close(wakeups);
                false
            }
        }
    }

    /// Lets a new subscriber see its own earlier writes, and the expiries that were published at `position`.
    fn catch_up(&mut self, position: &Position, wakeups: &mut Wakeups) {
        while (self.position == *position || !self.position.covers(position)) && self.step(wakeups) {}
        if let Input::Following(rows) = &mut self.input {
            // This wakes the query's thread if updates are left.
            rows.ready();
        }
    }

    fn take_in(&mut self, update: Update, wakeups: &mut Wakeups) {
        match update {
            Update::Changes(changes) => self.result.apply(&changes),
            Update::Reset => self.result.forget_rows(),
            Update::Ready(token) | Update::Commit(token) => {
                let (changes, went_back) = (self.result.commit(), !token.position().covers(&self.position));
                self.position.clone_from(token.position());
                self.listing = Weak::new();
                // No earlier result is kept, so a subscriber that overflows is reset.
                if went_back {
                    self.audience.interrupt(&mut || None, wakeups);
                } else if !changes.is_empty() {
                    self.audience.publish(&changes, &self.position, &mut || None, wakeups);
                }
            }
        }
    }

    fn listing(&mut self) -> Result<Arc<Listing>> {
        if let Input::Ended(error) = &self.input {
            return Err(error.clone());
        }
        let listing = self.listing.upgrade();
        let listing = listing.unwrap_or_else(|| Arc::new(Listing::new(&self.result, self.position.clone())));
        self.listing = Arc::downgrade(&listing);
        Ok(listing)
    }
}

impl Origin for Running {
    fn poll_current(&self, _: &mut Context<'_>, meanwhile: &dyn Fn()) -> Poll<Result<Arc<dyn Version>>> {
        let mut state = self.state.lock();
        meanwhile();
        Poll::Ready(Ok(state.listing()?))
    }

    fn budget(&self) -> &Budget {
        &self.budget
    }

    fn leave(&self, seat: SubscriberId) {
        let mut state = self.state.lock();
        state.audience.leave(seat);
        if state.audience.is_empty() {
            let unwatched = Error::new(ErrorKind::Unavailable, "the query has no subscribers");
            let input = std::mem::replace(&mut state.input, Input::Ended(unwatched));
            // It may hold the last handle to the table, whose closing can take a while.
            drop(state);
            drop(input);
        }
    }
}
