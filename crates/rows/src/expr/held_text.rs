//! Limits the text that a call's arguments, or a query's columns, hold at once. Each may be within its own limit, and there may be thousands.

use keyfold_scalar::{MAX_BATCH_BYTES, Vector};
use keyfold_wire::Value;

use crate::sql::text_len;

/// Enough for two of the longest values that a table can have.
const MAX_ROW_BYTES: usize = 128 << 20;

/// The bytes of text in some values.
#[derive(Clone, Copy, Debug, Default)]
pub struct HeldText {
    /// On average, for a batch.
    per_row: usize,
    in_all: usize,
}

impl HeldText {
    /// Counts the value of one row.
    #[inline]
    pub(super) fn add_value(&mut self, value: &Value<'_>) -> Result<(), &'static str> {
        self.add(text_len(value), 1)
    }

    /// Counts the text that `vector` owns.
    pub fn add_vector(&mut self, vector: &Vector<'_>, rows: usize) -> Result<(), &'static str> {
        use std::borrow::Cow::Owned;
        match vector {
            Vector::Constant(value) => self.add_value(value),
            Vector::Texts { bytes: Owned(bytes), .. } | Vector::CodedTexts { bytes: Owned(bytes), .. } => {
                self.add(bytes.len(), rows)
            }
            Vector::Values(Owned(values)) => self.add(values.iter().map(text_len).sum(), rows),
            _ => Ok(()),
        }
    }

    /// Counts the value of one of so many `rows`.
    pub fn add_one_of(&mut self, value: &Value<'_>, rows: usize) -> Result<(), &'static str> {
        self.add(text_len(value), rows)
    }

    #[inline]
    fn add(&mut self, bytes: usize, rows: usize) -> Result<(), &'static str> {
        *self = Self { per_row: self.per_row + bytes / rows, in_all: self.in_all + bytes };
        if self.per_row > MAX_ROW_BYTES {
            Err("the arguments of a function may have at most 128 MiB of text")
        } else if self.in_all > MAX_BATCH_BYTES {
            Err("an expression makes more than 512 MiB of text for one batch of rows")
        } else {
            Ok(())
        }
    }
}
