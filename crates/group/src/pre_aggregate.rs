//! Pre-aggregation: counts, sums and extremes of groups that recur, all added in one pass with no check on any row.
//!
//! ```text
//! for each group   [first word] and for each aggregator  [nulls, if it has met any] [low] [high, for floats]
//! first word       [rider: 25 bits] [rider: 25 bits] [rows: 13 bits]
//! ```
//!
//! A rider is a sum of small integers, which then needs no word of its own. Every other addend is below 2^46,
//! and a group is moved to its block after 2^12 rows, so nothing overflows.

use std::mem;

use crate::block::{Block, Packing};
use crate::column::BATCH_ROWS;
use crate::column::Data;
use crate::cpu::{prefetch_ends, relocate, vectorized};
use crate::kernels::Target;
use crate::limbs::Splitter;
use crate::packed::{FLOAT_RANK, LOW_BITS, Subtotal, Unit, rank_of};
use crate::{Aggregator, Column};

const ROW_BITS: u32 = 13;
const MAX_ROWS: i64 = 1 << (ROW_BITS - 1);
const RIDERS: u32 = 2;
const RIDER_BITS: u32 = 25;
/// The bits of a rider's addends, less the sign.
const SMALL_BITS: u32 = RIDER_BITS - ROW_BITS - 1;
/// So many totals are likely to stay in the nearer caches.
const NEAR_TOTALS: usize = 1 << 15;

/// What each row of a batch brings to one word of its group.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Lane {
    rows: [i64; BATCH_ROWS],
    /// Whether the word keeps the highest, as unsigned numbers, rather than the sum.
    keeps_highest: bool,
}

impl Lane {
    const EMPTY: Self = Self { rows: [0; BATCH_ROWS], keeps_highest: false };
}

/// The lanes of one aggregator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Shape {
    counts_nulls: bool,
    /// `None` if it only counts.
    unit: Option<Unit>,
    rides: bool,
}

/// What has been added to the groups of one block, and not yet to the block itself.
#[derive(Default)]
pub(crate) struct PreAggregate {
    /// For each aggregator, as `totals` has them.
    shapes: Vec<Shape>,
    width: usize,
    totals: Vec<i64>,
    /// The rows that have come since the shapes changed.
    rows: usize,
    /// The batch at hand, and its shapes.
    lanes: Vec<Lane>,
    new_shapes: Vec<Shape>,
}

impl PreAggregate {
    /// Whether it adds up aggregators of this kind.
    pub(crate) fn serves(packing: Packing) -> bool {
        packing != Packing::None
    }

    /// Adds a batch for all the aggregators that it serves, or else for none, and says which.
    pub(crate) fn add<'a>(
        &mut self,
        block: &mut Block,
        groups: &[u32],
        input: impl Fn(&Aggregator) -> Option<Column<'a>>,
        splitters: &mut [Splitter],
    ) -> bool {
        self.rows += groups.len();
        if self.totals.len() > NEAR_TOTALS {
            let totals = groups
                .iter()
                .filter_map(|&group| self.totals.get(group as usize * self.width..)?.get(..self.width));
            totals.for_each(prefetch_ends);
        }
        let Some(width) = self.fill_lanes(block, input, splitters) else { return false };
        if self.new_shapes != self.shapes {
            // A change visits every group, so the rows since the last must pay for it.
            if self.rows < block.len() && !self.totals.is_empty() {
                return false;
            }
            self.empty_into(block);
            mem::swap(&mut self.shapes, &mut self.new_shapes);
            (self.width, self.rows) = (width, 0);
        }
        if self.totals.capacity() < block.len() * width {
            relocate(&mut self.totals, (block.len() + block.spare()) * width);
        }
        self.totals.resize(block.len() * width, 0);
        let lanes = &self.lanes[..width];
        let add =
            if lanes.iter().any(|lane| lane.keeps_highest) { add_lanes::<true> } else { add_lanes::<false> };
        if add(&mut self.totals, groups, lanes) & MAX_ROWS != 0 {
            for &group in groups {
                if self.totals[group as usize * width] & MAX_ROWS != 0 {
                    self.move_group(group, block);
                }
            }
        }
        true
    }

    /// How many lanes the batch has, if its numbers suit them.
    fn fill_lanes<'a>(
        &mut self,
        block: &Block,
        input: impl Fn(&Aggregator) -> Option<Column<'a>>,
        splitters: &mut [Splitter],
    ) -> Option<usize> {
        let layout = &block.layout;
        layout.places.iter().find(|(packing, _)| Self::serves(*packing))?;
        self.new_shapes.clear();
        self.lanes.resize_with(1 + 3 * layout.places.len(), || Lane::EMPTY);
        let (first, lanes) = self.lanes.split_first_mut()?;
        fill(first, &[(); BATCH_ROWS], |()| 1);
        let (mut used, mut riders) = (0, 0);
        for (index, (aggregator, &(packing, _))) in layout.aggregators.iter().zip(&layout.places).enumerate()
        {
            let (old, shape) = (self.shapes.get(index), self.new_shapes.push_mut(Shape::default()));
            let Some(column) = input(aggregator).filter(|_| Self::serves(packing)) else { continue };
            let nulls = column.nulls.unwrap_or_default();
            if column.nulls.is_some() || old.is_some_and(|old| old.counts_nulls) {
                lanes[used] = Lane::EMPTY;
                lanes[used].rows.iter_mut().zip(nulls).for_each(|(lane, &null)| *lane = null.into());
                (shape.counts_nulls, used) = (true, used + 1);
            }
            let [low, high] = lanes[used..].first_chunk_mut()?;
            let (mut limbs, mut bits) = (1, u64::BITS);
            match (packing, column.data) {
                (_, Data::Values(_)) => return None,
                (Packing::Count, _) => limbs = 0,
                (Packing::Extreme { highest }, Data::Decimals { units, scale }) => {
                    fill(low, units, |units| units ^ orientation(highest));
                    shape.unit = Some(Unit::Decimal(scale));
                }
                (Packing::Extreme { highest }, Data::Floats(floats)) => {
                    fill(low, floats, |float| rank_of(float) ^ orientation(highest));
                    shape.unit = Some(FLOAT_RANK);
                }
                (_, Data::Decimals { units, scale }) => {
                    bits = Some(fill(low, units, |units| units)).filter(|&bits| bits <= LOW_BITS)?;
                    shape.unit = Some(Unit::Decimal(scale));
                }
                (_, Data::Floats(floats)) => {
                    shape.unit = Some(splitters[index].split(floats, &mut low.rows, &mut high.rows)?);
                    limbs = 2;
                }
                _ => return None,
            }
            for lane in &mut lanes[used..used + limbs] {
                lane.rows.iter_mut().zip(nulls).for_each(|(lane, &null)| *lane &= i64::from(null) - 1);
                lane.keeps_highest = matches!(packing, Packing::Extreme { .. });
            }
            // One that has had a word of its own keeps it, so that the shapes settle.
            shape.rides = bits <= SMALL_BITS && riders < RIDERS && old.is_none_or(|old| old.rides);
            if shape.rides {
                add_shifted(first, &lanes[used], ROW_BITS + riders * RIDER_BITS);
                riders += 1;
            } else {
                used += limbs;
            }
        }
        Some(1 + used)
    }

    /// Moves everything to `block`.
    pub(crate) fn empty_into(&mut self, block: &mut Block) {
        let groups = self.totals.len().checked_div(self.width).unwrap_or(0);
        (0..groups as u32).for_each(|group| self.move_group(group, block));
        self.totals = Vec::new();
    }

    fn move_group(&mut self, group: u32, block: &mut Block) {
        let mut totals = self.totals[group as usize * self.width..].iter_mut();
        let mut take = |is_there: bool| if is_there { totals.next().map_or(0, mem::take) } else { 0 };
        let first = take(true);
        let (rows, mut riders) = (first & ((1 << ROW_BITS) - 1), first >> ROW_BITS);
        for (aggregator, shape) in self.shapes.iter().enumerate() {
            let count = (rows - take(shape.counts_nulls)) as u64;
            let mut low = take(shape.unit.is_some() && !shape.rides);
            if shape.rides {
                low = riders << (i64::BITS - RIDER_BITS) >> (i64::BITS - RIDER_BITS);
                riders = (riders - low) >> RIDER_BITS;
            }
            let packing = block.layout.places[aggregator].0;
            let high = take(matches!((packing, shape.unit), (Packing::Sum { .. }, Some(Unit::Binary(_)))));
            let mut target = Target::new(block, aggregator);
            match (packing, shape.unit.filter(|_| count > 0)) {
                (_, None) => target.add_count(group, count),
                (Packing::Extreme { highest }, Some(unit)) => {
                    target.offer(group, unit, low ^ orientation(highest), highest);
                }
                (_, Some(unit)) => {
                    let total = i128::from(low) + (i128::from(high) << LOW_BITS);
                    target.add_subtotal(group, Subtotal { unit, count, total });
                }
            }
        }
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.totals.capacity() * size_of::<i64>()
    }
}

/// Flipping these bits makes the best number the highest unsigned one, so that 0 beats nothing.
#[inline(always)]
fn orientation(highest: bool) -> i64 {
    if highest { i64::MIN } else { i64::MAX }
}

/// Fills `lane` from `items`, and says how many bits its numbers need beside the sign.
#[inline(always)]
fn fill<T: Copy>(lane: &mut Lane, items: &[T], number_of: impl Fn(T) -> i64) -> u32 {
    vectorized(
        #[inline(always)]
        move || {
            let mut all = 0;
            for (&item, number) in items.iter().zip(&mut lane.rows) {
                *number = number_of(item);
                all |= *number ^ *number >> 63;
            }
            i64::BITS - all.leading_zeros()
        },
    )
}

fn add_shifted(to: &mut Lane, from: &Lane, shift: u32) {
    vectorized(
        #[inline(always)]
        // What lies past the end of a short batch may be of any size.
        move || {
            to.rows.iter_mut().zip(&from.rows).for_each(|(to, from)| *to = to.wrapping_add(from << shift))
        },
    );
}

/// Adds each row to its group's totals. Returns all the bits that the groups' first words have had.
fn add_lanes<const HAS_EXTREMES: bool>(totals: &mut [i64], groups: &[u32], lanes: &[Lane]) -> i64 {
    let add = match lanes.len() {
        1 => add_rows::<1, HAS_EXTREMES>,
        2 => add_rows::<2, HAS_EXTREMES>,
        3 => add_rows::<3, HAS_EXTREMES>,
        4 => add_rows::<4, HAS_EXTREMES>,
        5 => add_rows::<5, HAS_EXTREMES>,
        _ => add_rows::<0, HAS_EXTREMES>,
    };
    add(totals, &groups[..groups.len().min(BATCH_ROWS)], lanes)
}

/// A `WIDTH` of 0 stands for any.
fn add_rows<const WIDTH: usize, const HAS_EXTREMES: bool>(
    totals: &mut [i64],
    groups: &[u32],
    lanes: &[Lane],
) -> i64 {
    let lanes = if WIDTH == 0 { lanes } else { &lanes[..WIDTH] };
    let mut first_words = 0;
    for (row, &group) in (0..BATCH_ROWS).zip(groups) {
        let start = group as usize * lanes.len();
        let totals = &mut totals[start..start + lanes.len()];
        for (word, (total, lane)) in totals.iter_mut().zip(lanes).enumerate() {
            *total = if HAS_EXTREMES && word > 0 && lane.keeps_highest {
                (*total as u64).max(lane.rows[row] as u64) as i64
            } else {
                *total + lane.rows[row]
            };
        }
        first_words |= totals[0];
    }
    first_words
}
