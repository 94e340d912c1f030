//! Which rows of a block a newer run has too.

use std::sync::{Arc, Mutex, PoisonError};

use hashbrown::HashMap;
use keyfold_index::{Direction, Result};

use crate::{BLOCK_ROWS, Block, ColumnCursor, ColumnRun};

/// Some rows of a block.
#[derive(Clone, Debug)]
pub struct RowSet([u64; BLOCK_ROWS / 64]);

impl Default for RowSet {
    fn default() -> Self {
        Self([0; _])
    }
}

impl RowSet {
    /// Adds `row`.
    #[inline]
    pub fn insert(&mut self, row: usize) {
        self.0[row / 64] |= 1 << (row % 64);
    }

    /// Takes its rows out of `rows`.
    pub fn remove_from(&self, rows: &mut Vec<usize>) {
        if self.0.iter().all(|&word| word == 0) {
            return;
        }
        let (slots, mut kept) = (&mut rows[..], 0);
        for at in 0..slots.len() {
            let row = slots[at];
            slots[kept] = row;
            kept += (!self.0[row % BLOCK_ROWS / 64] >> (row % 64) & 1) as usize;
        }
        rows.truncate(kept);
    }
}

/// What a run has been found to hide, by the older run's id and block. Runs never change, so it stays true. It takes
/// a bit for each row of the blocks that the run overlaps.
#[derive(Default)]
pub(crate) struct HiddenRows(Mutex<HashMap<(u64, usize), Arc<RowSet>>>);

impl ColumnRun {
    /// Adds to `hidden` the rows of `block`, a block of `older`, whose keys this run has too.
    pub fn find_hidden(&self, older: &Self, block: &Block<'_>, hidden: &mut RowSet) -> Result<()> {
        let (range, place) = (older.key_range(block.number), (older.id(), block.number));
        if self.blocks_in(&range).is_empty() {
            return Ok(());
        }
        let known = || self.hidden_rows().0.lock().unwrap_or_else(PoisonError::into_inner);
        let remembered = known().get(&place).cloned();
        let rows = if let Some(rows) = remembered {
            rows
        } else {
            let (keys, mut rows) = (block.keys()?, RowSet::default());
            let mut newer = ColumnCursor::new(self.clone(), &range, Direction::Forward);
            while newer.advance()? {
                keys.find(newer.key()).into_iter().for_each(|row| rows.insert(row));
            }
            Arc::clone(known().entry(place).or_insert(rows.into()))
        };
        hidden.0.iter_mut().zip(&rows.0).for_each(|(all, more)| *all |= more);
        Ok(())
    }
}
