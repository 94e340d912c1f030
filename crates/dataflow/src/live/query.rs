//! One live query, whose subscribers share its result. It lasts as long as any of them.

use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use keyfold_log::Position;
use keyfold_runtime::{Budget, Reservation, Wait, blocking, drop_on_pool};
use keyfold_table::watch::{Origin, SubscriberId, Version, Wakeups};
use keyfold_table::{Error, ErrorKind, Result, Subscription, WatchOptions, catch_panic};
use keyfold_view::OrderTerm;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::group::{Member, Membership};
use super::result::ResultCommit;
use super::subscribers::Subscribers;
use crate::operator::inconsistent;

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Plans a query again, and finds it a group.
pub(super) type Regroup = Box<dyn Fn(Weak<dyn Member>) -> Result<Membership> + Send + Sync>;

pub(super) struct LiveQuery {
    /// Held only briefly.
    subscribers: Mutex<Subscribers>,
    has_committed: Condvar,
    membership: Mutex<Option<Membership>>,
    /// It is `None` only while this is dropped.
    regroup: Option<Regroup>,
    fixed: Reservation,
    _registration: Box<dyn Send + Sync>,
}

/// A new subscription to a live query.
#[derive(Debug)]
pub struct Watched {
    /// The rows in the query's order, `Ready`, and then each change. A key is a JSON array, and a value a JSON object.
    pub events: Subscription,
    /// The order of the rows, by the places of their fields, as far as those tell it.
    pub order: Vec<OrderTerm>,
}

impl LiveQuery {
    /// One that is in no group yet. `fixed` is what it takes with no rows.
    pub(super) fn new(
        scope: u64,
        regroup: Regroup,
        fixed: Reservation,
        registration: Box<dyn Send + Sync>,
    ) -> Arc<Self> {
        Arc::new(Self {
            subscribers: Mutex::new(Subscribers::new(scope)),
            has_committed: Condvar::new(),
            membership: Mutex::new(None),
            regroup: Some(regroup),
            fixed,
            _registration: registration,
        })
    }

    pub(super) fn has_ended(&self) -> bool {
        self.subscribers.lock().latest.is_err()
    }

    /// Takes the place that `find` gives it, or else ends.
    pub(super) fn enter_group(self: &Arc<Self>, find: impl FnOnce(Weak<dyn Member>) -> Result<Membership>) {
        // A newcomer's request is either made of the new group, or counted before that first steps.
        let mut membership = self.membership.lock();
        match catch_panic("planning the live query", || find(Arc::<Self>::downgrade(self))) {
            Ok(found) => *membership = Some(found),
            Err(error) => self.end(error),
        }
    }

    fn end(&self, error: Error) {
        let mut wakeups = Wakeups::default();
        self.subscribers.lock().end(error, &mut wakeups);
        self.has_committed.notify_all();
    }

    /// Adds a subscriber, once the result holds all that the tables had published before this call.
    pub(super) fn subscribe(self: &Arc<Self>) -> Result<Watched> {
        let describe = || "the live query to read its tables".into();
        let (mut subscribers, mut wait) = (self.subscribers.lock(), Wait::new(describe));
        subscribers.requests += 1;
        let request = subscribers.requests;
        MutexGuard::unlocked(&mut subscribers, || {
            keyfold_runtime::lock(&self.membership, describe).map(|it| it.iter().for_each(Membership::ask))
        })?;
        let is_waiting =
            |subscribers: &Subscribers| subscribers.met_requests < request && subscribers.latest.is_ok();
        while is_waiting(&subscribers) {
            let slice = MutexGuard::unlocked(&mut subscribers, || wait.slice())?;
            if is_waiting(&subscribers) {
                self.has_committed.wait_for(&mut subscribers, slice);
            }
        }
        let latest = subscribers.latest.clone()?.ok_or_else(inconsistent)?;
        let events = subscribers.set.join(&WatchOptions::default(), latest, Arc::clone(self) as _);
        Ok(Watched { events, order: subscribers.field_order.clone() })
    }
}

impl Member for LiveQuery {
    fn requests(&self) -> u64 {
        self.subscribers.lock().requests
    }

    fn publish(&self, commit: ResultCommit, met: Option<(u64, &[OrderTerm])>) {
        let mut wakeups = Wakeups::default();
        let mut subscribers = self.subscribers.lock();
        subscribers.publish(commit, &mut wakeups);
        if let Some((requests, order)) = met {
            (subscribers.met_requests, subscribers.field_order) = (requests, order.into());
            self.has_committed.notify_all();
        }
    }

    fn tick(&self, position: &Position) -> bool {
        let mut wakeups = Wakeups::default();
        let mut subscribers = self.subscribers.lock();
        // One that is about to join may stall at once.
        subscribers.tick(position, &mut wakeups) || subscribers.set.is_empty()
    }

    fn orphan(self: Arc<Self>, error: Option<Error>) {
        match (error, &self.regroup) {
            (None, Some(regroup)) => self.enter_group(|member| {
                loop {
                    match regroup(member.clone()) {
                        // It outlasts an outage, for as long as anyone else holds it.
                        Err(error) if error.kind() == ErrorKind::Unavailable && member.strong_count() > 1 => {
                            blocking(|| std::thread::sleep(RETRY_AFTER))
                        }
                        outcome => return outcome,
                    }
                }
            }),
            (error, _) => self.end(error.unwrap_or_else(inconsistent)),
        }
    }
}

impl Origin for LiveQuery {
    fn poll_current(&self, _: &mut Context<'_>, meanwhile: &dyn Fn()) -> Poll<Result<Arc<dyn Version>>> {
        let subscribers = self.subscribers.lock();
        meanwhile();
        Poll::Ready(Ok(subscribers.latest.clone()?.ok_or_else(inconsistent)?))
    }

    fn budget(&self) -> &Budget {
        self.fixed.budget()
    }

    fn leave(&self, id: SubscriberId) {
        self.subscribers.lock().set.leave(id);
    }
}

impl Drop for LiveQuery {
    fn drop(&mut self) {
        drop_on_pool((
            self.regroup.take(),
            std::mem::replace(&mut self.subscribers.get_mut().latest, Ok(None)),
        ));
    }
}
