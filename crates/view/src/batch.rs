//! What flows between operators: some rows of the same columns, each with a weight.

use std::fmt;

use keyfold_formats::Place;
use keyfold_rows::{Column, Raw};
use keyfold_wire::Value;

use crate::printed::{self, PrintedRows, put_value};

/// A change to a multiset of rows. A weight of 1 adds its row, and -1 takes an equal row away.
///
/// An update is the old row and then the new one, in one batch.
#[derive(Clone, Copy)]
pub(crate) struct WeightedBatch<'a> {
    pub(crate) len: usize,
    pub(crate) width: usize,
    pub(crate) layout: BatchLayout<'a>,
    /// Empty if all are 1.
    pub(crate) weights: &'a [i8],
}

/// How a batch holds its values: in whichever way its maker has them. Any can be read through [`WeightedBatch::value`].
#[derive(Clone, Copy)]
pub(crate) enum BatchLayout<'a> {
    /// Typed columns, for vectorised work, and a way to name a row in a message.
    Columns(&'a [Column<'a>], &'a dyn Fn(usize) -> RowName),
    /// Fields as they stand in stored rows, row after row.
    Fields(&'a [Raw<'a>]),
    Printed(&'a PrintedRows),
}

/// Where a row came from. Earlier rows sort first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RowName {
    Key(Vec<u8>),
    Place(Place),
}

impl<'a> WeightedBatch<'a> {
    pub(crate) fn of_columns(
        len: usize,
        columns: &'a [Column<'a>],
        name: &'a dyn Fn(usize) -> RowName,
    ) -> Self {
        Self { len, width: columns.len(), layout: BatchLayout::Columns(columns, name), weights: &[] }
    }

    /// Columns that an operator has made, whose rows have no place in a source.
    pub(crate) fn of_results(len: usize, columns: &'a [Column<'a>]) -> Self {
        Self::of_columns(len, columns, &|_| RowName::Key(Vec::new()))
    }

    /// The columns of a batch from an operator that has [`bulk_threads`](crate::operator::Operator::bulk_threads).
    #[inline]
    pub(crate) fn typed(&self) -> &'a [Column<'a>] {
        let BatchLayout::Columns(columns, _) = self.layout else {
            unreachable!("bulk input is in typed columns")
        };
        columns
    }

    #[inline]
    pub(crate) fn of_printed(rows: &'a PrintedRows, width: usize) -> Self {
        Self { len: rows.len(), width, layout: BatchLayout::Printed(rows), weights: rows.weights() }
    }

    /// Whether `row` is added, rather than taken away.
    #[inline]
    pub(crate) fn enters(&self, row: usize) -> bool {
        self.weights.get(row).is_none_or(|&weight| weight > 0)
    }

    #[inline(always)]
    pub(crate) fn value(&self, row: usize, column: usize) -> Value<'a> {
        match self.layout {
            BatchLayout::Fields(fields) => short_integer(fields[row * self.width + column])
                .map_or_else(|| self.any_value(row, column), Value::from),
            _ => self.any_value(row, column),
        }
    }

    fn any_value(&self, row: usize, column: usize) -> Value<'a> {
        let raw = match self.layout {
            BatchLayout::Fields(fields) => fields[row * self.width + column],
            BatchLayout::Columns(columns, _) => return columns[column].value(row),
            BatchLayout::Printed(rows) => {
                printed::values(rows.row(row)).nth(column).map_or(Raw::NULL, Raw::from_valid)
            }
        };
        raw.value()
    }

    /// Appends the first `columns` of `row` as a [printed] row.
    #[inline]
    pub(crate) fn print(&self, row: usize, columns: usize, out: &mut Vec<u8>) {
        for column in 0..columns {
            put_value(out, |out| match self.layout {
                BatchLayout::Fields(fields) if is_as_printed(fields[row * self.width + column]) => {
                    out.extend_from_slice(fields[row * self.width + column].as_bytes());
                }
                _ => self.any_value(row, column).write_json(out),
            });
        }
    }

    /// All of `row` as a printed row, which is made in `buffer` if need be.
    #[inline]
    pub(crate) fn printed<'b>(&'b self, row: usize, buffer: &'b mut Vec<u8>) -> &'b [u8] {
        if let BatchLayout::Printed(rows) = self.layout {
            return rows.row(row);
        }
        buffer.clear();
        self.print(row, self.width, buffer);
        buffer
    }

    /// Whether `row` is plainly like the one before in its first `columns`. False says nothing.
    #[inline]
    pub(crate) fn repeats(&self, row: usize, columns: usize) -> bool {
        let BatchLayout::Fields(fields) = self.layout else { return false };
        row > 0 && fields[(row - 1) * self.width..][..columns] == fields[row * self.width..][..columns]
    }
}

#[inline(always)]
fn short_integer(raw: Raw<'_>) -> Option<i64> {
    let digits = Some(raw.as_bytes()).filter(|digits| digits.len() <= 18)?;
    digits
        .iter()
        .try_fold(0, |number, digit| digit.is_ascii_digit().then(|| number * 10 + i64::from(digit - b'0')))
}

/// Most values are stored as they print, and need no parsing.
#[inline]
fn is_as_printed(raw: Raw<'_>) -> bool {
    match raw.as_bytes() {
        text @ [b'"', ..] => !text.contains(&b'\\'),
        other => other.len() <= 18 && other.iter().all(u8::is_ascii_digit),
    }
}

impl fmt::Display for RowName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(key) => write!(f, "the row {:?}", String::from_utf8_lossy(key)),
            Self::Place(place) => place.fmt(f),
        }
    }
}
