//! Takes a column's integers for some rows of a block.

use std::cmp::Ordering;

use crate::encoding::{Integers, Presence, outside};
use crate::{BLOCK_ROWS, RowSet};

/// If fewer than one row in so many is wanted, each is read by itself.
const SPARSE: usize = 12;
/// What the verdicts of [`Gathered::passing`] are on.
pub(crate) const ORDERS: [Ordering; 3] = [Ordering::Less, Ordering::Equal, Ordering::Greater];

/// An integer for each of some rows. It keeps its buffers from block to block.
#[derive(Debug, Default)]
pub(crate) struct Gathered {
    /// It is 0 for a null.
    pub(crate) integers: Vec<i64>,
    /// Empty if no row is null.
    pub(crate) nulls: Vec<bool>,
    spare: Vec<i64>,
    spare_nulls: Vec<bool>,
}

impl Gathered {
    /// Reads `rows`, which rise, or else every row.
    pub(crate) fn read(&mut self, integers: &Integers<'_>, presence: &Presence<'_>, rows: Option<&[usize]>) {
        self.nulls.clear();
        if let Some(rows) = rows.filter(|rows| rows.len() < presence.rows / SPARSE) {
            self.integers.clear();
            self.integers
                .extend(rows.iter().map(|&row| presence.place(row).map_or(0, |at| integers.get(at))));
            if !presence.is_full() {
                self.nulls.extend(rows.iter().map(|&row| !presence.has(row)));
            }
            return;
        }
        if presence.is_full() {
            integers.unpack(&mut self.integers);
        } else {
            integers.unpack(&mut self.spare);
            presence.spread(&self.spare, &mut self.integers, &mut self.nulls);
        }
        if let Some(rows) = rows {
            keep(&mut self.integers, rows, &mut self.spare);
            keep(&mut self.nulls, rows, &mut self.spare_nulls);
        }
    }

    /// Makes them all null.
    pub(crate) fn fill_with_nulls(&mut self, rows: usize) {
        self.integers.clear();
        self.integers.resize(rows, 0);
        self.nulls.clear();
        self.nulls.resize(rows, true);
    }

    pub(crate) fn nulls(&self) -> Option<&[bool]> {
        (!self.nulls.is_empty()).then_some(&self.nulls)
    }

    /// The rows that pass, once every row has been read. `passes` has the verdicts on integers below `first`, from there
    /// to `last`, and above that.
    pub(crate) fn passing(&self, first: i64, last: i64, passes: [bool; 3]) -> RowSet {
        let [if_below, if_within, if_above] = passes.map(|passes| if passes { u64::MAX } else { 0 });
        let mut rows = RowSet::default();
        for (word, integers) in rows.0.iter_mut().zip(self.integers.chunks(64)) {
            let [below, above] = outside(integers, first, last);
            *word = below & if_below | !(below | above) & if_within | above & if_above;
        }
        rows
    }
}

/// Keeps the items at `rows`, by way of `spare`. That is quicker than moving them in place.
fn keep<T: Copy + Default>(items: &mut Vec<T>, rows: &[usize], spare: &mut Vec<T>) {
    if rows.len() < items.len() {
        // With a known length, no row needs a check of bounds.
        items.resize(BLOCK_ROWS, T::default());
        let all: &[T; BLOCK_ROWS] = items.first_chunk().expect("it was just resized");
        spare.clear();
        spare.extend(rows.iter().map(|&row| all[row % BLOCK_ROWS]));
        std::mem::swap(items, spare);
    }
}
