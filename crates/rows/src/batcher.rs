//! Turns JSON rows into columns.

use smallvec::{SmallVec, smallvec};

use crate::{Extractor, Fields, RowBatch};
use keyfold_scalar::{Column, ColumnBuffer};

/// Gathers some fields of a thousand or so rows, column by column.
///
/// ```
/// use keyfold_rows::{Batcher, Column, Fields};
///
/// let mut batcher = Batcher::new(&Fields::new(["price"]));
/// batcher.push(br#"{"price":2}"#);
/// batcher.push(br#"{"price":0.5}"#);
/// batcher.finish();
/// assert!(matches!(batcher.column(0), Column::Numbers { mantissas: [20, 5], scale: 1, nulls: None }));
/// ```
#[derive(Debug)]
pub struct Batcher {
    extractor: Extractor,
    columns: Vec<ColumnBuffer>,
    seen: Vec<bool>,
    len: usize,
    byte_len: usize,
}

impl Batcher {
    /// An empty batch, with a column for each of `fields`.
    pub fn new(fields: &Fields) -> Self {
        let columns: Vec<_> = fields.names().iter().map(|_| ColumnBuffer::default()).collect();
        Self {
            extractor: Extractor::new(fields.clone()),
            seen: vec![false; columns.len()],
            columns,
            len: 0,
            byte_len: 0,
        }
    }

    /// Adds a row. If it is not an object, its fields are null.
    #[inline]
    pub fn push(&mut self, row: &[u8]) {
        if !self.push_object(row) {
            self.push_nulls();
        }
    }

    /// Adds a row that has no fields.
    #[inline]
    pub fn push_nulls(&mut self) {
        self.columns.iter_mut().for_each(ColumnBuffer::push_null);
        self.len += 1;
    }

    /// Adds a row only if it is an object.
    pub fn push_object(&mut self, row: &[u8]) -> bool {
        let mut found: SmallVec<[_; 8]> = SmallVec::from_buf([None; 8]);
        if self.columns.len() > found.len() {
            found = smallvec![None; self.columns.len()];
        }
        if !self.extractor.extract_raw(row, &mut found[..self.columns.len()]) {
            return false;
        }
        for ((column, seen), raw) in self.columns.iter_mut().zip(&mut self.seen).zip(&found) {
            let Some(raw) = *raw else {
                column.push_null();
                continue;
            };
            *seen = true;
            self.byte_len += raw.0.len();
            raw.push_to(column, row);
        }
        self.len += 1;
        true
    }

    /// How many rows it has.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no rows.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// How many bytes of JSON its values came from.
    #[inline]
    pub fn byte_len(&self) -> usize {
        self.byte_len
    }

    /// Call this once after the last row, and before [`column`](Self::column).
    pub fn finish(&mut self) {
        self.columns.iter_mut().for_each(ColumnBuffer::finish);
        for (place, cast) in self.extractor.fields().casts() {
            let stored = &mut self.columns[place];
            *stored = cast.apply_to_column(stored.column(&[]), stored.len());
        }
    }

    /// The values of the field at `index`.
    #[inline]
    pub fn column(&self, index: usize) -> Column<'_> {
        self.columns[index].column(&[])
    }

    /// The buffer of each field.
    #[inline]
    pub fn buffers(&self) -> &[ColumnBuffer] {
        &self.columns
    }

    /// The same, for a reader that fills the columns itself.
    #[inline]
    pub fn buffers_mut(&mut self) -> &mut [ColumnBuffer] {
        &mut self.columns
    }

    /// Whether any row, of this batch or an earlier one, had the field at `index`.
    pub fn seen(&self, index: usize) -> bool {
        self.seen[index]
    }

    /// Starts the next batch.
    pub fn clear(&mut self) {
        self.columns.iter_mut().for_each(ColumnBuffer::clear);
        (self.len, self.byte_len) = (0, 0);
    }
}

/// It has fields, but no keys or whole values.
impl RowBatch for Batcher {
    #[inline]
    fn field(&self, name: &str) -> Option<Column<'_>> {
        Some(self.column(self.extractor.fields().position(name)?))
    }
}

impl crate::Raw<'_> {
    /// Adds it to `column`. It is a part of `row`.
    #[inline(always)]
    pub fn push_to(self, column: &mut ColumnBuffer, row: &[u8]) {
        if let [b'"', inner @ .., b'"'] = self.0 {
            if !inner.iter().fold(false, |any, &byte| any | (byte == b'\\')) {
                return column.push_text(inner);
            }
        } else {
            let start = self.0.as_ptr().addr() - row.as_ptr().addr();
            if let Some((mantissa, scale)) =
                crate::digits::short_number(row, start, start + self.0.len(), b'.')
            {
                return column.push_scaled(mantissa, scale);
            }
        }
        column.push(self.value());
    }
}
