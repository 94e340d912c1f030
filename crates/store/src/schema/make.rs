//! Makes a declared table's row from a record: its defaults, its key, and for CSV its types.

use std::borrow::Cow;
use std::time::SystemTime;

use keyfold_formats::is_missing_cell;
use keyfold_rows::Raw;
use keyfold_table::{Error, Result};
use keyfold_wire::write_json_string;

use super::{Column, ColumnDefault, ColumnType, Schema};

/// What [`ColumnDefault::Now`] gives a record.
#[derive(Clone, Copy)]
pub(crate) struct Now<'a> {
    pub(crate) time: SystemTime,
    /// The row that the record replaces. Its value is kept in place of `time`.
    pub(crate) stored: Option<&'a [u8]>,
}

impl Schema {
    /// The row for `record`, a JSON object, with the default of each column that it leaves out. It gives the row's
    /// key too, if there is a primary key. `now` is the time for [`ColumnDefault::Now`].
    pub fn make_row(&self, record: &[u8], now: SystemTime) -> Result<(Option<Vec<u8>>, Vec<u8>)> {
        let (mut key, mut row) = (Vec::new(), Vec::new());
        let now = Now { time: now, stored: None };
        let has_key = self.write_row(record, false, now, &mut key, &mut row).map_err(Error::invalid)?;
        Ok((has_key.then_some(key), row))
    }

    /// Checks `row` as it is, with no defaults, and gives its key if there is a primary key.
    pub(crate) fn key_of(&self, row: &[u8]) -> Result<Option<Vec<u8>>, String> {
        let (cells, mut key) = (self.cells(row)?, Vec::new());
        self.check_cells(&cells)?;
        Ok(self.write_key(|place| cells[place].unwrap_or_default(), &mut key)?.then_some(key))
    }

    /// [`make_row`](Self::make_row) into empty buffers, and true if it wrote a key. With `is_csv`, text is read as its column's type.
    pub(crate) fn write_row(
        &self,
        record: &[u8],
        is_csv: bool,
        now: Now<'_>,
        key: &mut Vec<u8>,
        row: &mut Vec<u8>,
    ) -> Result<bool, String> {
        let cells = self.cells(record)?;
        // On Kafka, another program may have stored a row that does not fit.
        let stored =
            now.stored.and_then(|row| self.cells(row).ok()).filter(|row| self.check_cells(row).is_ok());
        let changed = |(place, column): (usize, &Column)| match (cells[place], &stored) {
            (Some(cell), _) => is_csv.then(|| read_cell(column.kind, cell)).flatten(),
            (None, Some(stored)) if column.default == Some(ColumnDefault::Now) => {
                stored[place].map(|cell| cell.as_bytes().into())
            }
            (None, _) => default_of(column, now.time),
        };
        let changes = Vec::from_iter(self.columns.iter().enumerate().map(changed));
        let cells =
            cells.iter().zip(&changes).map(|(cell, change)| change.as_deref().map(Raw::from_valid).or(*cell));
        let cells: super::Cells<'_> = cells.collect();
        // The key comes first, so that a caller can name the row that is refused.
        let has_key = self.write_key(|place| cells[place].unwrap_or_default(), key);
        self.check_cells(&cells)?;
        if changes.iter().all(Option::is_none) {
            row.extend_from_slice(record);
        } else {
            for (column, cell) in self.columns.iter().zip(&cells) {
                let Some(cell) = cell else { continue };
                row.push(if row.is_empty() { b'{' } else { b',' });
                write_json_string(row, column.name.as_bytes());
                row.push(b':');
                cell.write_compact(row);
            }
            row.push(b'}');
        }
        has_key
    }
}

/// What starts a generated key. With a rising number of 12 hexadecimal digits after it, keys sort as they were made.
pub(crate) fn generated_key_prefix(now: SystemTime, nonce: u32) -> String {
    let time = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis();
    format!("{time:012x}-{nonce:08x}-")
}

/// The JSON of the column's default, if it has one.
pub(crate) fn default_of(column: &Column, now: SystemTime) -> Option<Vec<u8>> {
    Some(match column.default.as_ref()? {
        ColumnDefault::Json(text) => text.trim().into(),
        ColumnDefault::Now => {
            let time = humantime::format_rfc3339_millis(now.max(SystemTime::UNIX_EPOCH)).to_string();
            let time = match column.kind {
                ColumnType::Date => time.split('T').next()?,
                ColumnType::Timestamp => time.trim_end_matches('Z'),
                _ => &time,
            };
            format!("\"{time}\"").into()
        }
    })
}

/// The JSON that a CSV cell stands for in a column of this `kind`, unless it is that already or fits no reading.
/// Numbers have been read by then, since the decimal mark is a matter of the whole file.
fn read_cell(kind: ColumnType, cell: Raw<'_>) -> Option<Vec<u8>> {
    if matches!(kind, ColumnType::Text(_)) {
        return None;
    }
    let text = cell.text()?;
    let trimmed = text.trim();
    let json: Cow<'_, str> = match kind {
        _ if is_missing_cell(trimmed.as_bytes()) => "null".into(),
        ColumnType::Boolean => match &*trimmed.to_ascii_lowercase() {
            "true" | "t" | "yes" | "y" | "on" | "1" => "true".into(),
            "false" | "f" | "no" | "n" | "off" | "0" => "false".into(),
            _ => return None,
        },
        ColumnType::Json => Raw::parse(trimmed.as_bytes()).map(|_| trimmed)?.into(),
        _ if trimmed.len() < text.len() => serde_json::Value::from(trimmed).to_string().into(),
        _ => return None,
    };
    Some(json.into_owned().into())
}
