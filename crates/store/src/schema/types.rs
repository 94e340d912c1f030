//! The types of declared columns, and the JSON values that each takes.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use keyfold_formats::quoted;
use keyfold_rows::parse::{is_date, is_timestamp};
use keyfold_rows::{Cast, FieldKind, Number, Raw, SqlType};
use keyfold_table::{Error, Result};

/// The most digits that a `numeric(p,s)` may be declared with.
const MAX_PRECISION: u16 = 1000;

/// What a declared column holds. It parses from, and prints as, PostgreSQL's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ColumnType {
    /// `true` or `false`.
    Boolean,
    /// A whole number that fits 16 bits.
    SmallInt,
    /// A whole number that fits 32 bits.
    Integer,
    /// A whole number that fits 64 bits.
    BigInt,
    /// An exact decimal, perhaps with a precision and a scale. A number that needs rounding is refused.
    Numeric(Option<(u16, u16)>),
    /// A number in the range of a 32-bit float.
    Real,
    /// A number in the range of a 64-bit float.
    Double,
    /// A string, perhaps of at most so many characters.
    Text(Option<u32>),
    /// A string such as `"2024-02-29"`.
    Date,
    /// A string such as `"2024-02-29 13:05:00"`.
    Timestamp,
    /// A string such as `"2024-02-29T13:05:00+01:00"`. Without an offset it is in UTC.
    TimestampTz,
    /// Any JSON value.
    Json,
}

impl ColumnType {
    /// Whether its values are JSON numbers.
    pub fn is_number(self) -> bool {
        self.integer_bits().is_some() || matches!(self, Self::Numeric(_) | Self::Real | Self::Double)
    }

    pub(crate) fn integer_bits(self) -> Option<u32> {
        match self {
            Self::SmallInt => Some(16),
            Self::Integer => Some(32),
            Self::BigInt => Some(64),
            _ => None,
        }
    }

    pub(super) fn field_kind(self) -> FieldKind {
        match self {
            Self::Timestamp => FieldKind::Cast(Cast::Timestamp),
            Self::TimestampTz => FieldKind::Cast(Cast::TimestampTz),
            Self::Date => FieldKind::Date,
            Self::Json => FieldKind::Nested,
            Self::Boolean => FieldKind::Boolean,
            Self::Text(_) => FieldKind::Text,
            Self::SmallInt | Self::Integer | Self::BigInt | Self::Numeric(_) | Self::Real | Self::Double => {
                FieldKind::Number
            }
        }
    }

    /// What `value` puts in a primary key. Equal values give equal text.
    pub(super) fn key_part(self, value: Raw<'_>) -> Cow<'_, [u8]> {
        let respelled = match (self, self.field_kind()) {
            (Self::Numeric(_), _) => Number::parse_bytes(value.as_bytes()).map(|number| number.to_string()),
            (_, FieldKind::Cast(cast)) => cast.apply(&value.value()).as_str().map(String::from),
            _ => None,
        };
        respelled
            .map(|text| text.into_bytes().into())
            .or_else(|| value.text_bytes())
            .unwrap_or(value.as_bytes().into())
    }

    pub(super) fn check_limits(self) -> Result<()> {
        match self {
            Self::Numeric(Some((precision, scale)))
                if !(1..=MAX_PRECISION).contains(&precision) || scale > precision =>
            {
                Err(Error::invalid(format!(
                    "{self} is not a type: the precision is 1 to {MAX_PRECISION}, and the scale is no greater"
                )))
            }
            Self::Text(Some(0)) => {
                Err(Error::invalid(format!("{self} is not a type: the length is 1 or more")))
            }
            _ => Ok(()),
        }
    }

    /// Says why `value`, which is not null, is not of this type.
    #[inline]
    pub(crate) fn check(self, value: Raw<'_>) -> Result<(), &'static str> {
        let require = |holds: bool, cause| if holds { Ok(()) } else { Err(cause) };
        let number = || Number::parse_bytes(value.as_bytes()).ok_or("is not a number");
        let text = || value.text_bytes().ok_or("is not text");
        match self {
            Self::Boolean => {
                require(matches!(value.as_bytes(), b"true" | b"false"), "is neither true nor false")
            }
            Self::SmallInt | Self::Integer | Self::BigInt => {
                let (number, spare_bits) = (number()?, 64 - self.integer_bits().unwrap_or(64));
                match number.as_i64() {
                    Some(whole) if whole << spare_bits >> spare_bits == whole => Ok(()),
                    _ if number.with_digits(|digits| digits.exponent() < 0) => Err("is not a whole number"),
                    _ => Err("is out of range"),
                }
            }
            Self::Numeric(None) => number().map(drop),
            Self::Numeric(Some((precision, scale))) => number()?.with_digits(|digits| {
                let (is_zero, whole_digits) = (digits.count() == 0, i64::from(precision) - i64::from(scale));
                require(
                    is_zero || digits.exponent() >= -i64::from(scale),
                    "has too many digits after the point",
                )?;
                require(is_zero || digits.point() <= whole_digits, "has too many digits before the point")
            }),
            Self::Real => require((number()?.to_f64() as f32).is_finite(), "is out of range"),
            Self::Double => require(number()?.to_f64().is_finite(), "is out of range"),
            Self::Text(None) => text().map(drop),
            Self::Text(Some(most)) => {
                let text = value.text().ok_or("is not text")?;
                require(text.chars().nth(most as usize).is_none(), "is too long")
            }
            Self::Date => require(is_date(&text()?), "is not a date such as 2024-02-29"),
            Self::Timestamp | Self::TimestampTz => {
                require(is_timestamp(&text()?), "is not a timestamp such as 2024-02-29T13:05:00Z")
            }
            Self::Json => Ok(()),
        }
    }
}

impl From<ColumnType> for SqlType {
    fn from(kind: ColumnType) -> Self {
        match kind {
            ColumnType::Boolean => Self::Boolean,
            ColumnType::SmallInt => Self::SmallInt,
            ColumnType::Integer => Self::Integer,
            ColumnType::BigInt => Self::BigInt,
            ColumnType::Numeric(_) => Self::Numeric,
            ColumnType::Real => Self::Real,
            ColumnType::Double => Self::Double,
            ColumnType::Text(_) => Self::Text,
            ColumnType::Date => Self::Date,
            ColumnType::Timestamp => Self::Timestamp,
            ColumnType::TimestampTz => Self::TimestampTz,
            ColumnType::Json => Self::Json,
        }
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Numeric(Some((precision, scale))) => write!(f, "numeric({precision},{scale})"),
            Self::Text(Some(most)) => write!(f, "varchar({most})"),
            plain => SqlType::from(plain).fmt(f),
        }
    }
}

impl FromStr for ColumnType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parsed = parse(&text.to_ascii_lowercase()).ok_or_else(|| {
            if text.trim().to_ascii_lowercase().ends_with("serial") {
                let advice = "choose ids in your program, or declare no primary key and have each row's _key generated";
                return Error::invalid(format!("{} is not a type, since there are no sequences: {advice}", quoted(text.trim())));
            }
            Error::invalid(format!(
                "{} is not a type: use boolean, smallint, integer, bigint, numeric, numeric(P,S), real, double, \
                 text, varchar(N), date, timestamp, timestamptz or json",
                quoted(text.trim())
            ))
        })?;
        parsed.check_limits().map(|()| parsed)
    }
}

fn parse(text: &str) -> Option<ColumnType> {
    use ColumnType::*;
    let (name, sizes) = match text.split_once('(') {
        Some((name, rest)) => (name, rest.trim_end().strip_suffix(')')?.split(',').map(str::trim).collect()),
        None => (text, Vec::new()),
    };
    Some(match (&*Vec::from_iter(name.split_whitespace()).join(" "), &sizes[..]) {
        ("boolean" | "bool", []) => Boolean,
        ("smallint" | "int2", []) => SmallInt,
        ("integer" | "int" | "int4", []) => Integer,
        ("bigint" | "int8", []) => BigInt,
        ("numeric" | "decimal", []) => Numeric(None),
        ("numeric" | "decimal", [precision]) => Numeric(Some((precision.parse().ok()?, 0))),
        ("numeric" | "decimal", [precision, scale]) => {
            Numeric(Some((precision.parse().ok()?, scale.parse().ok()?)))
        }
        ("real" | "float4", []) => Real,
        ("double precision" | "double" | "float" | "float8", []) => Double,
        ("float", [bits]) => match bits.parse().ok()? {
            1..=24_u8 => Real,
            25..=53 => Double,
            _ => return None,
        },
        ("text" | "varchar" | "character varying", []) => Text(None),
        ("varchar" | "character varying", [most]) => Text(Some(most.parse().ok()?)),
        ("date", []) => Date,
        ("timestamp" | "timestamp without time zone", []) => Timestamp,
        ("timestamptz" | "timestamp with time zone", []) => TimestampTz,
        ("json" | "jsonb", []) => Json,
        _ => return None,
    })
}
