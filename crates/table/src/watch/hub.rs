//! Where a table's fold publishes, and its subscriptions start.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use keyfold_log::Position;
use keyfold_notify::Wakeups;
use keyfold_rows::Filter;
use keyfold_runtime::Budget;
use parking_lot::Mutex;

use super::replay::{Replay, Replayers};
use super::topics::{TopicId, Topics, scope_of};
use super::{Changes, Origin, SubscriberId, Subscription, Token, Version, WatchOptions};
use crate::waking_mutex::{WakingGuard, WakingMutex};
use crate::{Error, ErrorKind, Purpose, Result, Rows, Scan, Snapshot};

/// The most versions that are kept at once for subscribers whose queues overflowed. Others are reset.
const MOST_BOOKMARKS: usize = 8;

/// The subscriptions of one table. The fold makes its calls one at a time, and none waits for a subscriber.
pub(crate) struct Hub {
    registry: Arc<Registry>,
    replayers: Replayers,
}

struct Registry {
    /// Held while a batch is dealt out, which can take long. So a subscriber only ever tries this lock.
    subscribers: WakingMutex<Subscribers>,
    /// Held only briefly.
    bulletin: Mutex<Bulletin>,
    /// Changed only with `bulletin` locked.
    subscriptions: AtomicUsize,
}

struct Subscribers {
    topics: Topics,
    bookmarks: Vec<Weak<Snapshot>>,
}

/// What the fold and the subscribers leave for each other.
#[derive(Default)]
struct Bulletin {
    /// The table as of the last call, while anyone is subscribed.
    latest: Option<Arc<Snapshot>>,
    ended: Option<Error>,
    /// Subscribers that left while a batch was being dealt out, and have yet to be removed.
    departed: Vec<(TopicId, SubscriberId)>,
}

impl Hub {
    /// A hub whose tokens name `view`, the identity of the table's mapper.
    pub(crate) fn new(view: u64) -> Self {
        let subscribers = WakingMutex::new(Subscribers { topics: Topics::new(view), bookmarks: Vec::new() });
        let registry =
            Registry { subscribers, bulletin: Mutex::default(), subscriptions: AtomicUsize::new(0) };
        Self { registry: Arc::new(registry), replayers: Replayers::new() }
    }

    #[inline]
    pub(crate) fn subscription_count(&self) -> usize {
        self.registry.subscriptions.load(Ordering::Acquire)
    }

    /// True if the table has subscribers.
    #[inline]
    pub(crate) fn is_listening(&self) -> bool {
        self.subscription_count() > 0
    }

    /// Publishes the net changes of the batch that led to `snapshot`, with their old and new values.
    pub(crate) fn publish(&self, changes: &Changes, snapshot: &Snapshot) {
        self.advance(snapshot, |topics, before, wakeups| {
            topics.deal(changes, |subscribers, share| {
                subscribers.publish(share, snapshot.position(), before, wakeups)
            });
        });
    }

    /// Says that the table became `snapshot` by changes that were not published. Subscribers get the
    /// difference, or a reset if the position has gone back.
    pub(crate) fn reset(&self, snapshot: &Snapshot) {
        self.advance(snapshot, |topics, before, wakeups| {
            topics.subscriber_sets().for_each(|subscribers| subscribers.interrupt(before, wakeups));
        });
    }

    /// Says that `snapshot` has the same rows as the last, so that older layers can be freed.
    pub(crate) fn refresh(&self, snapshot: &Snapshot) {
        self.advance(snapshot, |_, _, _| ());
    }

    /// Call it about once a second, between batches. Returns false if no more ticks are needed until the table moves
    /// or a subscriber joins.
    pub(crate) fn tick(&self, snapshot: &Snapshot) -> bool {
        let mut has_laggards = false;
        self.advance(snapshot, |topics, _, wakeups| {
            topics.subscriber_sets().for_each(|set| has_laggards |= set.tick(snapshot.position(), wakeups));
        });
        has_laggards
    }

    /// Ends every subscription, and refuses new ones, with `error`. The first reason stands.
    pub(crate) fn end(&self, error: Error) {
        let mut wakeups = Wakeups::default();
        let mut subscribers = self.registry.lock();
        let mut bulletin = self.registry.bulletin.lock();
        bulletin.ended.get_or_insert(error);
        let _latest = bulletin.latest.take();
        drop(bulletin);
        subscribers.topics.subscriber_sets().for_each(|set| set.close(&mut wakeups));
    }

    /// Subscribes at `snapshot`, the last to be published. It reads neither the table nor the log.
    pub(crate) fn subscribe(&self, options: WatchOptions, snapshot: &Snapshot) -> Result<Subscription> {
        let mut state = self.registry.lock();
        let mut bulletin = self.registry.bulletin.lock();
        if let Some(error) = &bulletin.ended {
            return Err(error.clone());
        }
        let snapshot = bulletin.latest.insert(Arc::new(snapshot.clone())).clone();
        self.registry.subscriptions.fetch_add(1, Ordering::Release);
        drop(bulletin);
        let topic = state.topics.find_or_add(&options.filter, options.keys_only);
        let origin = Arc::new(TopicOrigin {
            registry: self.registry.clone(),
            topic,
            budget: snapshot.budget().clone(),
        });

        let (subscribers, position) = (state.topics.subscribers(topic), snapshot.position());
        let from = options.resume.as_ref().filter(|token| token.scope() == subscribers.scope());
        let from = from.map(|token| token.position()).filter(|from| from.log_id == position.log_id);
        // Rows expire while the position stands still.
        let Some(from) = from.filter(|from| *from != position || snapshot.source().horizon.is_in_use())
        else {
            return Ok(subscribers.join(&options, snapshot, origin));
        };
        let (member, subscription) = subscribers.enrol(&options, position, origin);
        drop(state);
        let (member, registry) = (Arc::downgrade(&member), self.registry.clone());
        self.replayers.start(Replay {
            from: from.clone(),
            filter: options.filter,
            memory: options.queue_limit,
            snapshot,
            latest: Box::new(move |context, meanwhile| registry.poll_latest(context, meanwhile)),
            member,
        });
        Ok(subscription)
    }

    /// Runs `meanwhile` with the lock that is held while a batch is dealt out.
    #[cfg(test)]
    pub(super) fn while_dealing(&self, meanwhile: impl FnOnce()) {
        let _dealing = self.registry.lock();
        meanwhile();
    }

    /// Moves to `snapshot`. `tell` is given a way to bookmark the version before it.
    fn advance(
        &self,
        snapshot: &Snapshot,
        tell: impl FnOnce(&mut Topics, super::Bookmark<'_>, &mut Wakeups),
    ) {
        let mut wakeups = Wakeups::default();
        let mut subscribers = self.registry.lock();
        let Subscribers { topics, bookmarks } = &mut *subscribers;
        let mut bulletin = self.registry.bulletin.lock();
        let Some(latest) = &mut bulletin.latest else { return };
        let before = std::mem::replace(latest, Arc::new(snapshot.clone()));
        drop(bulletin);
        let mut is_spared = None;
        let mut bookmark = || {
            let is_spared = *is_spared.get_or_insert_with(|| {
                bookmarks.retain(|bookmark| bookmark.strong_count() > 0);
                let has_room = bookmarks.len() < MOST_BOOKMARKS;
                bookmarks.extend(has_room.then(|| Arc::downgrade(&before)));
                has_room
            });
            is_spared.then(|| before.clone() as Arc<dyn Version>)
        };
        tell(topics, &mut bookmark, &mut wakeups);
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        self.end(Error::new(ErrorKind::Unavailable, "the table was closed"));
    }
}

impl Registry {
    /// Only the fold calls this.
    fn lock(&self) -> WakingGuard<'_, Subscribers> {
        let mut subscribers = self.subscribers.lock();
        let departed = std::mem::take(&mut self.bulletin.lock().departed);
        departed.into_iter().for_each(|(topic, id)| subscribers.remove(topic, id));
        subscribers
    }

    fn poll_latest(&self, context: &mut Context<'_>, meanwhile: &dyn Fn()) -> Poll<Result<Arc<Snapshot>>> {
        let Some(_between_batches) = self.subscribers.try_lock_or_wake(context.waker()) else {
            return Poll::Pending;
        };
        meanwhile();
        let bulletin = self.bulletin.lock();
        let nobody_listens = || Error::new(ErrorKind::Unavailable, "the subscription has ended");
        Poll::Ready(
            bulletin.latest.clone().ok_or_else(|| bulletin.ended.clone().unwrap_or_else(nobody_listens)),
        )
    }
}

impl Subscribers {
    fn remove(&mut self, topic: TopicId, id: SubscriberId) {
        let set = self.topics.subscribers(topic);
        set.leave(id);
        if set.is_empty() {
            self.topics.remove(topic);
        }
    }
}

struct TopicOrigin {
    registry: Arc<Registry>,
    topic: TopicId,
    budget: Budget,
}

impl Origin for TopicOrigin {
    fn poll_current(
        &self,
        context: &mut Context<'_>,
        meanwhile: &dyn Fn(),
    ) -> Poll<Result<Arc<dyn Version>>> {
        self.registry.poll_latest(context, meanwhile).map_ok(|latest| latest as Arc<dyn Version>)
    }

    fn budget(&self) -> &Budget {
        &self.budget
    }

    fn is_rebuilding(&self) -> bool {
        self.registry.bulletin.lock().latest.as_ref().is_some_and(|latest| latest.predates_rebuild())
    }

    fn leave(&self, id: SubscriberId) {
        let removed = self.registry.subscribers.try_lock().map(|mut all| all.remove(self.topic, id));
        let mut bulletin = self.registry.bulletin.lock();
        bulletin.departed.extend(removed.is_none().then_some((self.topic, id)));
        let is_last = self.registry.subscriptions.fetch_sub(1, Ordering::Release) == 1;
        let _latest = bulletin.latest.take_if(|_| is_last);
        drop(bulletin);
    }
}

impl Snapshot {
    /// The token from which an unfiltered watch gives what came after this snapshot.
    pub fn token(&self) -> Token {
        Token::new(self.position().clone(), scope_of(self.source().identity, &Filter::all()))
    }
}

impl Version for Snapshot {
    fn position(&self) -> &Position {
        Snapshot::position(self)
    }

    fn cost(&self) -> (usize, u64) {
        self.pinned()
    }

    fn rows_by_key(&self, filter: &Filter) -> Result<Rows> {
        // A row that cannot be evaluated would fail a scan, while a subscriber leaves it out.
        let scan = Scan::from(filter.infallible_part());
        Ok(match self.plan(&scan, Purpose::Rows) {
            Ok(plan) if plan.index().is_some() => plan.rows(),
            // Rows are tested by the subscriber, which can pause between them.
            Ok(_) => self.scan(&Scan::from(filter.on_keys())),
            // The subscriber meets damage as it reads, and then starts again.
            Err(error) => Rows::failing(error),
        })
    }
}
