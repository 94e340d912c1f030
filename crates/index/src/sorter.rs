//! Sorting more than fits in memory.

use std::path::PathBuf;

use crate::pairs::{Pairs, PairsWalk, READ_AHEAD};
use crate::{Cursor, Result, Spills};

/// Sorts pairs by key within a memory budget. Pairs with equal keys stay in the order they came.
///
/// What does not fit goes to [`Spills`].
pub struct Sorter {
    budget: usize,
    pairs: Pairs,
    spills: Spills,
}

impl Sorter {
    /// A sorter that holds about `budget` bytes, and spills the rest into `directory`.
    pub fn new(budget: usize, directory: impl Into<PathBuf>) -> Self {
        Self { budget, pairs: Pairs::default(), spills: Spills::new(directory) }
    }

    /// Adds a pair. If that fails, the sorter still has all the earlier ones.
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        if !self.pairs.reserve(key.len() + value.len(), self.budget) && !self.pairs.places.is_empty() {
            self.spill()?;
        }
        self.pairs.push(key, &[value])
    }

    /// Lets it hold about `budget` bytes from now on.
    pub fn set_budget(&mut self, budget: usize) {
        self.budget = budget;
    }

    /// The memory that it holds, which [`finish`](Self::finish) hands to its cursor.
    pub fn heap_bytes(&self) -> usize {
        self.pairs.heap_bytes()
    }

    /// All the pairs, in order.
    pub fn finish(mut self) -> Result<Cursor> {
        self.pairs.sort();
        let held = PairsWalk::new(self.pairs);
        Ok(Cursor::merge_all_with(self.spills.into_runs(), Some(held)))
    }

    fn spill(&mut self) -> Result<()> {
        self.pairs.sort();
        let mut builder = self.spills.builder()?;
        for (at, place) in self.pairs.places.iter().enumerate() {
            self.pairs.prefetch(at + READ_AHEAD);
            builder.push(place.key(&self.pairs.bytes), Some(place.value(&self.pairs.bytes)))?;
        }
        self.spills.push(builder)?;
        self.pairs.clear();
        Ok(())
    }
}
