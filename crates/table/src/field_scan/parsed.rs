//! Gathers the columns of rows that are read whole.

use keyfold_rows::parse::ColumnBuffer;
use keyfold_rows::{Batcher, Column, Fields};
use smallvec::SmallVec;

use super::column::{ScanColumn, TimestampText};
use crate::matches::Stamp;

const BATCH_ROWS: usize = 1024;
/// A batch ends early when it comes to so many bytes.
const BATCH_BYTES: usize = 128 << 10;

/// The columns of some rows, as a scan would read them.
#[derive(Debug)]
pub struct ParsedRows {
    /// The columns that are fields, in their order.
    fields: Batcher,
    has_fields: bool,
    /// The other columns, each with its place among all.
    others: Vec<(usize, ScanColumn, ColumnBuffer)>,
    width: usize,
    /// How many bytes of whole values `others` hold.
    value_bytes: usize,
    timestamps: TimestampText,
    keys: Vec<u8>,
    key_ends: Vec<usize>,
}

impl ParsedRows {
    /// An empty batch of `columns`.
    pub fn new(columns: &[ScanColumn]) -> Self {
        let fields = Fields::new(columns.iter().filter_map(ScanColumn::as_field));
        let others = columns.iter().cloned().enumerate().filter(|(_, column)| column.as_field().is_none());
        Self {
            fields: Batcher::new(&fields),
            has_fields: !fields.names().is_empty(),
            others: others.map(|(place, column)| (place, column, ColumnBuffer::default())).collect(),
            width: columns.len(),
            value_bytes: 0,
            timestamps: TimestampText::default(),
            keys: Vec::new(),
            key_ends: Vec::new(),
        }
    }

    /// Whether it reads the version or the timestamp of its rows.
    pub(super) fn needs_stamps(&self) -> bool {
        self.others.iter().any(|(_, column, _)| matches!(column, ScanColumn::Version | ScanColumn::Timestamp))
    }

    /// Whether any row so far has had the field in the column at `place`.
    pub(super) fn has_seen(&self, place: usize) -> bool {
        match self.others.binary_search_by_key(&place, |(place, ..)| *place) {
            Ok(_) => true,
            Err(others_before) => self.fields.seen(place - others_before),
        }
    }

    /// Adds a row. Without a `stamp`, its version and timestamp are null.
    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8], stamp: Stamp) {
        if self.has_fields {
            self.fields.push(value);
        }
        self.keys.extend_from_slice(key);
        self.key_ends.push(self.keys.len());
        for (_, column, buffer) in &mut self.others {
            self.value_bytes += if matches!(column, ScanColumn::Value) { value.len() } else { 0 };
            buffer.push(match (column, stamp) {
                (ScanColumn::Timestamp, Some(stamp)) => self.timestamps.of(stamp.timestamp),
                (column, _) => column.read(key, value, stamp),
            });
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.key_ends.len()
    }

    /// Whether it holds as much as a batch should.
    #[inline]
    pub fn is_full(&self) -> bool {
        // A missing field takes a word too.
        self.len() >= BATCH_ROWS
            || self.fields.byte_len() + self.value_bytes + self.keys.len() + self.len() * self.width * 8
                >= BATCH_BYTES
    }

    /// Call this once after the last row, and before [`columns`](Self::columns).
    pub fn finish(&mut self) {
        self.fields.finish();
        self.others.iter_mut().for_each(|(.., buffer)| buffer.finish());
    }

    /// One for each that was asked for.
    pub fn columns(&self) -> SmallVec<[Column<'_>; 8]> {
        let fields = (0..self.width - self.others.len()).map(|field| self.fields.column(field));
        let mut columns = SmallVec::from_iter(fields);
        self.others.iter().for_each(|(place, _, buffer)| columns.insert(*place, buffer.column(&[])));
        columns
    }

    /// The key of a row.
    pub fn key(&self, row: usize) -> &[u8] {
        &self.keys[row.checked_sub(1).map_or(0, |before| self.key_ends[before])..self.key_ends[row]]
    }

    /// The key of each.
    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|row| self.key(row))
    }

    /// Forgets its rows.
    pub fn clear(&mut self) {
        self.fields.clear();
        self.others.iter_mut().for_each(|(.., buffer)| buffer.clear());
        self.value_bytes = 0;
        self.keys.clear();
        self.key_ends.clear();
    }
}
