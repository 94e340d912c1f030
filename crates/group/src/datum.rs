//! What aggregators take and give.

use std::cmp::Ordering;
use std::fmt;

use keyfold_wire::{DecodeError, Number, Reader, Value, varint, write_json_string};

/// A field's value, or a binary float.
///
/// A finite float compares and prints as the shortest decimal that reads back as it. Negative
/// infinity sorts below every number, and infinity and then NaN above. These three print as strings.
#[derive(Clone, Debug)]
pub enum Datum<'a> {
    /// Null, a boolean, an exact decimal, text or nested JSON.
    Value(Value<'a>),
    /// A binary float.
    Float(f64),
}

/// The result of one aggregator for one group.
pub type Cell<'a> = Result<Datum<'a>, CellError>;

/// Why a group has no sum or average. It lasts as long as such a value is in the group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum CellError {
    /// A value is neither a number nor null.
    #[error("a value is not a number")]
    NotANumber,
    /// A number has a digit more than 10,000 places from the decimal point.
    #[error("a number has a digit more than 10,000 places from the decimal point")]
    OutOfRange,
}

/// Where a datum stands in the order, before values are compared.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    BelowNumbers,
    NegativeInfinity,
    Number,
    Infinity,
    NaN,
    AboveNumbers,
    Error,
}

impl<'a> Datum<'a> {
    /// The null value.
    pub const NULL: Self = Self::Value(Value::Null);

    /// Whether this is null.
    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Value(Value::Null))
    }

    /// Copies what is borrowed.
    #[inline]
    pub fn into_owned(self) -> Datum<'static> {
        match self {
            Self::Value(value) => Datum::Value(value.into_owned()),
            Self::Float(float) => Datum::Float(float),
        }
    }

    /// Lends the value that this prints as.
    #[inline]
    pub fn with_value<T>(&self, read: impl FnOnce(&Value<'_>) -> T) -> T {
        match self {
            Self::Value(value) => read(value),
            Self::Float(float) => read(&Value::from(*float)),
        }
    }

    #[inline]
    fn class(&self) -> Class {
        match self {
            Self::Value(Value::Null | Value::Bool(_)) => Class::BelowNumbers,
            Self::Value(Value::Number(_)) => Class::Number,
            Self::Value(_) => Class::AboveNumbers,
            Self::Float(float) if float.is_finite() => Class::Number,
            Self::Float(float) if float.is_nan() => Class::NaN,
            Self::Float(float) if *float > 0.0 => Class::Infinity,
            Self::Float(_) => Class::NegativeInfinity,
        }
    }
}

/// Appends `cell` as JSON. An error is `{"error":"…"}`.
#[inline]
pub fn write_cell(out: &mut Vec<u8>, cell: &Cell<'_>) {
    match cell {
        Ok(Datum::Float(float)) => Value::write_float(*float, out),
        Ok(Datum::Value(value)) => value.write_json(out),
        Err(error) => {
            out.extend_from_slice(b"{\"error\":");
            write_json_string(out, error.to_string().as_bytes());
            out.push(b'}');
        }
    }
}

/// Appends prefix-free bytes that sort as cells do, errors last.
pub(crate) fn put_sortable(out: &mut Vec<u8>, cell: &Cell<'_>) {
    match cell {
        Ok(datum) => {
            out.push(datum.class() as u8);
            datum.with_value(|value| value.encode(out));
        }
        Err(error) => out.extend([Class::Error as u8, *error as u8]),
    }
}

/// Appends `cell` so that [`read_cell`] gives back a float as a float.
pub(crate) fn put_cell(out: &mut Vec<u8>, cell: &Cell<'_>) {
    match cell {
        Ok(Datum::Value(Value::Number(number))) if let Some((units, scale)) = number.as_scaled() => {
            out.extend([4, scale]);
            varint::put_signed(out, units);
        }
        Ok(Datum::Value(value)) => {
            out.push(0);
            value.encode(out);
        }
        Ok(Datum::Float(float)) => {
            out.push(1);
            out.extend_from_slice(&float.to_le_bytes());
        }
        Err(CellError::NotANumber) => out.push(2),
        Err(CellError::OutOfRange) => out.push(3),
    }
}

pub(crate) fn read_cell<'a>(reader: &mut Reader<'a>) -> Result<Cell<'a>, DecodeError> {
    Ok(match reader.byte()? {
        0 => Ok(Datum::Value(Value::decode(reader)?)),
        1 => Ok(Datum::Float(f64::from_le_bytes(reader.array()?))),
        2 => Err(CellError::NotANumber),
        3 => Err(CellError::OutOfRange),
        4 => {
            let scale = reader.byte()?.into();
            Ok(Datum::Value(Number::from_scaled(reader.signed_varint()?.into(), scale).into()))
        }
        _ => return Err(DecodeError::Invalid("a cell is malformed")),
    })
}

impl Ord for Datum<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Value(left), Self::Value(right)) => left.cmp(right),
            (Self::Float(left), Self::Float(right)) if let Some(order) = left.partial_cmp(right) => order,
            _ => (self.class().cmp(&other.class()))
                .then_with(|| self.with_value(|left| other.with_value(|right| left.cmp(right)))),
        }
    }
}

impl PartialOrd for Datum<'_> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Datum<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Datum<'_> {}

/// Prints JSON.
impl fmt::Display for Datum<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_value(|value| value.fmt(formatter))
    }
}

impl<'a> From<Value<'a>> for Datum<'a> {
    #[inline]
    fn from(value: Value<'a>) -> Self {
        Self::Value(value)
    }
}

impl From<f64> for Datum<'_> {
    #[inline]
    fn from(float: f64) -> Self {
        Self::Float(float)
    }
}

impl From<i64> for Datum<'_> {
    #[inline]
    fn from(integer: i64) -> Self {
        Self::Value(integer.into())
    }
}

impl<'a> From<&'a str> for Datum<'a> {
    #[inline]
    fn from(text: &'a str) -> Self {
        Self::Value(text.into())
    }
}

/// The bytes that an owned copy of `value` holds on the heap, with the allocator's share.
pub(crate) fn heap_bytes(value: &Value<'_>) -> usize {
    match value {
        Value::Text(text) | Value::Json(text) => text.len() + 24,
        Value::Number(number) if number.as_scaled().is_none() => {
            number.with_digits(|digits| digits.count()) + 32
        }
        _ => 0,
    }
}

/// What an allocation of so many `bytes` takes, with the allocator's share.
#[inline]
pub(crate) fn allocated(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { bytes + 16 }
}
