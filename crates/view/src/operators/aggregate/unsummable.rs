//! Finding the value that spoiled a sum, to name it in an error.

use keyfold_group::{CellError, check_summable};
use keyfold_message::Message;
use keyfold_rows::{Column, RowError};
use keyfold_table::Error;

use crate::batch::{BatchLayout, RowName, WeightedBatch};

/// So many characters of a value are quoted in a message.
const QUOTED_CHARS: usize = 60;

/// A value that cannot be summed. The one in the earliest row sorts first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Unsummable {
    row: RowName,
    pub(super) column: usize,
    value: String,
    error: CellError,
    /// Its place in its batch.
    place: usize,
}

/// The first in the `summed` columns of `batch`.
pub(super) fn find_unsummable(batch: &WeightedBatch<'_>, summed: &[usize]) -> Option<Unsummable> {
    let BatchLayout::Columns(columns, name) = batch.layout else {
        unreachable!("bulk input is in typed columns")
    };
    let firsts = summed.iter().filter_map(|&column| match columns[column] {
        Column::Numbers { .. } => None,
        values => {
            (0..batch.len).find_map(|row| Some((row, column, check_summable(&values.value(row)).err()?)))
        }
    });
    let (place, column, error) = firsts.min()?;
    let mut value = columns[column].value(place).to_string();
    if let Some((cut, _)) = value.char_indices().nth(QUOTED_CHARS) {
        value.replace_range(cut.., "…");
    }
    Some(Unsummable { row: name(place), column, value, error, place })
}

impl Unsummable {
    pub(super) fn to_row_error(&self) -> RowError {
        RowError { row: self.place, message: format!("cannot aggregate {}: {}", self.value, self.error) }
    }

    /// In a CSV file one cell makes its whole column text, and `why_text` then names that one.
    pub(super) fn to_error(&self, field: &str, why_text: Option<Message>) -> Error {
        let Self { row, value, error, .. } = self;
        let why = why_text.unwrap_or_else(|| format!("{error} ({row} has {value})").into());
        Error::invalid(format!("cannot sum or average the field {field:?}: ")).followed_by(why)
    }
}
