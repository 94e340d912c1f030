//! Groups side by side in memory.
//!
//! ```text
//! [key, padded to whole words] [words of aggregator 0] [words of aggregator 1] …
//! ```

use std::sync::Arc;

use keyfold_wire::DecodeError;

use crate::cpu::{prefer_huge_pages, prefetch, relocate};
use crate::packed::{EXTREME_WORDS, SUM_WORDS, Subtotal, Unit, better, read_extreme};
use crate::state::AggregateState;
use crate::{Aggregator, Cell, Datum};

/// So many states are likely to stay in the nearer caches.
const NEAR_STATES: usize = 256;

/// How an aggregator uses a group's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packing {
    Count,
    Sum {
        average: bool,
    },
    Extreme {
        highest: bool,
    },
    /// It has only an [`AggregateState`].
    None,
}

/// Where a group's key and states lie among its words.
#[derive(Debug)]
pub(crate) struct Layout {
    pub(crate) key_words: usize,
    pub(crate) stride: usize,
    pub(crate) aggregators: Vec<Aggregator>,
    /// For each aggregator, its packing and its first word.
    pub(crate) places: Vec<(Packing, usize)>,
}

impl Layout {
    pub(crate) fn new(key_size: usize, aggregators: &[Aggregator]) -> Self {
        let key_words = key_size.div_ceil(size_of::<u64>());
        let mut end = key_words;
        let places = aggregators.iter().map(|aggregator| {
            let (packing, words) = match aggregator.start() {
                AggregateState::Count(_) => (Packing::Count, 1),
                AggregateState::Sum(_) => (Packing::Sum { average: false }, SUM_WORDS),
                AggregateState::Avg(_) => (Packing::Sum { average: true }, SUM_WORDS),
                AggregateState::Best { highest, .. } => (Packing::Extreme { highest }, EXTREME_WORDS),
                _ => (Packing::None, 0),
            };
            end += words;
            (packing, end - words)
        });
        let places = places.collect();
        Self { key_words, stride: end.max(1), aggregators: aggregators.to_vec(), places }
    }
}

/// Groups, numbered from 0.
pub(crate) struct Block {
    pub(crate) layout: Arc<Layout>,
    pub(crate) words: Vec<u64>,
    pub(crate) states: OverflowStates,
    len: usize,
}

/// The states of those groups whose words were not enough.
pub(crate) struct OverflowStates {
    /// By aggregator, and then by group.
    lists: Vec<Vec<Option<Box<AggregateState>>>>,
    heap_bytes: usize,
}

impl OverflowStates {
    #[inline]
    pub(crate) fn get(&self, aggregator: usize, group: usize) -> Option<&AggregateState> {
        self.lists[aggregator].get(group)?.as_deref()
    }

    /// Starts loading the states of `groups`, and their accumulators.
    #[inline]
    pub(crate) fn prefetch(&self, aggregator: usize, groups: &[u32]) {
        if self.lists[aggregator].len() <= NEAR_STATES {
            return;
        }
        let states = groups.iter().map(|&group| self.get(aggregator, group as usize));
        states.clone().for_each(prefetch);
        for state in states {
            if let Some(AggregateState::Custom(accumulator)) = state {
                keyfold_index::prefetch(
                    std::ptr::from_ref(&**accumulator).cast(),
                    size_of_val(&**accumulator),
                );
            }
        }
    }

    /// Lets `change` work on a state, which is made if need be.
    #[inline]
    pub(crate) fn update(
        &mut self,
        layout: &Layout,
        aggregator: usize,
        group: usize,
        change: impl FnOnce(&mut AggregateState),
    ) {
        let list = &mut self.lists[aggregator];
        if list.len() <= group {
            self.heap_bytes += (group + 1 - list.len()) * size_of::<usize>();
            list.resize_with(group + 1, || None);
        }
        let before = list[group].as_ref().map_or(0, |state| size_of::<AggregateState>() + state.heap_bytes());
        let state = list[group].get_or_insert_with(|| Box::new(layout.aggregators[aggregator].start()));
        change(state);
        self.heap_bytes =
            (self.heap_bytes + size_of::<AggregateState>() + state.heap_bytes()).saturating_sub(before);
    }
}

impl Block {
    pub(crate) fn new(layout: Arc<Layout>, capacity: usize) -> Self {
        let mut words = Vec::with_capacity(capacity * layout.stride);
        prefer_huge_pages(&mut words);
        let states =
            OverflowStates { lists: layout.places.iter().map(|_| Vec::new()).collect(), heap_bytes: 0 };
        Self { layout, words, states, len: 0 }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// How many more groups fit without moving the others.
    pub(crate) fn spare(&self) -> usize {
        self.words.capacity() / self.layout.stride - self.len
    }

    /// Moves the groups to where `capacity` of them fit.
    pub(crate) fn grow(&mut self, capacity: usize) {
        relocate(&mut self.words, capacity * self.layout.stride);
    }

    /// Adds groups whose words are all zero, and returns those words.
    #[inline]
    pub(crate) fn extend(&mut self, groups: usize) -> &mut [u64] {
        let start = self.words.len();
        self.len += groups;
        self.words.resize(start + groups * self.layout.stride, 0);
        &mut self.words[start..]
    }

    #[inline]
    pub(crate) fn words_of(&self, group: usize) -> &[u64] {
        &self.words[group * self.layout.stride..][..self.layout.stride]
    }

    /// The group's key, followed by its states.
    #[inline]
    pub(crate) fn bytes_of(&self, group: usize) -> &[u8] {
        bytemuck::cast_slice(self.words_of(group))
    }

    /// The number of the group whose [`bytes_of`](Self::bytes_of) these are.
    #[inline]
    pub(crate) fn group_at(&self, bytes: &[u8]) -> usize {
        (bytes.as_ptr().addr() - self.words.as_ptr().addr()) / (self.layout.stride * size_of::<u64>())
    }

    /// Gives the new group `to` the states of the group `from` in `source`.
    pub(crate) fn take_states(&mut self, to: usize, source: &mut Self, from: usize) {
        let Layout { key_words, stride, .. } = *self.layout;
        self.words[to * stride..][key_words..stride].copy_from_slice(&source.words_of(from)[key_words..]);
        for (aggregator, list) in source.states.lists.iter_mut().enumerate() {
            if let Some(taken) = list.get_mut(from).and_then(Option::take) {
                self.states.update(&self.layout, aggregator, to, |state| *state = *taken);
            }
        }
    }

    /// Sets `cell` to an aggregator's result, from all the `groups` that one key has in blocks of one layout.
    #[inline(always)]
    pub(crate) fn read_cell<'a>(
        &self,
        groups: impl Iterator<Item = (&'a Self, usize)> + Clone,
        aggregator: usize,
        cell: &mut Cell<'static>,
    ) -> Result<(), DecodeError> {
        let (packing, offset) = self.layout.places[aggregator];
        let mut words = groups.clone().map(|(block, group)| &block.words_of(group)[offset..]);
        let mut states = groups.clone().filter_map(|(block, group)| block.states.get(aggregator, group));
        let state = states.next();
        match (packing, state) {
            (Packing::Count, _) => *cell = Ok((words.map(|words| words[0]).sum::<u64>() as i64).into()),
            (Packing::None, Some(only)) if states.next().is_none() => *cell = only.result(),
            (Packing::Sum { average }, None)
                if let Some(sum) = fold_words(&mut words, subtotal_in, Subtotal::plus)
                    && let Some(datum) = sum.result(average) =>
            {
                *cell = Ok(datum);
            }
            (Packing::Extreme { highest }, None)
                if let Some(best) = fold_words(
                    &mut words,
                    |words| words.first_chunk().copied(),
                    |one, other| better(one, other, highest),
                ) =>
            {
                *cell = Ok(read_extreme(&best).unwrap_or(Datum::NULL));
            }
            _ => *cell = self.merged_cell(groups, aggregator)?,
        }
        Ok(())
    }

    /// The same as a mantissa and a scale, if it is a count or a short exact sum. This builds no value.
    #[inline(always)]
    pub(crate) fn scaled_cell<'a>(
        &self,
        groups: impl Iterator<Item = (&'a Self, usize)> + Clone,
        aggregator: usize,
    ) -> Option<(i64, u8)> {
        let (packing, offset) = self.layout.places[aggregator];
        let mut words = groups.clone().map(|(block, group)| &block.words_of(group)[offset..]);
        let has_state = || groups.clone().any(|(block, group)| block.states.get(aggregator, group).is_some());
        match packing {
            Packing::Count => Some((words.map(|words| words[0]).sum::<u64>() as i64, 0)),
            Packing::Sum { average: false } if !has_state() => {
                let Subtotal { unit: Unit::Decimal(scale), count: 1.., total } =
                    fold_words(&mut words, subtotal_in, Subtotal::plus)?
                else {
                    return None;
                };
                Some((total.try_into().ok()?, scale))
            }
            _ => None,
        }
    }

    #[inline(never)]
    fn merged_cell<'a>(
        &self,
        mut groups: impl Iterator<Item = (&'a Self, usize)>,
        aggregator: usize,
    ) -> Result<Cell<'static>, DecodeError> {
        let mut state = self.layout.aggregators[aggregator].start();
        groups.try_for_each(|(block, group)| block.merge_into(group, aggregator, &mut state))?;
        Ok(state.result())
    }

    /// Adds all that an aggregator has for a group to `state`.
    #[inline]
    pub(crate) fn merge_into(
        &self,
        group: usize,
        aggregator: usize,
        state: &mut AggregateState,
    ) -> Result<(), DecodeError> {
        let words = &self.words_of(group)[self.layout.places[aggregator].1..];
        match state {
            AggregateState::Count(count) => *count += words[0] as i64,
            AggregateState::Sum(sum) | AggregateState::Avg(sum) => {
                subtotal_in(words).into_iter().for_each(|subtotal| subtotal.add_to(sum))
            }
            AggregateState::Best { .. } => best_in(words).into_iter().for_each(|best| state.update(&best, 1)),
            _ => {}
        }
        self.states.get(aggregator, group).map_or(Ok(()), |rest| state.merge(rest))
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.words.capacity() * size_of::<u64>() + self.states.heap_bytes
    }
}

/// Combines the states in `words`, unless one cannot be read or combined. `try_fold` would not be inlined.
#[inline(always)]
fn fold_words<'a, T>(
    words: &mut impl Iterator<Item = &'a [u64]>,
    read: impl Fn(&[u64]) -> Option<T>,
    combine: impl Fn(T, T) -> Option<T>,
) -> Option<T> {
    let mut all = read(words.next()?)?;
    for words in words {
        all = combine(all, read(words)?)?;
    }
    Some(all)
}

#[inline(always)]
fn subtotal_in(words: &[u64]) -> Option<Subtotal> {
    Subtotal::read(words.first_chunk()?)
}

#[inline]
fn best_in(words: &[u64]) -> Option<Datum<'static>> {
    read_extreme(words.first_chunk()?)
}
