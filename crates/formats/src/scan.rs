//! What a scan asks of a file, and how far it has come.

use std::time::Instant;

use keyfold_rows::Filter;

use crate::error::BadRows;
use crate::text::Bookmark;

/// A scan of some fields of a [`DataFile`](crate::DataFile), which can be done a step at a time.
#[derive(Debug)]
pub struct FieldScan {
    /// The field of each column: the wanted ones, then any others that the filter tests.
    pub(crate) names: Vec<String>,
    pub(crate) filter: Filter,
    pub(crate) keeps_values: bool,
    pub(crate) bookmark: Bookmark,
    pub(crate) bad_rows: BadRows,
    /// Whether a row has had each field. It is empty until there is a row.
    pub(crate) seen: Vec<bool>,
}

impl FieldScan {
    /// A scan of `fields` in the rows that pass `filter`.
    pub fn new(fields: &[impl AsRef<str>], filter: &Filter) -> Self {
        let mut names: Vec<String> = fields.iter().map(|field| field.as_ref().to_owned()).collect();
        for field in filter.fields() {
            if !names.contains(field) {
                names.push(field.clone());
            }
        }
        let (bookmark, bad_rows, seen) = Default::default();
        Self { names, filter: filter.clone(), keeps_values: false, bookmark, bad_rows, seen }
    }

    /// The same, whose batches can also give each row's whole [value](crate::Batch::value).
    #[must_use]
    pub fn with_values(self) -> Self {
        Self { keeps_values: true, ..self }
    }

    /// The fields that it reads, or `None` if it reads them all.
    pub fn fields(&self) -> Option<&[String]> {
        (!self.keeps_values && !self.filter.expr().reads_value()).then_some(&self.names)
    }

    /// Has the next step stop soon after `deadline`. A step reads at least some hundred kilobytes.
    pub fn stop_at(&mut self, deadline: Instant) {
        self.bookmark.deadline = Some(deadline);
    }

    /// The share of the file that it has read, which is 1 only at the end.
    pub fn share_done(&self) -> f64 {
        self.bookmark.share_done
    }

    /// Whether it has read the whole file.
    pub fn is_done(&self) -> bool {
        self.share_done() >= 1.0
    }

    /// Whether it has left out a bad record.
    pub fn has_skipped(&self) -> bool {
        self.bad_rows.count > 0
    }

    pub(crate) fn add_bad_rows(&mut self, more: BadRows) {
        self.bad_rows = BadRows::sum([std::mem::take(&mut self.bad_rows), more].into_iter());
    }

    pub(crate) fn add_seen(&mut self, has_seen: impl Fn(usize) -> bool) {
        self.seen.resize(self.names.len(), false);
        self.seen.iter_mut().enumerate().for_each(|(field, seen)| *seen |= has_seen(field));
    }
}
