//! The distinct ways in which a table is being watched, each with its subscribers.

use hashbrown::HashMap;
use keyfold_rows::Filter;

use super::filter_index::FilterIndex;
use super::{Changes, SubscriberSet, Token};

/// One way of watching the table.
#[derive(Clone, Copy)]
pub(super) enum TopicId {
    /// Every batch as it is, which needs no index.
    Whole,
    Filtered(usize),
}

pub(super) struct Topics {
    /// Identifies the table's mapper, for tokens.
    view: u64,
    whole: SubscriberSet,
    filtered: FilterIndex<SubscriberSet>,
    ids: HashMap<(Filter, bool), usize>,
}

impl Topics {
    pub(super) fn new(view: u64) -> Self {
        let whole = SubscriberSet::new(scope_of(view, &Filter::all()));
        Self { view, whole, filtered: FilterIndex::default(), ids: HashMap::new() }
    }

    pub(super) fn subscribers(&mut self, id: TopicId) -> &mut SubscriberSet {
        match id {
            TopicId::Whole => &mut self.whole,
            TopicId::Filtered(id) => self.filtered.owner(id),
        }
    }

    pub(super) fn subscriber_sets(&mut self) -> impl Iterator<Item = &mut SubscriberSet> {
        Some(&mut self.whole).filter(|whole| !whole.is_empty()).into_iter().chain(self.filtered.owners())
    }

    /// The topic of `filter`, which is added if it is new.
    pub(super) fn find_or_add(&mut self, filter: &Filter, keys_only: bool) -> TopicId {
        if filter.is_all() && !keys_only {
            return TopicId::Whole;
        }
        TopicId::Filtered(*self.ids.entry((filter.clone(), keys_only)).or_insert_with(|| {
            self.filtered.insert(filter, keys_only, SubscriberSet::new(scope_of(self.view, filter)))
        }))
    }

    /// Removes a topic that has no subscribers left.
    pub(super) fn remove(&mut self, id: TopicId) {
        match id {
            TopicId::Whole => self.whole = SubscriberSet::new(self.whole.scope()),
            TopicId::Filtered(id) => {
                self.ids.remove(&self.filtered.remove(id));
                if self.filtered.is_empty() {
                    (self.filtered, self.ids) = (FilterIndex::default(), HashMap::new());
                }
            }
        }
    }

    /// Gives each subscriber set that the batch concerns its share. The others cost nothing.
    pub(super) fn deal(&mut self, batch: &Changes, mut give: impl FnMut(&mut SubscriberSet, &Changes)) {
        if !self.whole.is_empty() && !batch.is_empty() {
            give(&mut self.whole, batch);
        }
        if !self.filtered.is_empty() {
            self.filtered.deal(batch, give);
        }
    }
}

/// The scope of tokens for `filter`, on a table whose mapper has the identity `view`.
pub(super) fn scope_of(view: u64, filter: &Filter) -> u64 {
    let mut description = view.to_le_bytes().to_vec();
    filter.encode(&mut description);
    Token::scope_of(&description)
}
