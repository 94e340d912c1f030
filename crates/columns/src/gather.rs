//! Takes a column's integers for some rows of a block.

use crate::encoding::{Integers, Presence};

/// If fewer than one row in so many is wanted, each is read by itself.
const SPARSE: usize = 6;

/// An integer for each of some rows. It keeps its buffers from block to block.
#[derive(Debug, Default)]
pub(crate) struct Gathered {
    /// It is 0 for a null.
    pub(crate) integers: Vec<i64>,
    /// Empty if no row is null.
    pub(crate) nulls: Vec<bool>,
    spare: Vec<i64>,
}

impl Gathered {
    /// Reads `rows`, which rise.
    pub(crate) fn read(&mut self, integers: &Integers<'_>, presence: &Presence<'_>, rows: &[usize]) {
        self.nulls.clear();
        if rows.len() < presence.rows / SPARSE {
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
        keep(&mut self.integers, rows);
        keep(&mut self.nulls, rows);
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

    /// Keeps those of the `rows` that were read whose integers are not null, and pass.
    #[inline(always)]
    pub(crate) fn retain(&self, rows: &mut Vec<usize>, passes: impl Fn(i64) -> bool) {
        let (slots, mut kept) = (&mut rows[..self.integers.len()], 0);
        // No branch depends on the outcome, which is hard to predict.
        for (at, &integer) in self.integers.iter().enumerate() {
            slots[kept] = slots[at];
            kept += usize::from(passes(integer) & (self.nulls.get(at) != Some(&true)));
        }
        rows.truncate(kept);
    }
}

fn keep<T: Copy>(items: &mut Vec<T>, rows: &[usize]) {
    if rows.len() < items.len() {
        rows.iter().enumerate().for_each(|(to, &from)| items[to] = items[from]);
        items.truncate(rows.len());
    }
}
