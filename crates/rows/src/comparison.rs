//! A test of one field.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::mem::discriminant;
use std::str::FromStr;

use keyfold_wire::{DecodeError, Operand, Reader, Value, varint};

use crate::json::{Raw, Scanner};
use crate::lints::syntax;

/// Added to an operator's code if the field is not to be checked against the rows.
const UNCHECKED: u8 = 0x80;

/// How a field is compared with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Op {
    /// `=`
    Eq,
    /// `!=`
    Ne,
    /// `<`
    Lt,
    /// `<=`
    Le,
    /// `>`
    Gt,
    /// `>=`
    Ge,
}

impl Op {
    /// In the order of their codes.
    const ALL: [Self; 6] = [Self::Eq, Self::Ne, Self::Lt, Self::Le, Self::Gt, Self::Ge];

    fn symbol(self) -> &'static str {
        ["=", "!=", "<", "<=", ">", ">="][self as usize]
    }

    #[inline]
    fn holds(self, order: Ordering) -> bool {
        match self {
            Self::Eq => order.is_eq(),
            Self::Ne => order.is_ne(),
            Self::Lt => order.is_lt(),
            Self::Le => order.is_le(),
            Self::Gt => order.is_gt(),
            Self::Ge => order.is_ge(),
        }
    }

    #[inline]
    pub(crate) fn is_equality(self) -> bool {
        matches!(self, Self::Eq | Self::Ne)
    }
}

/// `FIELD OP VALUE`. It matches only fields of the value's type, as in SQL.
///
/// When parsed, VALUE is JSON if it can be and text otherwise. Null is found by `= null`, and all else by
/// `!= null`. With `=` and `!=`, a number also stands for text of that spelling.
///
/// A compound condition such as `a = 1 and b = 2` does not parse, nor does code such as `now()` after `<` or `>`.
/// A query also refuses what its rows show to be a [mistake](crate::Lints). A value in JSON's quotes is always text, and a
/// field in them is [`unchecked`](Self::unchecked).
///
/// ```
/// use keyfold_rows::{Comparison, Value};
///
/// let cheap: Comparison = "price < 10".parse()?;
/// assert!(cheap.matches(&Value::from(9.5)));
/// assert!(!cheap.matches(&Value::Null) && !cheap.matches(&Value::from("9")));
/// assert!("zip = 10001".parse::<Comparison>()?.matches(&Value::from("10001")));
/// # Ok::<(), keyfold_rows::FilterError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Comparison {
    field: String,
    op: Op,
    value: Value<'static>,
    /// The value as JSON, with a number's digits as they were given.
    spelling: String,
    written: Written,
}

/// How a comparison was written. That decides what is checked, but not what matches.
#[derive(Clone, Copy, Debug, Default)]
struct Written {
    /// The value is text without quotes.
    is_bare: bool,
    is_unchecked: bool,
}

// So it tells no two comparisons apart.
impl PartialEq for Written {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Written {}

impl PartialOrd for Written {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Written {
    fn cmp(&self, _: &Self) -> Ordering {
        Ordering::Equal
    }
}

impl Hash for Written {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// Why a filter cannot be made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FilterError {
    /// The text is not a comparison.
    #[error("{0:?} is not FIELD OP VALUE, such as 'price < 10'; OP is one of = != < <= > >={hint}", hint = syntax::hint(.0))]
    Syntax(String),
    /// The comparison is valid, but would not mean what it seems to.
    #[error(
        "cannot filter by `{comparison}`: {cause}. Only if that is no mistake, skip this check with `{literal}`"
    )]
    Doubtful {
        /// What was written.
        comparison: String,
        /// What is wrong with it, and what to do.
        cause: String,
        /// The same comparison in a spelling that is not refused.
        literal: String,
    },
    /// A group names a field that no row has, and that is like one that some row has.
    #[error("{0}. To ask for it all the same, write its name in double quotes")]
    UnknownField(String),
    /// Null was given to an operator that needs an order.
    #[error("nothing is less or greater than null; use '= null' or '!= null'")]
    OrderedNull,
    /// A name or value is too long.
    #[error("a filter's operand has {0} bytes; the limit is 65,535")]
    TooLong(usize),
}

impl From<keyfold_wire::OperandTooLong> for FilterError {
    fn from(error: keyfold_wire::OperandTooLong) -> Self {
        Self::TooLong(error.len)
    }
}

impl Comparison {
    /// Compares `field` with `value`.
    pub fn new<'a>(field: &str, op: Op, value: impl Into<Value<'a>>) -> Result<Self, FilterError> {
        Self::from_text(field, op, &value.into().to_string())
    }

    fn from_text(field: &str, op: Op, text: &str) -> Result<Self, FilterError> {
        let json = Raw::parse(text.as_bytes());
        let value = json.map_or(text.into(), Raw::value).into_owned();
        let len = field.len().max(value.as_str().unwrap_or(text).len());
        if len > Operand::MAX_LEN {
            return Err(FilterError::TooLong(len));
        }
        if value.is_null() && !op.is_equality() {
            return Err(FilterError::OrderedNull);
        }
        let spelling = if value.as_number().is_some() { text.to_owned() } else { value.to_string() };
        let written = Written { is_bare: json.is_none(), is_unchecked: false };
        Ok(Self { field: field.to_owned(), op, value, spelling, written })
    }

    /// The same comparison, which a query runs whatever its rows hold. Use it to ask for a field or a type that
    /// the rows may not have yet.
    #[must_use]
    pub fn unchecked(self) -> Self {
        Self { written: Written { is_bare: false, is_unchecked: true }, ..self }
    }

    /// Whether its field may be absent from every row without a refusal.
    pub fn has_unchecked_field(&self) -> bool {
        self.written.is_unchecked
    }

    /// The value, if it is text that was written without quotes.
    pub fn bare_text(&self) -> Option<&str> {
        self.value.as_str().filter(|_| self.written.is_bare)
    }

    pub(crate) fn check_syntax(&self) -> Result<(), FilterError> {
        let cause = self.bare_text().and_then(|text| syntax::refusal(self.op, text));
        cause.map_or(Ok(()), |cause| Err(self.doubtful(cause, false)))
    }

    /// A refusal, whose way out quotes the value, and the field too if that `is_of_field`.
    pub(crate) fn doubtful(&self, cause: String, is_of_field: bool) -> FilterError {
        let literal = match is_of_field || self.written.is_unchecked {
            true => format!("{} {} {}", Value::from(&*self.field), self.op.symbol(), self.spelling),
            false => self.to_string(),
        };
        FilterError::Doubtful { comparison: self.as_written(), cause, literal }
    }

    /// How messages name it.
    pub fn as_written(&self) -> String {
        format!("{} {} {}", self.field, self.op.symbol(), self.bare_text().unwrap_or(&self.spelling))
    }

    /// The field that it tests.
    pub fn field(&self) -> &str {
        &self.field
    }

    /// Its operator.
    pub fn op(&self) -> Op {
        self.op
    }

    /// What it compares the field with.
    pub fn value(&self) -> &Value<'static> {
        &self.value
    }

    /// Whether a field that holds `found` passes.
    #[inline]
    pub fn matches(&self, found: &Value<'_>) -> bool {
        match (found, &self.value) {
            (Value::Number(found), Value::Number(value)) => self.op.holds(found.cmp(value)),
            (Value::Text(found), Value::Number(_)) => {
                self.op.is_equality() && self.op.holds((**found).cmp(&self.spelling))
            }
            (_, Value::Null) => found.is_null() == (self.op == Op::Eq),
            (_, value) => discriminant(found) == discriminant(value) && self.op.holds(found.cmp(value)),
        }
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        varint::put_bytes(out, self.field.as_bytes());
        out.push(self.op as u8);
        varint::put_bytes(out, self.spelling.as_bytes());
    }

    pub(crate) fn encode_as_written(&self, out: &mut Vec<u8>) {
        varint::put_bytes(out, self.field.as_bytes());
        out.push(self.op as u8 | if self.written.is_unchecked { UNCHECKED } else { 0 });
        varint::put_bytes(out, self.bare_text().unwrap_or(&self.spelling).as_bytes());
    }

    /// Leaves the syntax of the value to [`Lints`](crate::Lints), whose refusal can say what is wrong.
    pub(crate) fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let (field, code, text) = (reader.text()?, reader.byte()?, reader.text()?);
        let mut comparison = Op::ALL
            .get(usize::from(code & !UNCHECKED))
            .and_then(|&op| Self::from_text(field, op, text).ok())
            .ok_or(DecodeError::Invalid("a filter's comparison is malformed"))?;
        comparison.written.is_unchecked = code & UNCHECKED != 0;
        Ok(comparison)
    }
}

const OPERATOR_STARTS: [char; 4] = ['=', '!', '<', '>'];

/// A field whose name holds an operator is written as a JSON string.
impl FromStr for Comparison {
    type Err = FilterError;

    fn from_str(text: &str) -> Result<Self, FilterError> {
        let malformed = || FilterError::Syntax(text.to_owned());
        let trimmed = text.trim_start();
        let is_quoted = trimmed.starts_with('"');
        let (field, rest) = if is_quoted {
            let quoted = Scanner::new(trimmed.as_bytes()).value(0).map_err(|_| malformed())?;
            (quoted.text().ok_or_else(malformed)?, trimmed[quoted.0.len()..].trim_start())
        } else {
            let operator = trimmed.find(OPERATOR_STARTS).filter(|&at| at > 0).ok_or_else(malformed)?;
            (trimmed[..operator].trim_end().into(), &trimmed[operator..])
        };
        let (op, len) = match rest.as_bytes() {
            [b'=', b'<' | b'>', ..] => return Err(malformed()),
            [b'=', b'=', ..] => (Op::Eq, 2),
            [b'!', b'=', ..] | [b'<', b'>', ..] => (Op::Ne, 2),
            [b'<', b'=', ..] => (Op::Le, 2),
            [b'>', b'=', ..] => (Op::Ge, 2),
            [b'=', ..] => (Op::Eq, 1),
            [b'<', ..] => (Op::Lt, 1),
            [b'>', ..] => (Op::Gt, 1),
            _ => return Err(malformed()),
        };
        // Such as `===`, `=~` and `<=>`.
        let is_longer = match &rest.as_bytes()[len..] {
            [b'~', b'/', ..] => false,
            [b'=' | b'~', ..] => true,
            [b'<' | b'>', ..] => !op.is_equality(),
            _ => false,
        };
        if is_longer || (!is_quoted && syntax::is_test(&field)) {
            return Err(malformed());
        }
        let mut comparison = Self::from_text(&field, op, rest[len..].trim())?;
        comparison.written.is_unchecked = is_quoted;
        comparison.check_syntax().map(|()| comparison)
    }
}

/// Prints what parses back to an equal comparison.
impl fmt::Display for Comparison {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = |character: char| character.is_alphanumeric() || "_.-".contains(character);
        if !self.field.is_empty() && self.field.chars().all(is_plain) {
            formatter.write_str(&self.field)?;
        } else {
            write!(formatter, "{}", Value::from(&*self.field))?;
        }
        write!(formatter, " {} {}", self.op.symbol(), self.spelling)
    }
}
