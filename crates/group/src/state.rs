//! The accumulators, which batch and live grouping share.

use keyfold_wire::{DecodeError, Reader, varint};

use crate::datum::{heap_bytes, put_cell, read_cell};
use crate::distinct::Distinct;
use crate::extreme::Extreme;
use crate::sum::Sum;
use crate::{Accumulator, Cell, Datum};

/// The state of one aggregator for one group.
pub(crate) enum AggregateState {
    Count(i64),
    Sum(Sum),
    Avg(Sum),
    /// Only the best value so far, or null. It cannot retract.
    Best {
        highest: bool,
        best: Datum<'static>,
    },
    /// Every value, so that the next best is known.
    Ranked(Extreme),
    Distinct(Distinct),
    Custom(Box<dyn Accumulator>),
}

impl AggregateState {
    /// The same empty state, in a form that can retract.
    pub(crate) fn retractable(self) -> Self {
        match self {
            Self::Best { highest, .. } => Self::Ranked(Extreme::new(highest)),
            state => state,
        }
    }

    /// Adds `datum` if `weight` is 1, and takes it away if it is -1.
    #[inline]
    pub(crate) fn update(&mut self, datum: &Datum<'_>, weight: i64) {
        match self {
            Self::Count(count) => *count += weight,
            Self::Sum(sum) | Self::Avg(sum) => sum.update(datum, weight),
            Self::Best { highest, best } => {
                if best.is_null() || beats(datum, best, *highest) {
                    *best = datum.clone().into_owned();
                }
            }
            Self::Ranked(extreme) => extreme.update(datum, weight),
            Self::Distinct(distinct) => datum.with_value(|value| distinct.update(value, weight)),
            Self::Custom(accumulator) if weight > 0 => accumulator.add(datum),
            Self::Custom(accumulator) => accumulator.retract(datum),
        }
    }

    #[inline]
    pub(crate) fn result(&self) -> Cell<'static> {
        match self {
            Self::Count(count) => Ok((*count).into()),
            Self::Sum(sum) => sum.sum(),
            Self::Avg(sum) => sum.average(),
            Self::Best { best, .. } => Ok(best.clone()),
            Self::Ranked(extreme) => Ok(extreme.best()),
            Self::Distinct(distinct) => Ok((distinct.len() as i64).into()),
            Self::Custom(accumulator) => accumulator.result(),
        }
    }

    /// Takes in another state of the same aggregator.
    pub(crate) fn merge(&mut self, other: &Self) -> Result<(), DecodeError> {
        match (self, other) {
            (Self::Distinct(ours), Self::Distinct(theirs)) => {
                theirs.values().for_each(|value| ours.update(value, 1));
                Ok(())
            }
            (ours @ Self::Best { .. }, Self::Best { best, .. }) => {
                Some(best).filter(|best| !best.is_null()).into_iter().for_each(|best| ours.update(best, 1));
                Ok(())
            }
            (ours, theirs) => {
                let mut encoded = Vec::new();
                theirs.encode(&mut encoded);
                ours.merge_encoded(&mut Reader::new(&encoded))
            }
        }
    }

    /// Appends the state, but for a set of distinct values, which a spill writes one by one.
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Count(count) => varint::put_signed(out, *count),
            Self::Sum(sum) | Self::Avg(sum) => sum.encode(out),
            Self::Best { .. } | Self::Ranked(_) => put_cell(out, &self.result()),
            Self::Distinct(_) => {}
            Self::Custom(accumulator) => accumulator.encode(out),
        }
    }

    pub(crate) fn merge_encoded(&mut self, reader: &mut Reader<'_>) -> Result<(), DecodeError> {
        match self {
            Self::Count(count) => *count += reader.signed_varint()?,
            Self::Sum(sum) | Self::Avg(sum) => sum.merge(&Sum::decode(reader)?),
            Self::Best { .. } | Self::Ranked(_) => match read_cell(reader)? {
                Ok(best) if !best.is_null() => self.update(&best, 1),
                _ => {}
            },
            Self::Distinct(_) => {}
            Self::Custom(accumulator) => accumulator.merge(reader)?,
        }
        Ok(())
    }

    /// What it holds on the heap.
    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        match self {
            Self::Sum(sum) | Self::Avg(sum) => sum.heap_bytes(),
            Self::Best { best: Datum::Value(best), .. } => heap_bytes(best),
            Self::Distinct(distinct) => distinct.heap_bytes(),
            Self::Custom(accumulator) => size_of_val(&**accumulator) + accumulator.heap_bytes(),
            Self::Ranked(extreme) => extreme.heap_bytes(),
            Self::Count(_) | Self::Best { .. } => 0,
        }
    }

    /// The most that an update by `datum` allocates at once, where that grows with the values held.
    #[inline]
    pub(crate) fn growth(&self, datum: &Datum<'_>) -> usize {
        match self {
            Self::Ranked(extreme) => extreme.growth(datum),
            Self::Distinct(distinct) => distinct.growth(),
            _ => 0,
        }
    }
}

#[inline]
pub(crate) fn beats<T: Ord>(challenger: &T, best: &T, highest: bool) -> bool {
    if highest { challenger > best } else { challenger < best }
}
