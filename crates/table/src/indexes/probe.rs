//! How one index would serve one scan: which of its entries to read, and in what order they come.
//!
//! The filter narrows the index's fields from the first on, for as long as each can hold only some single values. On
//! `(customer, placed)`, `customer = 7 and placed > 100` reads two ranges: `7, 100..` and `"7", 100..`.

use keyfold_index::KeyRange;
use keyfold_rows::{Filter, ValueRanges};
use smallvec::SmallVec;

use super::entries::Strand;

/// Each further field multiplies the ranges. It is not narrowed if they would then take more than this many bytes.
const MOST_RANGE_BYTES: usize = 256 << 10;
/// The most strands that are merged as they are read. More are sorted.
const MOST_STRANDS: usize = 64;

pub(super) struct Probe {
    /// Which of the snapshot's indexes.
    pub(super) index: usize,
    /// Rising.
    pub(super) ranges: Vec<KeyRange>,
    pub(super) strands: SmallVec<[Strand; 2]>,
    /// How many fields the ranges narrow.
    pub(super) narrowed: usize,
    /// Whether every row in the ranges passes the filter.
    pub(super) is_exact: bool,
    /// `None` if the entries come in the order that was asked for. Otherwise they are in order by only so many of
    /// their values, and those that tie there must be sorted by key.
    pub(super) ties_after: Option<usize>,
}

impl Probe {
    /// `None` if an index on `fields` cannot give that order, or if it is key order and the index narrows nothing.
    pub(super) fn new(index: usize, fields: &[String], filter: &Filter, order_by: &[String]) -> Option<Self> {
        let levels = narrow(fields, filter);
        let is_pinnable = |count: usize| {
            let is_points = |level: &ValueRanges| level.iter().all(|range| range.is_point);
            levels.get(..count).is_some_and(|levels| {
                levels.iter().all(is_points)
                    && levels.iter().map(ValueRanges::len).product::<usize>() <= MOST_STRANDS
            })
        };
        let (pinned, ties_after) = match order_by {
            [] if levels.is_empty() => return None,
            [] if is_pinnable(fields.len()) => (fields.len(), None),
            [] => (0, Some(0)),
            _ => {
                let pinned = fields.windows(order_by.len()).position(|window| window == order_by)?;
                let is_whole = pinned + order_by.len() == fields.len();
                is_pinnable(pinned).then_some((pinned, (!is_whole).then_some(order_by.len())))?
            }
        };
        let (narrowed, is_exact) = (levels.len(), filter.expr().is_ranges_of(&fields[..levels.len()]));
        let mut probe =
            Self { index, ranges: Vec::new(), strands: SmallVec::new(), narrowed, is_exact, ties_after };
        probe.add_strands(&levels, pinned, &mut Vec::with_capacity(64));
        Some(probe)
    }

    /// Adds a strand for each choice of values in the first `pinned` of `levels`.
    fn add_strands(&mut self, levels: &[ValueRanges], pinned: usize, prefix: &mut Vec<u8>) {
        if pinned == 0 {
            let first = self.ranges.len();
            self.add_ranges(levels, prefix);
            return self.strands.push(Strand { pinned: prefix.len(), ranges: first..self.ranges.len() });
        }
        for point in &levels[0] {
            with_suffix(prefix, &point.start, |prefix| self.add_strands(&levels[1..], pinned - 1, prefix));
        }
    }

    fn add_ranges(&mut self, levels: &[ValueRanges], prefix: &mut Vec<u8>) {
        let Some((level, later)) = levels.split_first() else {
            return self.ranges.push(KeyRange::prefix(prefix));
        };
        for range in level {
            if range.is_point {
                with_suffix(prefix, &range.start, |prefix| self.add_ranges(later, prefix));
            } else {
                let [start, end] = [&range.start, &range.end].map(|bound| [prefix, &bound[..]].concat());
                self.ranges.push(KeyRange::new(start, Some(&end)));
            }
        }
    }

    /// Keeps only the entries whose positions are within `bounds`.
    pub(super) fn bound(&mut self, bounds: &KeyRange) {
        if *bounds == KeyRange::all() {
            return;
        }
        for strand in &self.strands {
            for range in &mut self.ranges[strand.ranges.clone()] {
                let within = |bound: &[u8]| [&range.start()[..strand.pinned], bound].concat();
                *range = range
                    .intersect(&KeyRange::new(within(bounds.start()), bounds.end().map(within).as_deref()));
            }
        }
    }
}

fn with_suffix(prefix: &mut Vec<u8>, suffix: &[u8], visit: impl FnOnce(&mut Vec<u8>)) {
    prefix.extend_from_slice(suffix);
    visit(prefix);
    prefix.truncate(prefix.len() - suffix.len());
}

/// The ranges of each leading field that `filter` narrows. All but the last are single values.
fn narrow(fields: &[String], filter: &Filter) -> SmallVec<[ValueRanges; 2]> {
    let (mut levels, mut count, mut len) = (SmallVec::new(), 1, size_of::<KeyRange>());
    for ranges in fields.iter().map_while(|field| filter.expr().value_ranges(field)) {
        count *= ranges.len().max(1);
        len += ranges.iter().map(|range| range.start.len() + range.end.len()).max().unwrap_or(0);
        if count.saturating_mul(len) > MOST_RANGE_BYTES && !levels.is_empty() {
            break;
        }
        let is_points = ranges.iter().all(|range| range.is_point);
        levels.push(ranges);
        if !is_points {
            break;
        }
    }
    levels
}
