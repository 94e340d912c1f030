//! Rows as operators hold them for a while, in a form that is quick to take from typed columns and to put back.
//!
//! ```text
//! 0..=18   mantissa: signed varint    a number of that scale
//! 19       length: varint, bytes      text
//! 20                                  null
//! 21       the sortable form          any other value
//! ```

use keyfold_rows::Column;
use keyfold_scalar::ColumnBuffer;
use keyfold_table::Result;
use keyfold_wire::{Reader, Value, varint};
use smallvec::SmallVec;

use crate::batch::WeightedBatch;
use crate::operator::Sink;

const TEXT: u8 = 19;
const NULL: u8 = 20;
const OTHER: u8 = 21;

/// A batch is full at so many rows or bytes.
const FULL_ROWS: usize = 2048;
const FULL_BYTES: usize = 128 << 10;
/// An operator that gives what it has held gives each sink so many batches in a step.
const STEP_BATCHES: usize = 8;

/// A value of a typed column, as it stands there.
pub(crate) enum Typed<'a> {
    Null,
    Number(i64, u8),
    Text(&'a [u8]),
    Any(&'a Value<'a>),
}

impl<'a> Typed<'a> {
    #[inline(always)]
    pub(crate) fn at(column: &Column<'a>, row: usize) -> Self {
        let text = |bytes: &'a [u8], [start, end]: [u32; 2]| Self::Text(&bytes[start as usize..end as usize]);
        match *column {
            _ if column.is_null(row) => Self::Null,
            Column::Numbers { mantissas, scale, .. } => Self::Number(mantissas[row], scale),
            Column::Texts { bytes, spans, .. } => text(bytes, spans[row]),
            Column::CodedTexts { bytes, spans, codes, .. } => text(bytes, spans[usize::from(codes[row])]),
            Column::Values(values) => Self::of(&values[row]),
        }
    }

    #[inline(always)]
    pub(crate) fn of(value: &'a Value<'a>) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Number(number) if let Some((mantissa, scale)) = number.as_scaled() => {
                Self::Number(mantissa, scale)
            }
            Value::Text(text) => Self::Text(text.as_bytes()),
            other => Self::Any(other),
        }
    }

    /// Appends it to a packed row.
    #[inline(always)]
    pub(crate) fn pack(self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.push(NULL),
            Self::Number(mantissa, scale) => {
                out.push(scale);
                varint::put_signed(out, mantissa);
            }
            Self::Text(text) => {
                out.push(TEXT);
                varint::put_bytes(out, text);
            }
            Self::Any(value) => {
                out.push(OTHER);
                value.encode(out);
            }
        }
    }
}

/// Appends `row` of `columns`.
#[inline]
pub(crate) fn pack_row(columns: &[Column<'_>], row: usize, out: &mut Vec<u8>) {
    columns.iter().for_each(|column| Typed::at(column, row).pack(out));
}

/// Turns rows into batches of typed columns.
pub(crate) struct BatchBuilder {
    columns: Vec<ColumnBuffer>,
    len: usize,
    bytes: usize,
    /// The column of the next value.
    next: usize,
}

impl BatchBuilder {
    pub(crate) fn new(width: usize) -> Self {
        Self { columns: (0..width).map(|_| ColumnBuffer::default()).collect(), len: 0, bytes: 0, next: 0 }
    }

    /// Adds the next value of the row.
    #[inline(always)]
    pub(crate) fn push(&mut self, value: Typed<'_>) {
        let column = &mut self.columns[self.next];
        self.next += 1;
        self.bytes += size_of::<i64>();
        match value {
            Typed::Null => column.push_null(),
            Typed::Number(mantissa, scale) => column.push_scaled(mantissa, scale.into()),
            Typed::Text(text) => {
                self.bytes += text.len();
                column.push_text(text);
            }
            Typed::Any(value) => {
                self.bytes += match value {
                    Value::Json(json) => json.len(),
                    Value::Number(number) => number.with_digits(|digits| digits.count()),
                    _ => 0,
                };
                column.push(value.clone());
            }
        }
    }

    /// Adds each value that is in `packed`.
    #[inline]
    pub(crate) fn push_packed(&mut self, packed: &[u8]) -> Result<()> {
        let mut reader = Reader::new(packed);
        while !reader.is_empty() {
            match reader.byte()? {
                TEXT => self.push(Typed::Text(reader.bytes()?)),
                NULL => self.push(Typed::Null),
                OTHER => self.push(Typed::Any(&Value::decode(&mut reader)?)),
                scale => self.push(Typed::Number(reader.signed_varint()?, scale)),
            }
        }
        Ok(())
    }

    /// If it has no rows, lets `fill` make a whole batch, and say of how many. True if it has.
    #[inline]
    pub(crate) fn fill_with(&mut self, fill: impl FnOnce(&mut [ColumnBuffer]) -> usize) -> bool {
        if self.len > 0 {
            return false;
        }
        self.len = fill(&mut self.columns);
        self.bytes = if self.len > 0 { FULL_BYTES } else { 0 };
        self.len > 0
    }

    #[inline]
    pub(crate) fn end_row(&mut self) {
        self.len += 1;
        self.next = 0;
    }

    /// Gives `sink` one step's batches. `add` adds any rows that come next, and says whether there may be more, as
    /// this does.
    pub(crate) fn give(
        &mut self,
        sink: Sink<'_>,
        mut add: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result<bool> {
        for _ in 0..STEP_BATCHES {
            let (mut has_more, mut calls) = (true, 0);
            while has_more && self.len.max(calls) < FULL_ROWS && self.bytes < FULL_BYTES {
                (has_more, calls) = (add(self)?, calls + 1);
            }
            self.flush(sink)?;
            if !has_more {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn flush(&mut self, sink: Sink<'_>) -> Result<()> {
        if self.len > 0 {
            self.columns.iter_mut().for_each(ColumnBuffer::finish);
            let columns: SmallVec<[_; 8]> = self.columns.iter().map(|column| column.column(&[])).collect();
            sink(&WeightedBatch::of_results(self.len, &columns))?;
            drop(columns);
            self.columns.iter_mut().for_each(ColumnBuffer::clear);
            (self.len, self.bytes) = (0, 0);
        }
        Ok(())
    }
}
