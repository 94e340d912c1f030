//! What a scan can read of a row.

use std::fmt;

use keyfold_rows::{Raw, Value};

use crate::matches::Stamp;

/// What a scan reads of a row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ScanColumn {
    /// A field, whose name may carry a cast.
    Field(String),
    /// Its key as text, or null if that is not UTF-8. In a file it is the record's place, such as `line 7`.
    Key,
    /// Its value as [`Type::Json`](keyfold_rows::Type::Json). One that is no JSON is text, or null if it is not UTF-8.
    Value,
    /// Its version. It is null in a file, and in a write that is not yet committed.
    Version,
    /// When it was written, as [`Type::TimestampTz`](keyfold_rows::Type::TimestampTz), or null likewise.
    Timestamp,
}

impl ScanColumn {
    /// The name of its field, if it is one.
    pub fn as_field(&self) -> Option<&str> {
        if let Self::Field(name) = self { Some(name) } else { None }
    }

    /// Its value in a row, unless it is a field.
    #[inline]
    pub(super) fn read<'a>(&self, key: &'a [u8], value: &'a [u8], stamp: Stamp) -> Value<'a> {
        match (self, stamp) {
            (Self::Key, _) => text_or_null(key),
            (Self::Value, _) => whole_value(value),
            (Self::Version, Some(stamp)) => Value::from(stamp.version as i64),
            (Self::Timestamp, Some(stamp)) => TimestampText::default().of(stamp.timestamp).into_owned(),
            _ => Value::Null,
        }
    }
}

impl fmt::Display for ScanColumn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Field(name) => name,
            Self::Key => "_key",
            Self::Value => "_value",
            Self::Version => "_version",
            Self::Timestamp => "_timestamp",
        })
    }
}

/// What [`ScanColumn::Value`] gives for a row with these bytes.
pub fn whole_value(row: &[u8]) -> Value<'_> {
    Raw::parse(row).map_or_else(|| text_or_null(row), Raw::value)
}

pub(super) fn text_or_null(bytes: &[u8]) -> Value<'_> {
    str::from_utf8(bytes).map_or(Value::Null, Value::from)
}

/// Spells the timestamps of rows. Those of one commit are the same, so it keeps the last.
#[derive(Debug, Default)]
pub(super) struct TimestampText(Option<(i64, Option<String>)>);

impl TimestampText {
    /// It is null outside the years 1 to 9999.
    pub(super) fn of(&mut self, milliseconds: i64) -> Value<'_> {
        self.0.take_if(|(last, _)| *last != milliseconds);
        let (_, text) = self.0.get_or_insert_with(|| {
            let text = jiff::Timestamp::from_millisecond(milliseconds).ok().map(|time| time.to_string());
            let text = text.filter(|text| text.as_str() >= "0001");
            (milliseconds, text.map(|text| text.replace('Z', "+00:00")))
        });
        text.as_deref().map_or(Value::Null, Value::from)
    }
}
