//! One live query: a task that keeps a run going, and starts another when that cannot go on.
//!
//! Only the task steps the run, so a subscriber that gives up leaves no step half done.

use std::sync::{Arc, LazyLock, Weak};
use std::task::{Context, Poll};
use std::time::Instant;

use keyfold_runtime::{Budget, CancelToken, Next, Pool, Queue, Step, Task, Wait};
use keyfold_table::watch::{Origin, SubscriberId, Version, Wakeups};
use keyfold_table::{Error, ErrorKind, Result, WatchOptions, catch_panic};
use parking_lot::{Condvar, Mutex};

use super::registry::Watched;
use super::run::{Progress, QueryClock, Run};
use super::source::QuerySource;
use super::subscribers::Subscribers;
use crate::operator::inconsistent;

/// A query ends once so many runs in a row have come to no commit.
const MOST_STARTS: usize = 5;

/// What subscribers hold. Dropping it stops the query, even in a step.
pub(super) struct LiveQuery {
    shared: Arc<SharedQuery>,
    _registration: Box<dyn Send + Sync>,
}

struct SharedQuery {
    /// It is `None` once the query has ended.
    worker: Mutex<Option<Worker>>,
    /// Held only briefly.
    subscribers: Mutex<Subscribers>,
    has_stepped: Condvar,
    task: Task,
    cancel: CancelToken,
    budget: Budget,
}

struct Worker {
    source: Box<dyn QuerySource>,
    shows_order: bool,
    run: Option<Run>,
    /// That of the last run.
    clock: QueryClock,
    /// It is new whenever subscribers must forget their rows.
    epoch: u64,
}

impl LiveQuery {
    pub(super) fn new(
        source: Box<dyn QuerySource>,
        shows_order: bool,
        scope: u64,
        (steps, budget): (&Queue, &Budget),
        registration: Box<dyn Send + Sync>,
    ) -> Arc<Self> {
        let worker =
            Worker { source, shows_order, run: None, clock: QueryClock::new(), epoch: fastrand::u64(..) };
        let shared = Arc::new_cyclic(|this: &Weak<SharedQuery>| SharedQuery {
            worker: Mutex::new(Some(worker)),
            subscribers: Mutex::new(Subscribers::new(scope)),
            has_stepped: Condvar::new(),
            task: Task::new(steps, this.clone()),
            cancel: CancelToken::new(),
            budget: budget.clone(),
        });
        Arc::new(Self { shared, _registration: registration })
    }

    pub(super) fn has_ended(&self) -> bool {
        self.shared.subscribers.lock().latest().is_err()
    }

    /// Adds a subscriber, once the result holds all that the tables had published before this call.
    pub(super) fn join(self: &Arc<Self>, options: &WatchOptions) -> Result<Watched> {
        let SharedQuery { subscribers, has_stepped, task, .. } = &*self.shared;
        let (mut subscribers, mut wait) =
            (subscribers.lock(), Wait::new(|| "the live query to read its tables".into()));
        subscribers.requests += 1;
        let request = subscribers.requests;
        task.wake();
        let latest = loop {
            match subscribers.latest()? {
                Some(latest) if subscribers.met_requests >= request => break latest,
                _ => {
                    let slice = parking_lot::MutexGuard::unlocked(&mut subscribers, || wait.slice())?;
                    if subscribers.met_requests < request && subscribers.latest().is_ok() {
                        has_stepped.wait_for(&mut subscribers, slice);
                    }
                }
            }
        };
        let events = subscribers.set.join(options, latest, Arc::clone(self) as _);
        // It may stall at once.
        subscribers.needs_tick = true;
        task.wake();
        Ok(Watched { events, order: subscribers.field_order.clone() })
    }
}

impl Origin for LiveQuery {
    fn poll_current(&self, _: &mut Context<'_>, meanwhile: &dyn Fn()) -> Poll<Result<Arc<dyn Version>>> {
        let subscribers = self.shared.subscribers.lock();
        meanwhile();
        Poll::Ready(Ok(subscribers.latest()?.ok_or_else(inconsistent)?))
    }

    fn budget(&self) -> &Budget {
        &self.shared.budget
    }

    fn leave(&self, id: SubscriberId) {
        self.shared.subscribers.lock().set.leave(id);
    }
}

impl Drop for LiveQuery {
    fn drop(&mut self) {
        // This may be an async runtime's thread, and the query may hold much memory and the last handle to its tables.
        static DROPS: LazyLock<Queue> = LazyLock::new(|| Queue::narrow(Pool::calls(), 2));
        let shared = Arc::clone(&self.shared);
        shared.cancel.cancel();
        DROPS.push(move || drop(shared));
    }
}

impl Step for SharedQuery {
    fn step(&self) -> Next {
        let mut slot = self.worker.lock();
        let Some(worker) = &mut *slot else { return Next::Done };
        let (requests, is_requested) = {
            let subscribers = self.subscribers.lock();
            (subscribers.requests, subscribers.requests > subscribers.met_requests)
        };
        let progress =
            self.cancel.run(|| catch_panic("the live query", || worker.advance(self, is_requested)));
        let mut wakeups = Wakeups::default();
        let (progress, run) = match progress
            .and_then(|progress| Ok((progress, worker.run.as_ref().ok_or_else(inconsistent)?)))
        {
            Ok(stepped) => stepped,
            Err(error) => {
                // Whoever hears of the failure finds the memory free.
                *slot = None;
                self.subscribers.lock().end(error, &mut wakeups);
                self.has_stepped.notify_all();
                return Next::Done;
            }
        };
        let mut subscribers = self.subscribers.lock();
        if let Progress::Committed(version, changes) = progress {
            subscribers.publish(version, changes, &mut wakeups);
        }
        if is_requested {
            (subscribers.met_requests, subscribers.field_order) = (requests, run.field_order().into());
            self.has_stepped.notify_all();
        }
        let alarm: Option<Instant> = subscribers.tick(&mut wakeups).into_iter().chain(run.next_tick()).min();
        if run.has_news() { Next::Again } else { alarm.map_or(Next::WhenWoken, Next::At) }
    }
}

impl Worker {
    /// Brings the result up to date, with a new run if need be.
    fn advance(&mut self, query: &SharedQuery, must_tick: bool) -> Result<Progress> {
        let message =
            "the live query cannot keep up: its tables changed too much while it read them, time after time";
        let mut failure = Error::new(ErrorKind::TooSlow, message);
        for _ in 0..=MOST_STARTS {
            let progress = self.advance_run(query, must_tick);
            // This comes after the step, whose rows may be ones that only a new declaration allows.
            if self.source.is_outdated()? {
                self.epoch = fastrand::u64(..);
            } else {
                match progress {
                    Ok(Progress::Gap) => {}
                    // The table rebuilds a damaged checkpoint before it is next read.
                    Err(error) if error.kind() == ErrorKind::Damaged => failure = error,
                    progress => return progress,
                }
            }
            self.run.take().into_iter().for_each(|run| self.clock = run.clock().clone());
        }
        Err(failure)
    }

    fn advance_run(&mut self, query: &SharedQuery, must_tick: bool) -> Result<Progress> {
        let run = match &mut self.run {
            Some(run) => run,
            none => {
                let waker = query.task.waker();
                let planned = self.source.plan(&waker)?;
                none.insert(Run::start(planned, self.shows_order, self.clock.clone(), &query.budget, &waker)?)
            }
        };
        run.advance(&mut *self.source, self.epoch, must_tick)
    }
}
