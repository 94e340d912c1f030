//! Merges a table's layers of rows with its runs of columns.

use std::cmp::Ordering;

use keyfold_columns::{ColumnCursor, ColumnRun, Verdict};
use keyfold_index::{Cursor, Direction, Entry, KeyRange, Layers, Result};
use keyfold_rows::Filter;

/// Shows each key of a range once, as its newest layer has it. An entry is rebuilt only when it is asked for.
pub(crate) struct TableCursor {
    rows: Cursor,
    /// Newest first. One is dropped when it ends.
    columns: Vec<ColumnCursor>,
    direction: Direction,
    has_rows: bool,
    due: Due,
}

/// Which cursor stands on the current key.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Due {
    NotStarted,
    Rows,
    Columns(usize),
}

impl TableCursor {
    pub(crate) fn new(rows: &Layers, columns: &[ColumnRun], range: &KeyRange, direction: Direction) -> Self {
        let columns: Vec<_> =
            columns.iter().map(|run| ColumnCursor::new(run.clone(), range, direction)).collect();
        let due = if columns.is_empty() { Due::Rows } else { Due::NotStarted };
        Self { rows: rows.cursor(range, direction), columns, direction, has_rows: true, due }
    }

    /// See [`Cursor::read_once`].
    pub(crate) fn read_once(mut self) -> Self {
        self.columns.iter_mut().for_each(ColumnCursor::read_once);
        Self { rows: self.rows.read_once(), ..self }
    }

    /// Has `filter` tried on columns, for a [`verdict`](Self::verdict). Keys that fail it may then go unmentioned.
    pub(crate) fn judged_by(mut self, filter: &Filter) -> Self {
        let oldest = self.columns.len().wrapping_sub(1);
        self.columns.iter_mut().enumerate().for_each(|(at, cursor)| cursor.judge_by(filter, at == oldest));
        self
    }

    /// The next key, and its entry or `None` if it was removed.
    #[inline]
    pub(crate) fn next_entry(&mut self) -> Result<Option<Entry<'_>>> {
        if self.advance()? { self.read().map(Some) } else { Ok(None) }
    }

    #[inline(always)]
    pub(crate) fn advance(&mut self) -> Result<bool> {
        if self.columns.is_empty() { self.rows.advance() } else { self.merge() }
    }

    fn merge(&mut self) -> Result<bool> {
        match self.due {
            Due::NotStarted => {
                self.has_rows = self.rows.advance()?;
                (0..self.columns.len()).rev().try_for_each(|at| self.step(at).map(drop))?;
            }
            Due::Rows => self.has_rows = self.rows.advance()?,
            Due::Columns(at) => drop(self.step(at)?),
        }
        self.due = if self.has_rows || self.columns.is_empty() { Due::Rows } else { Due::Columns(0) };
        let mut at = usize::from(!self.has_rows);
        while at < self.columns.len() {
            let order = self.columns[at].key().cmp(self.key());
            match if self.direction == Direction::Forward { order } else { order.reverse() } {
                Ordering::Less => self.due = Due::Columns(at),
                // A newer layer hides it.
                Ordering::Equal if !self.step(at)? => continue,
                Ordering::Equal | Ordering::Greater => {}
            }
            at += 1;
        }
        Ok(self.has_rows || !self.columns.is_empty())
    }

    /// Moves one of `columns` on. False if it has ended, and is gone.
    #[inline]
    fn step(&mut self, at: usize) -> Result<bool> {
        let has_key = self.columns[at].advance()?;
        if !has_key {
            self.columns.remove(at);
        }
        Ok(has_key)
    }

    #[inline(always)]
    fn due_column(&self) -> Option<&ColumnCursor> {
        if let Due::Columns(at) = self.due { self.columns.get(at) } else { None }
    }

    #[inline(always)]
    pub(crate) fn key(&self) -> &[u8] {
        self.due_column().map_or_else(|| self.rows.key(), ColumnCursor::key)
    }

    #[inline(always)]
    pub(crate) fn verdict(&self) -> Verdict {
        self.due_column().map_or(Verdict::Unknown, ColumnCursor::verdict)
    }

    /// The current key and its entry.
    #[inline(always)]
    pub(crate) fn read(&mut self) -> Result<Entry<'_>> {
        match self.due {
            Due::Columns(at) => self.columns[at].entry(),
            Due::Rows | Due::NotStarted => Ok((self.rows.key(), self.rows.value())),
        }
    }

    /// The entry that [`read`](Self::read) has just given.
    #[inline(always)]
    pub(crate) fn entry_again(&self) -> Option<&[u8]> {
        self.due_column().map_or_else(|| self.rows.value(), ColumnCursor::entry_again)
    }
}
