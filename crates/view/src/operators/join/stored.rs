//! Rows that a join has copied, by column.

use std::ops::Range;

use keyfold_rows::{Column, Value};
use keyfold_scalar::{ColumnBuffer, Holding};

use crate::key_column::text_at;
use crate::operators::columnar::{BATCH_BYTES, BATCH_ROWS, PerColumn};

/// A mantissa or a span.
const CELL_BYTES: usize = 8;
/// Rows and text are numbered in 32 bits. This leaves room for the batch that goes past it.
const MOST_ITEMS: usize = 1 << 31;

pub(super) struct StoredRows {
    len: usize,
    columns: Vec<StoredColumn>,
}

#[derive(Default)]
struct StoredColumn {
    buffer: ColumnBuffer,
    /// What its values take beside their cells, and the most that any does.
    extra_bytes: usize,
    widest: usize,
}

impl StoredRows {
    pub(super) fn new(width: usize) -> Self {
        Self { len: 0, columns: (0..width).map(|_| StoredColumn::default()).collect() }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn append(
        &mut self,
        columns: &[Column<'_>],
        rows: impl ExactSizeIterator<Item = usize> + Clone,
    ) {
        self.len += rows.len();
        for (stored, &column) in self.columns.iter_mut().zip(columns) {
            stored.append(column, rows.clone());
        }
    }

    /// Call this after the last row, and before they are read.
    pub(super) fn finish(&mut self) {
        self.columns.iter_mut().for_each(|column| column.buffer.finish());
    }

    pub(super) fn clear(&mut self) {
        self.len = 0;
        for column in &mut self.columns {
            column.buffer.clear();
            (column.extra_bytes, column.widest) = (0, 0);
        }
    }

    pub(super) fn columns(&self) -> PerColumn<Column<'_>> {
        self.columns.iter().map(|column| column.buffer.column(&[])).collect()
    }

    /// About what the rows take, without the room that their lists have to grow in.
    pub(super) fn bytes(&self) -> usize {
        let cell = |column: &StoredColumn| match column.buffer.holding {
            Holding::Values => CELL_BYTES + size_of::<Value<'_>>(),
            _ => CELL_BYTES + 1,
        };
        self.columns.iter().map(|column| self.len * cell(column) + column.extra_bytes).sum()
    }

    pub(super) fn is_full(&self) -> bool {
        self.len >= MOST_ITEMS || self.columns.iter().any(|column| column.extra_bytes >= MOST_ITEMS)
    }

    /// No row takes more bytes.
    pub(super) fn widest_row(&self) -> usize {
        self.columns.iter().map(|column| CELL_BYTES + column.widest).sum()
    }

    /// Moves `next` past the rows of one batch, if any are left.
    pub(super) fn next_batch(&self, next: &mut usize) -> Option<Range<usize>> {
        let (start, mut end) = (*next, self.len.min(*next + BATCH_ROWS));
        if self.widest_row() * (end - start) > BATCH_BYTES {
            let (columns, mut bytes) = (self.columns(), 0);
            let last = (start..end).find(|&row| {
                bytes += row_bytes(&columns, row);
                bytes >= BATCH_BYTES
            });
            end = last.map_or(end, |last| last + 1);
        }
        *next = end;
        (start < end).then_some(start..end)
    }
}

impl StoredColumn {
    fn append(&mut self, column: Column<'_>, rows: impl Iterator<Item = usize>) {
        let buffer = &mut self.buffer;
        if let Column::Numbers { mantissas, scale, nulls: None } = column
            && (buffer.len() == 0
                || (buffer.holding == Holding::Numbers && buffer.scale == usize::from(scale)))
        {
            (buffer.holding, buffer.scale) = (Holding::Numbers, scale.into());
            return buffer.mantissas.extend(rows.map(|row| mantissas[row]));
        }
        for row in rows {
            match column {
                _ if column.is_null(row) => buffer.push_null(),
                Column::Numbers { mantissas, scale, .. } => buffer.push_scaled(mantissas[row], scale.into()),
                _ if let Some(text) = text_at(column, row) => buffer.push_text(text),
                _ => buffer.push(column.value(row)),
            }
            let bytes = extra_bytes(column, row);
            (self.extra_bytes, self.widest) = (self.extra_bytes + bytes, self.widest.max(bytes));
        }
    }
}

#[inline]
fn extra_bytes(column: Column<'_>, row: usize) -> usize {
    let Column::Values(values) = column else { return text_at(column, row).map_or(0, <[u8]>::len) };
    match &values[row] {
        Value::Text(text) | Value::Json(text) => text.len(),
        Value::Number(number) if number.as_scaled().is_none() => number.with_digits(|digits| digits.count()),
        _ => 0,
    }
}

/// About what `row` of `columns` takes.
pub(super) fn row_bytes(columns: &[Column<'_>], row: usize) -> usize {
    columns.iter().map(|&column| CELL_BYTES + extra_bytes(column, row)).sum()
}

/// None of the `len` rows of `columns` takes more bytes.
pub(super) fn widest_row(columns: &[Column<'_>], len: usize) -> usize {
    let widest = |&column: &Column<'_>| match column {
        Column::Numbers { .. } => None,
        Column::Texts { spans, .. } => spans.iter().map(|[start, end]| (end - start) as usize).max(),
        Column::CodedTexts { spans, .. } if spans.len() <= len => {
            spans.iter().map(|[start, end]| (end - start) as usize).max()
        }
        _ => (0..len).map(|row| extra_bytes(column, row)).max(),
    };
    columns.iter().map(|column| CELL_BYTES + widest(column).unwrap_or(0)).sum()
}
