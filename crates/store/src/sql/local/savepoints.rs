//! A transaction's savepoints, and what it takes to go back to each.

use bytes::Bytes;
use keyfold_formats::quoted;
use keyfold_table::{Error, ErrorKind, Result};

const MOST_SAVEPOINTS: usize = 10_000;
const LONGEST_NAME: usize = 256;

/// A key, and the write to it that was pending before, if any.
type Replaced = (Bytes, Option<Option<Bytes>>);

/// What one statement replaced among a table's pending writes.
pub(super) struct Undo {
    pub(super) table: String,
    pub(super) log_id: u128,
    pub(super) replaced: Vec<Replaced>,
}

#[derive(Default)]
pub(super) struct Savepoints {
    /// Each with its number, and the length that `undo` had.
    marks: Vec<(String, u64, usize)>,
    made: u64,
    undo: Vec<Undo>,
}

impl Savepoints {
    pub(super) fn is_empty(&self) -> bool {
        self.marks.is_empty()
    }

    pub(super) fn add(&mut self, name: &str) -> Result<u64> {
        if self.marks.len() == MOST_SAVEPOINTS || name.len() > LONGEST_NAME {
            let message = format!(
                "a transaction may have {MOST_SAVEPOINTS} savepoints, with names of {LONGEST_NAME} bytes"
            );
            return Err(Error::new(ErrorKind::Limit, message));
        }
        self.made += 1;
        self.marks.push((name.into(), self.made, self.undo.len()));
        Ok(self.made)
    }

    /// Where a statement that writes `table` must list what it replaces. `None` if nothing could undo it.
    pub(super) fn record(&mut self, table: &str, log_id: u128) -> Option<&mut Vec<Replaced>> {
        self.marks.last()?;
        Some(&mut self.undo.push_mut(Undo { table: table.into(), log_id, replaced: Vec::new() }).replaced)
    }

    /// Ends the latest savepoint `name` and those after it. The writes stay.
    pub(super) fn release(&mut self, name: &str) -> Result<()> {
        self.marks.truncate(self.find(name)?);
        if self.marks.is_empty() {
            self.undo.clear();
        }
        Ok(())
    }

    /// Ends the savepoints after `name`, and gives its number and what to undo, the latest first.
    pub(super) fn unwind(&mut self, name: &str) -> Result<(u64, impl Iterator<Item = Undo> + use<>)> {
        let place = self.find(name)?;
        self.marks.truncate(place + 1);
        let (_, number, len) = self.marks[place];
        Ok((number, self.undo.split_off(len).into_iter().rev()))
    }

    fn find(&self, name: &str) -> Result<usize> {
        let place = self.marks.iter().rposition(|(known, ..)| known == name);
        place.ok_or_else(|| Error::invalid(format!("there is no savepoint {}", quoted(name))))
    }
}
