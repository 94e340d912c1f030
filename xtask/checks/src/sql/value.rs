//! The types and values of random tables and queries.

use std::fmt;

use jiff::civil::DateTime;

use super::decimal::Decimal;

/// The type of a column or an expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// A whole number.
    Integer,
    /// An exact decimal. The results of `/` and `avg` count as exact, since their rounding is defined.
    Numeric,
    /// UTF-8.
    Text,
    /// True or false.
    Boolean,
    /// A day.
    Date,
    /// A day and a time.
    Timestamp,
    /// An instant.
    TimestampTz,
    /// A document, held as its text. Queries only reach into it.
    Json,
    /// A number whose last digits may differ between engines. Only a query's final result has one.
    Float,
}

impl Type {
    /// The types that can be compared, grouped and sorted.
    pub(super) const ORDERED: [Self; 7] = [
        Self::Integer,
        Self::Numeric,
        Self::Text,
        Self::Boolean,
        Self::Date,
        Self::Timestamp,
        Self::TimestampTz,
    ];

    /// Whether a value of this type can stand where `wanted` is asked for.
    pub(super) fn fits(self, wanted: Self) -> bool {
        self == wanted || (self, wanted) == (Self::Integer, Self::Numeric)
    }

    /// Names for columns of these types, such as `i1`, `s1`, `i2`. Columns of one name have one type, as USING needs.
    pub(super) fn column_names(types: &[Self]) -> Vec<String> {
        let name = |(index, kind): (usize, &Self)| {
            let place = types[..=index].iter().filter(|other| *other == kind).count();
            format!("{}{place}", char::from(b"insbdtzjf"[*kind as usize]))
        };
        types.iter().enumerate().map(name).collect()
    }
}

/// One cell. Values of one type sort as in SQL, with null last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    /// True or false.
    Boolean(bool),
    /// Any number.
    Number(Decimal),
    /// Text, or a JSON document.
    Text(String),
    /// A timestamp, a date as its midnight, or an instant in UTC.
    Time(DateTime),
    /// Null.
    Null,
}

/// The cells of a row.
pub type Row = Vec<Value>;

impl Value {
    pub(super) fn integer(integer: i64) -> Self {
        Self::Number(Decimal::new(integer, 0))
    }

    /// Reads what keyfold or PostgreSQL prints for a value of type `kind` that is not null.
    pub(super) fn parse(text: &str, kind: Type) -> Option<Self> {
        match kind {
            Type::Integer | Type::Numeric | Type::Float => Decimal::parse(text).map(Self::Number),
            Type::Text | Type::Json => Some(Self::Text(text.into())),
            Type::Boolean => Some(Self::Boolean(text.starts_with('t'))),
            Type::Date | Type::Timestamp | Type::TimestampTz => {
                let has_its_parts = (text.contains(':'), text.contains("+00"))
                    == (kind != Type::Date, kind == Type::TimestampTz);
                text.parse().ok().filter(|_| has_its_parts).map(Self::Time)
            }
        }
    }

    /// Its text as a value of type `kind`, without quotes.
    pub(super) fn spelled(&self, kind: Type) -> String {
        match (self, kind) {
            (Self::Time(time), Type::Date) => time.date().to_string(),
            (Self::Time(time), Type::TimestampTz) => format!("{time}+00:00"),
            _ => self.to_string(),
        }
    }

    pub(super) fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// True, false or unknown.
    pub(super) fn truth(&self) -> Option<bool> {
        if let Self::Boolean(truth) = self { Some(*truth) } else { None }
    }

    pub(super) fn number(&self) -> Option<&Decimal> {
        if let Self::Number(number) = self { Some(number) } else { None }
    }

    pub(super) fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub(super) fn time(&self) -> Option<DateTime> {
        if let Self::Time(time) = self { Some(*time) } else { None }
    }
}

impl From<Option<bool>> for Value {
    fn from(truth: Option<bool>) -> Self {
        truth.map_or(Self::Null, Self::Boolean)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean(truth) => truth.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
            Self::Time(time) => time.fmt(f),
            Self::Null => f.write_str("NULL"),
        }
    }
}
