//! The types that a result's columns and a statement's parameters are announced with.

use std::fmt;

use keyfold_wire::Value;

use crate::Type;

/// A type as SQL's clients know it. Unlike a [`Type`], it tells integers from other numbers, and is never unknown.
///
/// The numbers are in order, from the narrowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[expect(missing_docs, reason = "each is the SQL type of that name")]
pub enum SqlType {
    SmallInt,
    Integer,
    BigInt,
    Numeric,
    Real,
    Double,
    Boolean,
    Text,
    Date,
    Timestamp,
    TimestampTz,
    Interval,
    Json,
}

impl SqlType {
    /// The type of a constant. Null has none.
    pub fn of(value: &Value<'_>) -> Option<Self> {
        Some(match value {
            Value::Null => return None,
            Value::Bool(_) => Self::Boolean,
            Value::Number(number) => match number.as_i64().map(i32::try_from) {
                Some(Ok(_)) => Self::Integer,
                Some(Err(_)) => Self::BigInt,
                None => Self::Numeric,
            },
            Value::Text(_) => Self::Text,
            Value::Json(_) => Self::Json,
        })
    }

    /// The type of number that the cast `function` makes.
    pub fn made_by(function: &str) -> Option<Self> {
        Some(match function.strip_prefix("try_").unwrap_or(function) {
            "cast_smallint" => Self::SmallInt,
            "cast_integer" => Self::Integer,
            "cast_bigint" => Self::BigInt,
            "cast_real" => Self::Real,
            "cast_double" => Self::Double,
            "cast_numeric" | "cast_decimal" => Self::Numeric,
            _ => return None,
        })
    }

    /// Whether its values are numbers.
    pub fn is_number(self) -> bool {
        self <= Self::Double
    }

    /// Whether its values are whole numbers.
    pub fn is_integer(self) -> bool {
        self <= Self::BigInt
    }

    /// The narrowest type that holds the values of both. JSON holds any.
    #[must_use]
    pub fn widened(self, other: Self) -> Self {
        match self.max(other) {
            _ if self == other => self,
            Self::Real => Self::Double,
            wider if wider.is_number() => wider,
            _ => Self::Json,
        }
    }
}

/// The type that holds every value of `ty`.
impl From<Type> for SqlType {
    fn from(ty: Type) -> Self {
        match ty {
            Type::Unknown | Type::Text => Self::Text,
            Type::Any | Type::Json => Self::Json,
            Type::Boolean => Self::Boolean,
            Type::Number => Self::Numeric,
            Type::Date => Self::Date,
            Type::Timestamp => Self::Timestamp,
            Type::TimestampTz => Self::TimestampTz,
            Type::Interval => Self::Interval,
        }
    }
}

impl fmt::Display for SqlType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SmallInt => "smallint",
            Self::Integer => "integer",
            Self::BigInt => "bigint",
            Self::Numeric => "numeric",
            Self::Real => "real",
            Self::Double => "double precision",
            Self::Boolean => "boolean",
            Self::Text => "text",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::TimestampTz => "timestamptz",
            Self::Interval => "interval",
            Self::Json => "json",
        })
    }
}
