//! Finding the value that spoiled a sum, to name it in an error.

use keyfold_group::{CellError, check_summable};
use keyfold_message::Message;
use keyfold_rows::Column;
use keyfold_table::Error;

use crate::batch::RowName;

/// So many characters of a value are quoted in a message.
const QUOTED_CHARS: usize = 60;

/// A value that cannot be summed. The one in the earliest row sorts first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Unsummable {
    row: RowName,
    pub(super) column: usize,
    value: String,
    error: CellError,
}

impl Unsummable {
    /// The first among so many `rows` of the `summed` columns.
    pub(super) fn find(
        rows: usize,
        columns: &[Column<'_>],
        summed: &[usize],
        name: &dyn Fn(usize) -> RowName,
    ) -> Option<Self> {
        let firsts = summed.iter().filter_map(|&column| match columns[column] {
            Column::Numbers { .. } => None,
            values => {
                (0..rows).find_map(|row| Some((row, column, check_summable(&values.value(row)).err()?)))
            }
        });
        let (row, column, error) = firsts.min()?;
        let mut value = columns[column].value(row).to_string();
        if let Some((cut, _)) = value.char_indices().nth(QUOTED_CHARS) {
            value.replace_range(cut.., "…");
        }
        Some(Self { row: name(row), column, value, error })
    }

    /// In a CSV file one cell makes its whole column text, and `why_text` then names that one.
    pub(super) fn to_error(&self, field: &str, why_text: Option<Message>) -> Error {
        let Self { row, value, error, .. } = self;
        let why = why_text.unwrap_or_else(|| format!("{error} ({row} has {value})").into());
        Error::invalid(format!("cannot sum or average the field {field:?}: ")).followed_by(why)
    }
}
