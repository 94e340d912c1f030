//! Deals a batch out to the distinct filters that are being watched.
//!
//! The subscription manager finds the shelves whose predicate a change matches, and a [`Shelf`] the filters
//! whose comparison it may pass.

use hashbrown::HashMap;
use keyfold_notify::{ChangeKind, Matched, Subscriber, SubscriptionId, SubscriptionManager};
use keyfold_rows::Filter;
use keyfold_wire::Predicate;
use slab::Slab;

use super::shelf::Shelf;
use super::{Change, Changes, ChangesBuilder, SubscriberSet, Token};

pub(super) type TopicId = usize;

/// One way of watching the table.
struct Topic {
    filter: Filter,
    keys_only: bool,
    subscribers: SubscriberSet,
    /// Its share of the batch that is being dealt.
    share: ChangesBuilder,
}

struct ShelfId(usize);

impl Subscriber for ShelfId {}

pub(super) struct Topics {
    /// Identifies the table's mapper, for tokens.
    view: u64,
    topics: Slab<Topic>,
    topic_ids: HashMap<(Filter, bool), TopicId>,
    /// The topic that gets every batch as it is, and so is on no shelf.
    whole: Option<TopicId>,
    shelves: Slab<Shelf>,
    shelf_ids: HashMap<Predicate, usize>,
    manager: SubscriptionManager<ShelfId>,
}

impl Topics {
    pub(super) fn new(view: u64) -> Self {
        Self {
            view,
            topics: Slab::new(),
            topic_ids: HashMap::new(),
            whole: None,
            shelves: Slab::new(),
            shelf_ids: HashMap::new(),
            manager: SubscriptionManager::new(()),
        }
    }

    pub(super) fn subscribers(&mut self, id: TopicId) -> &mut SubscriberSet {
        &mut self.topics[id].subscribers
    }

    pub(super) fn subscriber_sets(&mut self) -> impl Iterator<Item = &mut SubscriberSet> {
        self.topics.iter_mut().map(|(_, topic)| &mut topic.subscribers)
    }

    /// The topic of `filter`, which is added if it is new.
    pub(super) fn find_or_add(&mut self, filter: &Filter, keys_only: bool) -> TopicId {
        let name = (filter.clone(), keys_only);
        if let Some(&id) = self.topic_ids.get(&name) {
            return id;
        }
        let subscribers = SubscriberSet::new(scope_of(self.view, filter));
        let topic =
            Topic { filter: filter.clone(), keys_only, subscribers, share: ChangesBuilder::default() };
        let id = self.topics.insert(topic);
        self.topic_ids.insert(name, id);
        if filter.is_all() && !keys_only {
            self.whole = Some(id);
            return id;
        }
        let predicate = filter.index_predicate();
        let shelf = *self.shelf_ids.entry(predicate.clone()).or_insert_with(|| {
            let shelf = self.shelves.insert(Shelf::default());
            let added =
                self.manager.add_subscription(subscription_id(shelf), predicate.clone(), ShelfId(shelf));
            added.expect("shelves have distinct ids, and this manager has no hooks");
            shelf
        });
        self.shelves[shelf].add(id, filter);
        id
    }

    pub(super) fn remove(&mut self, id: TopicId) {
        let Topic { filter, keys_only, .. } = self.topics.remove(id);
        if self.whole.take_if(|whole| *whole == id).is_none() {
            let shelf = self.shelf_ids[filter.index_predicate()];
            self.shelves[shelf].remove(id, &filter);
            if self.shelves[shelf].is_empty() {
                self.shelves.remove(shelf);
                self.shelf_ids.remove(filter.index_predicate());
                self.manager.remove_subscription(subscription_id(shelf));
            }
        }
        self.topic_ids.remove(&(filter, keys_only));
        if self.topics.is_empty() {
            *self = Self::new(self.view);
        }
    }

    /// Gives each subscriber set that the batch concerns its share. The others cost nothing.
    pub(super) fn deal(&mut self, batch: &Changes, mut give: impl FnMut(&mut SubscriberSet, &Changes)) {
        if let Some(whole) = self.whole.filter(|_| !batch.is_empty()) {
            give(&mut self.topics[whole].subscribers, batch);
        }
        if self.shelves.is_empty() {
            return;
        }
        let (mut matcher, mut concerned) = (self.manager.matcher(), Vec::new());
        for change in batch.iter() {
            matcher.find(change.key, change.old.into(), change.new.into(), |shelf, matched| {
                let rows = [change.old.filter(|_| matched.old), change.new.filter(|_| matched.new)];
                self.shelves[shelf.0].find(rows, |id| {
                    let topic = &mut self.topics[id];
                    if let Some(seen) = topic.sees(change, matched) {
                        if topic.share.is_empty() {
                            concerned.push(id);
                        }
                        topic.share.push(seen);
                    }
                });
            });
        }
        for id in concerned {
            let topic = &mut self.topics[id];
            give(&mut topic.subscribers, &topic.share.finish());
        }
    }
}

/// The scope of tokens for `filter`, on a table whose mapper has the identity `view`.
pub(super) fn scope_of(view: u64, filter: &Filter) -> u64 {
    let mut description = view.to_le_bytes().to_vec();
    filter.encode(&mut description);
    Token::scope_of(&description)
}

fn subscription_id(shelf: usize) -> SubscriptionId {
    SubscriptionId::new(0, shelf as u64)
}

impl Topic {
    /// What `change` is to this topic, given the sides that its shelf's predicate matches.
    #[inline]
    fn sees<'a>(&self, change: Change<'a>, matched: Matched) -> Option<Change<'a>> {
        let is_settled = self.filter.predicates().len() <= 1 && self.filter.comparisons().is_empty();
        let matches = |value| is_settled || self.filter.matches(change.key, value);
        let before = matched.old && change.old.is_some_and(matches);
        let after = matched.new && change.new.is_some_and(matches);
        Some(Change { kind: ChangeKind::between(before, after)?, ..change }.without_values_if(self.keys_only))
    }
}
