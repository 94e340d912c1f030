//! Some fields of some rows, column by column.

use std::fmt;

use keyfold_rows::parse::ColumnBuffer;
use keyfold_rows::{Batcher, Column, Fields, Filter, RowBatch};

use super::source_file::SourceFile;
use super::{FileError, Place};

/// The wanted fields of a thousand or so rows that passed the filter.
pub struct Batch<'a> {
    columns: &'a [ColumnBuffer],
    text: &'a [u8],
    len: usize,
    source: &'a SourceFile,
    offset: &'a dyn Fn(usize) -> usize,
    render: &'a dyn Fn(usize, &mut Vec<u8>),
}

impl<'a> Batch<'a> {
    /// How many rows it has.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no rows, which a scan's batches never do.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The values of the field at `index` among those asked for.
    #[inline]
    pub fn column(&self, index: usize) -> Column<'a> {
        self.columns[index].column(self.text)
    }

    /// Where a row is in the file. This counts lines, so keep it for errors.
    pub fn place(&self, row: usize) -> Place {
        self.source.place((self.offset)(row))
    }

    /// The same for every row, at much the same cost.
    pub fn places(&self) -> Result<Vec<Place>, FileError> {
        self.source.places(&Vec::from_iter((0..self.len).map(self.offset)))
    }

    /// A row as an import would store it, made in `buffer`. The scan must [keep values](crate::FieldScan::with_values).
    pub fn value<'b>(&self, row: usize, buffer: &'b mut Vec<u8>) -> &'b [u8] {
        buffer.clear();
        (self.render)(row, buffer);
        buffer
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Batch").field("len", &self.len).finish_non_exhaustive()
    }
}

/// Whether a scan reached the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Pass {
    /// Every row was given once.
    Done,
    /// A guess made from the first rows proved wrong. Drop all that was given, and scan again.
    Again,
}

/// One thread's columns: the wanted fields, then any others that the filter tests.
pub(crate) struct Projection<'a> {
    pub(crate) batcher: Batcher,
    names: &'a [String],
    filter: &'a Filter,
    kept: Vec<usize>,
}

impl<'a> Projection<'a> {
    pub(crate) fn new(names: &'a [String], filter: &'a Filter) -> Self {
        Self { batcher: Batcher::new(&Fields::new(names)), names, filter, kept: Vec::new() }
    }

    /// Gives `consume` those of the `rows` in the columns that pass the filter, then clears the columns. `render`
    /// makes a row's whole value, if that is asked for.
    pub(crate) fn emit<E>(
        &mut self,
        text: &[u8],
        rows: usize,
        render: &dyn Fn(usize, &mut Vec<u8>),
        (source, offset): (&SourceFile, &dyn Fn(usize) -> usize),
        consume: impl FnOnce(&Batch<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.batcher.finish();
        let (filtered, mut len) = (!self.filter.is_all(), rows);
        if filtered {
            self.kept.clear();
            self.kept.extend(0..rows);
            let unfiltered = Unfiltered { names: self.names, columns: self.batcher.buffers(), text, render };
            self.filter.expr().select(&unfiltered, &mut self.kept);
            self.batcher.buffers_mut().iter_mut().for_each(|column| column.keep(&self.kept));
            len = self.kept.len();
        }
        let unfiltered = |row: usize| if filtered { self.kept[row] } else { row };
        let (offset, render) =
            (&|row| offset(unfiltered(row)), &|row, out: &mut _| render(unfiltered(row), out));
        let consumed = if len == 0 {
            Ok(())
        } else {
            consume(&Batch { columns: self.batcher.buffers(), text, len, source, offset, render })
        };
        self.batcher.clear();
        consumed
    }
}

/// The rows that were read, as a filter sees them.
struct Unfiltered<'a> {
    names: &'a [String],
    columns: &'a [ColumnBuffer],
    text: &'a [u8],
    render: &'a dyn Fn(usize, &mut Vec<u8>),
}

impl RowBatch for Unfiltered<'_> {
    fn field(&self, name: &str) -> Option<Column<'_>> {
        Some(self.columns[self.names.iter().position(|known| known == name)?].column(self.text))
    }

    fn value<'a>(&'a self, row: usize, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        (self.render)(row, buffer);
        buffer
    }
}
