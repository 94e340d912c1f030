//! Adding values to the groups of a block, a column at a time.

use crate::block::{Block, Layout, OverflowStates, Packing};
use crate::column::{Data, span_of};
use crate::cpu::prefetch;
use crate::limbs::Splitter;
use crate::packed::{
    EXTREME_WORDS, FLOAT_RANK, LOW_BITS, SUM_WORDS, Subtotal, Unit, extreme_of, has_stamp, rank_of,
    read_extreme,
};
use crate::state::{AggregateState, beats};
use crate::{Column, Datum};

/// Room to work in, which is kept from batch to batch.
#[derive(Default)]
pub(crate) struct Scratch {
    groups: Vec<u32>,
    integers: Vec<i64>,
    floats: Vec<f64>,
    high: Vec<i64>,
}

/// One aggregator's states in a block.
pub(crate) struct Target<'a> {
    layout: &'a Layout,
    aggregator: usize,
    packing: Packing,
    stride: usize,
    /// From the first group's state onwards.
    words: &'a mut [u64],
    states: &'a mut OverflowStates,
}

impl<'a> Target<'a> {
    #[inline]
    pub(crate) fn new(block: &'a mut Block, aggregator: usize) -> Self {
        let Block { layout, words, states, .. } = block;
        let (packing, offset) = layout.places[aggregator];
        Self { layout, aggregator, packing, stride: layout.stride, words: &mut words[offset..], states }
    }

    /// Adds one to the count of each of `groups`.
    #[inline]
    pub(crate) fn count_rows(&mut self, groups: &[u32]) {
        let (words, stride) = (&mut *self.words, self.stride);
        groups.iter().for_each(|&group| words[group as usize * stride] += 1);
    }

    /// Adds to a group's count, if this is a count.
    #[inline]
    pub(crate) fn add_count(&mut self, group: u32, count: u64) {
        if self.packing == Packing::Count {
            self.words[group as usize * self.stride] += count;
        }
    }

    /// Adds a value that is not null.
    #[inline]
    pub(crate) fn add(&mut self, group: u32, datum: &Datum<'_>) {
        match self.packing {
            Packing::Count => self.add_count(group, 1),
            Packing::Sum { .. } if let Some(subtotal) = Subtotal::of(datum) => {
                self.add_subtotal(group, subtotal)
            }
            Packing::Extreme { highest } if let Some((unit, value)) = extreme_of(datum) => {
                self.offer(group, unit, value, highest);
            }
            _ => self.update_state(group, |state| state.update(datum, 1)),
        }
    }

    /// Adds each row of `column` to its group.
    pub(crate) fn add_column(
        &mut self,
        groups: &[u32],
        column: &Column<'_>,
        scratch: &mut Scratch,
        splitter: &mut Splitter,
    ) {
        let Scratch { groups: kept_groups, integers, floats: kept_floats, high } = scratch;
        match (self.packing, column.data) {
            (Packing::Count, _) => {
                let (words, stride) = (&mut *self.words, self.stride);
                for (row, &group) in groups.iter().enumerate() {
                    words[group as usize * stride] += u64::from(!column.is_null(row));
                }
            }
            (Packing::Sum { .. } | Packing::Extreme { .. }, Data::Decimals { units, scale }) => {
                let groups = without_nulls(groups, column.nulls, kept_groups);
                let units = without_nulls(units, column.nulls, integers);
                match self.packing {
                    Packing::Extreme { highest } => {
                        self.offer_all(groups, Unit::Decimal(scale), units, highest)
                    }
                    _ => self.sum_decimals(groups, Unit::Decimal(scale), units),
                }
            }
            (Packing::Sum { .. } | Packing::Extreme { .. }, Data::Floats(floats)) => {
                let groups = without_nulls(groups, column.nulls, kept_groups);
                let floats = without_nulls(floats, column.nulls, kept_floats);
                integers.resize(floats.len(), 0);
                high.resize(floats.len(), 0);
                if let Packing::Extreme { highest } = self.packing {
                    integers.iter_mut().zip(floats).for_each(|(rank, &float)| *rank = rank_of(float));
                    self.offer_all(groups, FLOAT_RANK, integers, highest);
                } else if let Some(unit) = splitter.split(floats, integers, high) {
                    self.sum_limbs(groups, unit, integers, high);
                } else {
                    groups.iter().zip(floats).for_each(|(&group, &float)| self.add(group, &float.into()));
                }
            }
            (Packing::Extreme { highest }, Data::Texts { bytes, spans }) => {
                self.offer_texts(groups, column, highest, |row| span_of(bytes, spans[row]));
            }
            (Packing::Extreme { highest }, Data::CodedTexts { bytes, spans, codes }) => {
                self.offer_texts(groups, column, highest, |row| {
                    span_of(bytes, spans[usize::from(codes[row])])
                });
            }
            _ => {
                self.states.prefetch(self.aggregator, groups);
                for (row, &group) in groups.iter().enumerate().filter(|&(row, _)| !column.is_null(row)) {
                    self.add(group, &column.datum(row));
                }
            }
        }
    }

    /// Most texts beat nothing, and those are turned away before a value is made of them.
    fn offer_texts<'t>(
        &mut self,
        groups: &[u32],
        column: &Column<'_>,
        highest: bool,
        text: impl Fn(usize) -> &'t [u8],
    ) {
        self.states.prefetch(self.aggregator, groups);
        groups.iter().for_each(|&group| prefetch(self.best_text(group).and_then(<[u8]>::first)));
        for (row, &group) in groups.iter().enumerate().filter(|&(row, _)| !column.is_null(row)) {
            if self.best_text(group).is_none_or(|best| beats(&text(row), &best, highest)) {
                self.update_state(group, |state| state.update(&column.datum(row), 1));
            }
        }
    }

    #[inline(always)]
    fn best_text(&self, group: u32) -> Option<&[u8]> {
        match self.states.get(self.aggregator, group as usize)? {
            AggregateState::Best { best: Datum::Value(best), .. } => best.as_str().map(str::as_bytes),
            _ => None,
        }
    }

    #[inline(never)]
    fn sum_decimals(&mut self, groups: &[u32], unit: Unit, values: &[i64]) {
        let (stamp, stride) = (unit.stamp(), self.stride);
        let mut rows = groups.iter().zip(values);
        // The inner loop calls nothing, so all that it needs stays in registers.
        loop {
            let words = &mut *self.words;
            let Some((&group, &value)) = rows.find(|&(&group, &value)| {
                let [head, low] = words_at(words, group, stride);
                let (sum, overflowed) = (*low as i64).overflowing_add(value);
                let Some(counted) = counted(*head, stamp).filter(|_| !overflowed) else { return true };
                (*head, *low) = (counted, sum as u64);
                false
            }) else {
                return;
            };
            self.add_subtotal(group, Subtotal { unit, count: 1, total: value.into() });
        }
    }

    #[inline(never)]
    fn sum_limbs(&mut self, groups: &[u32], unit: Unit, low: &[i64], high: &[i64]) {
        let (stamp, stride) = (unit.stamp(), self.stride);
        let mut rows = groups.iter().zip(low.iter().zip(high));
        loop {
            let words = &mut *self.words;
            let Some((&group, (&low, &high))) = rows.find(|&(&group, (&low, &high))| {
                let state: &mut [u64; SUM_WORDS] = words_at(words, group, stride);
                let Some(low) = (state[1] as i64).checked_add(low) else { return true };
                let Some(high) = (state[2] as i64).checked_add(high) else { return true };
                let Some(counted) = counted(state[0], stamp) else { return true };
                *state = [counted, low as u64, high as u64];
                false
            }) else {
                return;
            };
            let total = i128::from(low) + (i128::from(high) << LOW_BITS);
            self.add_subtotal(group, Subtotal { unit, count: 1, total });
        }
    }

    #[inline(never)]
    pub(crate) fn add_subtotal(&mut self, group: u32, subtotal: Subtotal) {
        if let Some(displaced) = subtotal.add_to_words(words_at(self.words, group, self.stride)) {
            self.update_state(group, |state| {
                if let AggregateState::Sum(sum) | AggregateState::Avg(sum) = state {
                    displaced.add_to(sum);
                }
            });
        }
    }

    #[inline(never)]
    fn offer_all(&mut self, groups: &[u32], unit: Unit, values: &[i64], highest: bool) {
        // Inverting every bit reverses the order, so one loop serves both extremes.
        let (stamp, stride, flip) = (unit.stamp(), self.stride, if highest { 0 } else { -1 });
        let mut rows = groups.iter().zip(values);
        loop {
            let words = &mut *self.words;
            let Some((&group, &value)) = rows.find(|&(&group, &value)| {
                let [head, best] = words_at(words, group, stride);
                if *head == stamp {
                    *best = ((*best as i64 ^ flip).max(value ^ flip) ^ flip) as u64;
                }
                *head != stamp
            }) else {
                return;
            };
            self.offer(group, unit, value, highest);
        }
    }

    #[inline(never)]
    pub(crate) fn offer(&mut self, group: u32, unit: Unit, value: i64, highest: bool) {
        let held: &mut [u64; EXTREME_WORDS] = words_at(self.words, group, self.stride);
        let offered = [unit.stamp(), value as u64];
        if held[0] == 0 || beats(&read_extreme(&offered), &read_extreme(held), highest) {
            *held = offered;
        }
    }

    #[inline]
    fn update_state(&mut self, group: u32, change: impl FnOnce(&mut AggregateState)) {
        self.states.update(self.layout, self.aggregator, group as usize, change);
    }
}

/// A sum's first word after one more number in the unit of `stamp`, unless it has another unit.
#[inline(always)]
fn counted(head: u64, stamp: u64) -> Option<u64> {
    if has_stamp(head, stamp) {
        return Some(head + 1);
    }
    std::hint::cold_path();
    (head == 0).then_some(stamp + 1)
}

#[inline(always)]
fn words_at<const N: usize>(words: &mut [u64], group: u32, stride: usize) -> &mut [u64; N] {
    // Telling the compiler that this cannot overflow saves a check.
    let start = group as usize * stride as u32 as usize;
    (&mut words[start..start + N]).try_into().expect("the slice has N words")
}

/// `items`, or a copy in `kept` of those that are not null.
#[inline]
fn without_nulls<'a, T: Copy + Default>(
    items: &'a [T],
    nulls: Option<&[bool]>,
    kept: &'a mut Vec<T>,
) -> &'a [T] {
    let Some(nulls) = nulls else { return items };
    kept.resize(items.len(), T::default());
    let mut len = 0;
    for (&item, &null) in items.iter().zip(nulls) {
        kept[len] = item;
        len += usize::from(!null);
    }
    &kept[..len]
}
