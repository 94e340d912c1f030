//! Where a table's fold publishes, and its subscriptions start.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use keyfold_log::Position;
use keyfold_notify::Wakeups;
use keyfold_rows::Filter;
use parking_lot::Mutex;

use super::replay::{Replay, Replayers};
use super::topics::{TopicId, Topics, scope_of};
use super::{Changes, Origin, SubscriberId, Subscription, Token, Version, WatchOptions};
use crate::{Error, ErrorKind, Result, Rows, Scan, Snapshot};

/// The most versions that are kept at once for subscribers whose queues overflowed. Others are reset.
const MOST_BOOKMARKS: usize = 8;

/// The subscriptions of one table. The fold makes its calls one at a time, and none waits for a subscriber.
pub(crate) struct Hub {
    registry: Arc<Registry>,
    replayers: Replayers,
}

struct Registry {
    state: Mutex<Subscribers>,
    subscriptions: AtomicUsize,
}

struct Subscribers {
    topics: Topics,
    /// The table as of the last call, while anyone is subscribed.
    latest: Option<Arc<Snapshot>>,
    bookmarks: Vec<Weak<Snapshot>>,
    ended: Option<Error>,
}

impl Hub {
    /// A hub whose tokens name `view`, the identity of the table's mapper.
    pub(crate) fn new(view: u64) -> Self {
        let state =
            Subscribers { topics: Topics::new(view), latest: None, bookmarks: Vec::new(), ended: None };
        let registry = Registry { state: Mutex::new(state), subscriptions: AtomicUsize::new(0) };
        Self { registry: Arc::new(registry), replayers: Replayers::default() }
    }

    /// How many subscriptions there are.
    #[inline]
    pub(crate) fn subscription_count(&self) -> usize {
        self.registry.subscriptions.load(Ordering::Acquire)
    }

    /// Whether changes are worth working out.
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

    /// Call it about once a second, between batches.
    pub(crate) fn tick(&self, snapshot: &Snapshot) {
        self.advance(snapshot, |topics, _, wakeups| {
            topics.subscriber_sets().for_each(|subscribers| subscribers.tick(snapshot.position(), wakeups));
        });
    }

    /// Ends every subscription, and refuses new ones, with `error`. The first reason stands.
    pub(crate) fn end(&self, error: Error) {
        let mut wakeups = Wakeups::default();
        let mut state = self.registry.state.lock();
        state.ended.get_or_insert(error);
        state.latest = None;
        state.topics.subscriber_sets().for_each(|subscribers| subscribers.close(&mut wakeups));
    }

    /// Subscribes at `snapshot`, the last to be published. It reads neither the table nor the log.
    pub(crate) fn subscribe(&self, options: WatchOptions, snapshot: &Snapshot) -> Result<Subscription> {
        let mut state = self.registry.state.lock();
        if let Some(error) = &state.ended {
            return Err(error.clone());
        }
        let snapshot = state.latest.insert(Arc::new(snapshot.clone())).clone();
        let topic = state.topics.find_or_add(&options.filter, options.keys_only);
        let origin = Arc::new(TopicOrigin { registry: self.registry.clone(), topic });
        self.registry.subscriptions.fetch_add(1, Ordering::Release);

        let (subscribers, position) = (state.topics.subscribers(topic), snapshot.position());
        let from = options.resume.as_ref().filter(|token| token.scope() == subscribers.scope());
        let from = from.map(|token| token.position()).filter(|from| from.log_id == position.log_id);
        // Rows expire while the position stands still.
        let Some(from) = from.filter(|from| *from != position || snapshot.source().ttl_ms.is_some()) else {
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
            latest: Box::new(move |meanwhile| registry.latest(meanwhile)),
            member,
        })?;
        Ok(subscription)
    }

    /// Moves to `snapshot`. `tell` is given a way to bookmark the version before it.
    fn advance(
        &self,
        snapshot: &Snapshot,
        tell: impl FnOnce(&mut Topics, super::Bookmark<'_>, &mut Wakeups),
    ) {
        let mut wakeups = Wakeups::default();
        let mut state = self.registry.state.lock();
        let Subscribers { topics, latest: Some(latest), bookmarks, .. } = &mut *state else { return };
        let before = std::mem::replace(latest, Arc::new(snapshot.clone()));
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
    fn latest(&self, meanwhile: &dyn Fn()) -> Result<Arc<Snapshot>> {
        let state = self.state.lock();
        meanwhile();
        let nobody_listens = || Error::new(ErrorKind::Unavailable, "the subscription has ended");
        state.latest.clone().ok_or_else(|| state.ended.clone().unwrap_or_else(nobody_listens))
    }
}

struct TopicOrigin {
    registry: Arc<Registry>,
    topic: TopicId,
}

impl Origin for TopicOrigin {
    fn current(&self, meanwhile: &dyn Fn()) -> Result<Arc<dyn Version>> {
        Ok(self.registry.latest(meanwhile)?)
    }

    fn is_rebuilding(&self) -> bool {
        self.registry.state.lock().latest.as_ref().is_some_and(|latest| latest.predates_rebuild())
    }

    fn leave(&self, id: SubscriberId) {
        let mut state = self.registry.state.lock();
        let subscribers = state.topics.subscribers(self.topic);
        subscribers.leave(id);
        if subscribers.is_empty() {
            state.topics.remove(self.topic);
        }
        if self.registry.subscriptions.fetch_sub(1, Ordering::Release) == 1 {
            state.latest = None;
        }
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

    fn rows_by_key(&self, filter: &Filter) -> Result<Rows> {
        // Rows are tested by the subscriber, which can pause between them.
        Ok(self.scan(&Scan::from(filter.on_keys())))
    }
}
