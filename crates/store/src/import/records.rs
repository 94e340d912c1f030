//! The rows that a file gives a table.

use keyfold_formats::{Checked, DataFile, Record, Skipped};
use keyfold_table::{Error, Result};

use super::declared::RowMaker;
use super::error::ImportError;

/// A file that has been checked, and what makes rows of its records.
#[derive(Clone, Copy)]
pub(super) struct Records<'a> {
    pub(super) file: &'a DataFile,
    pub(super) key: &'a [String],
    /// Given if the table is declared.
    pub(super) maker: Option<&'a RowMaker>,
}

impl Records<'_> {
    /// Gives `visit` each row in order. It passes over the records that [`check_fit`](Self::check_fit) skipped.
    pub(super) fn each(&self, mut visit: impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
        self.each_with_source(|row, _| visit(row))
    }

    /// The same, with the value of the record that each row was made from.
    pub(super) fn each_with_source(
        &self,
        mut visit: impl FnMut(Record<'_>, &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.each_attempt(|record, row| row.map_or(Ok(()), |row| visit(row, record.value)))
    }

    /// Gives `visit` each record, and its row or why it has none.
    fn each_attempt(
        &self,
        mut visit: impl FnMut(Record<'_>, Result<Record<'_>, String>) -> Result<()>,
    ) -> Result<()> {
        let mut maker = self.maker.cloned();
        let passed = self.file.each_record(self.key, |record| {
            let row = maker.as_mut().map_or(Ok(record), |maker| maker.make(record));
            visit(record, row).map_err(ImportError)
        });
        passed.map_err(|ImportError(error)| error)
    }

    /// Refuses a record that does not fit a declared table, or counts it if `may_skip`. It corrects `checked`, and
    /// gives all that was skipped.
    pub(super) fn check_fit(&self, checked: &mut Checked, may_skip: bool) -> Result<Option<Skipped>> {
        let mut misfits = None;
        if self.maker.is_some() {
            self.each_attempt(|Record { offset, .. }, row| {
                match row {
                    Ok(row) => {
                        checked.row_len_bound = checked.row_len_bound.max(row.key.len() + row.value.len())
                    }
                    Err(cause) if may_skip => {
                        checked.records -= 1;
                        let first =
                            || Skipped { count: 0, first: self.file.place(offset), cause: cause.into() };
                        misfits.get_or_insert_with(first).count += 1;
                    }
                    Err(cause) => {
                        let (name, place) = (self.file.name(), self.file.place(offset));
                        return Err(Error::invalid(format!(
                            "{name}, {place}: {cause}. No record was committed"
                        )));
                    }
                }
                Ok(())
            })?;
        }
        Ok(add_up(self.file.skipped().cloned(), misfits))
    }
}

pub(super) fn add_up(one: Option<Skipped>, other: Option<Skipped>) -> Option<Skipped> {
    let count = one.iter().chain(&other).map(|skipped| skipped.count).sum();
    one.into_iter().chain(other).min_by_key(|skipped| skipped.first).map(|first| Skipped { count, ..first })
}
