//! Some changes as a batch of rows, whose fields are parsed for many filters at once.

use keyfold_rows::{Batcher, Column, Fields, RowBatch};

use super::row_set::RowSet;
use crate::watch::Change;

/// The rows before and after some changes, numbered as in a [`RowSet`].
pub(super) struct Chunk<'a> {
    changes: &'a [Change<'a>],
    /// Holds the fields that were last asked for, of the rows in `parsed`.
    columns: Option<Batcher>,
    parsed: RowSet,
}

impl<'a> Chunk<'a> {
    /// So many fields are parsed in one pass, unless one filter has more. This bounds the memory of the columns.
    pub(super) const FIELDS: usize = 256;

    pub(super) fn new(changes: &'a [Change<'a>]) -> Self {
        Self { changes, columns: None, parsed: RowSet::default() }
    }

    /// Makes columns of the fields `names` of `rows`, unless it has them. In other rows they may read as null.
    pub(super) fn parse<'n>(&mut self, names: impl Iterator<Item = &'n str> + Clone, rows: RowSet) {
        let has_rows = || rows.iter().all(|row| self.parsed.contains(row));
        if names.clone().next().is_none()
            || (names.clone().all(|name| self.field(name).is_some()) && has_rows())
        {
            return;
        }
        let mut columns = Batcher::new(&Fields::new(names));
        for row in 0..2 * self.changes.len() {
            if rows.contains(row) { columns.push(self.row(row)) } else { columns.push_nulls() }
        }
        columns.finish();
        (self.columns, self.parsed) = (Some(columns), rows);
    }

    #[inline]
    fn row(&self, row: usize) -> &[u8] {
        let change = &self.changes[row / 2];
        [change.old, change.new][row % 2].unwrap_or_default()
    }
}

impl RowBatch for Chunk<'_> {
    #[inline]
    fn field(&self, name: &str) -> Option<Column<'_>> {
        self.columns.as_ref()?.field(name)
    }

    #[inline]
    fn key(&self, row: usize) -> &[u8] {
        self.changes[row / 2].key
    }

    #[inline]
    fn value<'a>(&'a self, row: usize, _: &'a mut Vec<u8>) -> &'a [u8] {
        self.row(row)
    }
}
