//! Which rows of a block a newer run has too.

use std::sync::{Arc, PoisonError};

use keyfold_index::{Direction, Result};

use crate::{Block, ColumnCursor, ColumnRun, RowSet};

impl ColumnRun {
    /// Adds to `hidden` the rows of `block`, a block of `older`, whose keys this run has too.
    pub fn find_hidden(&self, older: &Self, block: &Block<'_>, hidden: &mut RowSet) -> Result<()> {
        let (range, place) = (older.key_range(block.number), (older.id(), block.number));
        if self.blocks_in(&range).is_empty() {
            return Ok(());
        }
        let known = || self.hidden_rows().lock().unwrap_or_else(PoisonError::into_inner);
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
        *hidden |= &rows;
        Ok(())
    }
}
