//! The value of a field, and its one order.

use std::borrow::Cow;
use std::fmt;

use crate::Number;

/// The value of a field. Null sorts first, then booleans, numbers, text and nested JSON.
///
/// ```
/// use keyfold_wire::Value;
///
/// assert!(Value::Null < Value::from(-3) && Value::from(100) < Value::from("9"));
/// assert_eq!(Value::from("a\"b").to_string(), r#""a\"b""#);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value<'a> {
    /// Null, or a field that is missing.
    #[default]
    Null,
    /// False sorts before true.
    Bool(bool),
    /// Compares by value.
    Number(Number<'a>),
    /// Compares by bytes.
    Text(Cow<'a, str>),
    /// An array or object, as JSON with no space between its tokens. Compares by bytes.
    Json(Cow<'a, str>),
}

impl<'a> Value<'a> {
    /// Whether this is null.
    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// The number, if this is one.
    #[inline]
    pub fn as_number(&self) -> Option<&Number<'a>> {
        if let Self::Number(number) = self { Some(number) } else { None }
    }

    /// The text, if this is text.
    #[inline]
    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The same value, without a copy of its text.
    #[inline]
    pub fn lend(&self) -> Value<'_> {
        match self {
            Self::Text(text) => Value::Text(text.as_ref().into()),
            Self::Json(json) => Value::Json(json.as_ref().into()),
            other => other.clone(),
        }
    }

    /// Copies what is borrowed.
    #[inline]
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Bool(truth) => Value::Bool(truth),
            Self::Number(number) => Value::Number(number.into_owned()),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Json(json) => Value::Json(json.into_owned().into()),
        }
    }

    /// Appends the value as JSON. Equal values give equal bytes.
    #[inline]
    pub fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.extend_from_slice(b"null"),
            Self::Bool(truth) => out.extend_from_slice(if *truth { b"true" } else { b"false" }),
            Self::Number(number) => number.write_json(out),
            Self::Text(text) => write_json_string(out, text.as_bytes()),
            Self::Json(json) => out.extend_from_slice(json.as_bytes()),
        }
    }

    /// Appends the JSON of `Value::from(float)`, which for a float of ordinary size need not be made.
    #[inline]
    pub fn write_float(float: f64, out: &mut Vec<u8>) {
        if (1e-4..1e15).contains(&float.abs()) {
            let mut buffer = zmij::Buffer::new();
            let text = buffer.format_finite(float);
            out.extend_from_slice(text.strip_suffix(".0").unwrap_or(text).as_bytes());
        } else {
            Value::from(float).write_json(out);
        }
    }
}

/// Appends UTF-8 `text` as a JSON string, quotes included.
#[inline]
pub fn write_json_string(out: &mut Vec<u8>, text: &[u8]) {
    let needs_escape = |byte: u8| (byte < 0x20) | (byte == b'"') | (byte == b'\\');
    out.reserve(text.len() + 2);
    out.push(b'"');
    // With no early exit, this test compiles to vector code.
    if text.iter().fold(false, |any, &byte| any | needs_escape(byte)) {
        for &byte in text {
            match byte {
                b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
                b'\n' => out.extend_from_slice(b"\\n"),
                b'\r' => out.extend_from_slice(b"\\r"),
                b'\t' => out.extend_from_slice(b"\\t"),
                0x08 => out.extend_from_slice(b"\\b"),
                0x0c => out.extend_from_slice(b"\\f"),
                ..0x20 => {
                    out.extend_from_slice(b"\\u00");
                    out.extend([byte >> 4, byte & 15].map(|half| b"0123456789abcdef"[usize::from(half)]));
                }
                _ => out.push(byte),
            }
        }
    } else {
        out.extend_from_slice(text);
    }
    out.push(b'"');
}

/// Prints JSON.
impl fmt::Display for Value<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut json = Vec::new();
        self.write_json(&mut json);
        formatter.pad(&String::from_utf8_lossy(&json))
    }
}

impl From<bool> for Value<'_> {
    fn from(truth: bool) -> Self {
        Self::Bool(truth)
    }
}

impl From<i64> for Value<'_> {
    #[inline]
    fn from(integer: i64) -> Self {
        Self::Number(integer.into())
    }
}

/// The shortest decimal that reads back as the float. What is not finite becomes the text `NaN`,
/// `Infinity` or `-Infinity`.
impl From<f64> for Value<'_> {
    fn from(float: f64) -> Self {
        match Number::from_f64(float) {
            Some(number) => Self::Number(number),
            None if float.is_nan() => "NaN".into(),
            None if float > 0.0 => "Infinity".into(),
            None => "-Infinity".into(),
        }
    }
}

impl<'a> From<Number<'a>> for Value<'a> {
    #[inline]
    fn from(number: Number<'a>) -> Self {
        Self::Number(number)
    }
}

impl<'a> From<&'a str> for Value<'a> {
    #[inline]
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value<'_> {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

#[test]
fn a_float_is_written_as_its_value_is() {
    let digits = [0.0, 1.0, -1.5, 9.999_999_999_999_998, std::f64::consts::PI, f64::NAN];
    for float in (-25..25).flat_map(|power| digits.map(|digits| digits * 10_f64.powi(power))) {
        let mut written = Vec::new();
        Value::write_float(float, &mut written);
        assert_eq!(String::from_utf8(written).unwrap(), Value::from(float).to_string());
    }
}
