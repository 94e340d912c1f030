//! What is known of values before a query runs.

use std::fmt;
use std::ops::BitOr;

use keyfold_wire::Value;

/// The type of an expression.
///
/// Whatever the type, a value is a [`Value`], and has one form that sorts as it should. So joins, groups and sorts
/// know nothing of types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Type {
    /// A quoted literal, a null or a parameter that is text, which takes the type of what is beside it.
    Unknown,
    /// A field that is not declared. Each row's value has its own kind.
    Any,
    /// True or false.
    Boolean,
    /// An exact decimal.
    Number,
    /// UTF-8.
    Text,
    /// Text such as `2024-02-29`.
    Date,
    /// Text such as `2024-02-29T13:05:00.5`.
    Timestamp,
    /// Text such as `2024-02-29T13:05:00.5+00:00`, always in UTC.
    TimestampTz,
    /// Months, days and seconds, as text that sorts by their length. A result shows it in ISO 8601.
    Interval,
    /// Any value. JSON's null is null.
    Json,
}

impl Type {
    /// Whether it is a date or either timestamp.
    pub fn is_time(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp | Self::TimestampTz)
    }

    /// Whether each row's value has its own kind.
    pub fn is_dynamic(self) -> bool {
        matches!(self, Self::Any | Self::Json)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unknown => "unknown",
            Self::Any => "any",
            Self::Boolean => "boolean",
            Self::Number => "numeric",
            Self::Text => "text",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::TimestampTz => "timestamptz",
            Self::Interval => "interval",
            Self::Json => "json",
        })
    }
}

/// A set of the kinds of [`Value`] other than null.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kinds(u8);

impl Kinds {
    /// The empty set.
    pub const NONE: Self = Self(0);
    /// True and false.
    pub const BOOLEAN: Self = Self(1);
    /// Numbers.
    pub const NUMBER: Self = Self(2);
    /// Text.
    pub const TEXT: Self = Self(4);
    /// Arrays and objects.
    pub const JSON: Self = Self(8);
    /// Every kind.
    pub const ALL: Self = Self(15);

    /// The kind of `value`, or none for null.
    pub fn of(value: &Value<'_>) -> Self {
        match value {
            Value::Null => Self::NONE,
            Value::Bool(_) => Self::BOOLEAN,
            Value::Number(_) => Self::NUMBER,
            Value::Text(_) => Self::TEXT,
            Value::Json(_) => Self::JSON,
        }
    }

    /// Whether a kind is in both.
    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// The set as it is stored.
    pub fn bits(self) -> u8 {
        self.0
    }

    /// The set that was stored as `bits`.
    pub fn from_bits(bits: u8) -> Option<Self> {
        (bits <= Self::ALL.0).then_some(Self(bits))
    }
}

impl BitOr for Kinds {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
