//! Some fields of some rows, column by column.

use keyfold_rows::parse::ColumnBuffer;
use keyfold_rows::{Batcher, Column, Comparison, Fields, Filter};

use super::Place;

/// The wanted fields of a thousand or so rows that passed the filter.
pub struct Batch<'a> {
    columns: &'a [ColumnBuffer],
    text: &'a [u8],
    len: usize,
    place: &'a dyn Fn(usize) -> Place,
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
        (self.place)(row)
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
    tests: Vec<(usize, &'a Comparison)>,
    kept: Vec<usize>,
}

impl<'a> Projection<'a> {
    /// The field of each column.
    pub(crate) fn names(fields: &[impl AsRef<str>], filter: &Filter) -> Vec<String> {
        let mut names: Vec<String> = fields.iter().map(|field| field.as_ref().to_owned()).collect();
        for field in filter.comparisons().iter().map(Comparison::field) {
            if !names.iter().any(|name| name == field) {
                names.push(field.to_owned());
            }
        }
        names
    }

    pub(crate) fn new(names: &[String], filter: &'a Filter) -> Self {
        let test = |test: &'a Comparison| Some((names.iter().position(|name| name == test.field())?, test));
        let tests = filter.comparisons().iter().filter_map(test).collect();
        Self { batcher: Batcher::new(&Fields::new(names)), tests, kept: Vec::new() }
    }

    /// Gives `consume` those of the `rows` in the columns that pass the comparisons and `also`, then clears
    /// the columns.
    pub(crate) fn emit<E>(
        &mut self,
        text: &[u8],
        rows: usize,
        also: Option<&mut dyn FnMut(usize) -> bool>,
        place: impl Fn(usize) -> Place,
        consume: impl FnOnce(&Batch<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.batcher.finish();
        let (filtered, mut len) = (!self.tests.is_empty() || also.is_some(), rows);
        if filtered {
            self.kept.clear();
            self.kept.extend(0..rows);
            for &(column, test) in &self.tests {
                retain_matches(&mut self.kept, self.batcher.buffers()[column].column(text), test);
            }
            if let Some(also) = also {
                self.kept.retain(|&row| also(row));
            }
            self.batcher.buffers_mut().iter_mut().for_each(|column| column.keep(&self.kept));
            len = self.kept.len();
        }
        let place = |row| place(if filtered { self.kept[row] } else { row });
        let consumed = if len == 0 {
            Ok(())
        } else {
            consume(&Batch { columns: self.batcher.buffers(), text, len, place: &place })
        };
        self.batcher.clear();
        consumed
    }
}

fn retain_matches(rows: &mut Vec<usize>, column: Column<'_>, test: &Comparison) {
    let mut kept = 0;
    for index in 0..rows.len() {
        let value = column.value(rows[index]);
        // No branch depends on the outcome, which is hard to predict.
        rows[kept] = rows[index];
        kept += usize::from(test.matches(&value));
    }
    rows.truncate(kept);
}
