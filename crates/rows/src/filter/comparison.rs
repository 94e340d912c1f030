//! The short form of a test of one field: `FIELD OP VALUE`.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use keyfold_wire::{DecodeError, Operand, Reader, Value, varint};

use super::error::FilterError;
use crate::expr::{Expr, Field, Literal, Note, Op};
use crate::json::{Raw, Scanner};
use crate::lints::syntax;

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
    field: Field,
    op: Op,
    literal: Literal,
}

impl Comparison {
    /// Compares `field` with `value`.
    pub fn new<'a>(field: &str, op: Op, value: impl Into<Value<'a>>) -> Result<Self, FilterError> {
        Self::from_text(Field::short(field.to_owned(), false), op, &value.into().to_string())
    }

    fn from_text(field: Field, op: Op, text: &str) -> Result<Self, FilterError> {
        let json = Raw::parse(text.as_bytes());
        let value = json.map_or(text.into(), Raw::value).into_owned();
        let len = field.name().len().max(value.as_str().unwrap_or(text).len());
        if len > Operand::MAX_LEN {
            return Err(FilterError::TooLong(len));
        }
        if value.is_null() && !op.is_equality() {
            return Err(FilterError::OrderedNull);
        }
        let spelling = if value.as_number().is_some() { text.into() } else { value.to_string().into() };
        let is_also_text = op.is_equality() && value.as_number().is_some();
        Ok(Self {
            field,
            op,
            literal: Literal {
                value,
                spelling,
                is_also_text,
                is_bare: Note(json.is_none()),
                cast_to: Note(None),
            },
        })
    }

    /// The same comparison, which a query runs whatever its rows hold. Use it to ask for a field or a type that
    /// the rows may not have yet.
    #[must_use]
    pub fn unchecked(mut self) -> Self {
        (self.field.is_unchecked, self.literal.is_bare) = (Note(true), Note(false));
        self
    }

    /// The field that it tests.
    pub fn field(&self) -> &str {
        self.field.name()
    }

    /// Its operator.
    pub fn op(&self) -> Op {
        self.op
    }

    /// What it compares the field with.
    pub fn value(&self) -> &Value<'static> {
        &self.literal.value
    }

    /// Whether a field that holds `found` passes.
    pub fn matches(&self, found: &Value<'_>) -> bool {
        Expr::from(self.clone()).holds_if_fields_are(found)
    }

    pub(crate) fn as_test(&self) -> FieldTest<'_> {
        FieldTest { field: &self.field, op: self.op, literal: &self.literal }
    }
}

/// `= null` is SQL's `IS NULL`, and `!= null` its `IS NOT NULL`.
impl From<Comparison> for Expr {
    fn from(Comparison { field, op, literal }: Comparison) -> Self {
        let field = Self::Field(field).into();
        match (op, literal.value.is_null()) {
            (Op::Eq, true) => Self::IsNull(field),
            (Op::Ne, true) => Self::IsNull(field).negated(),
            _ => Self::Compare(field, op, Self::Literal(literal.into()).into()),
        }
    }
}

/// Added to an operator's code if the field is not to be checked against the rows.
const UNCHECKED: u8 = 0x80;

/// Whether bytes keep what was quoted and what was not.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Quoting {
    Canonical,
    AsWritten,
}

/// A [`Comparison`] as it is found in an expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FieldTest<'a> {
    field: &'a Field,
    op: Op,
    literal: &'a Literal,
}

impl<'a> FieldTest<'a> {
    /// The comparison that `expr` is, if it is one.
    pub(super) fn of(expr: &'a Expr) -> Option<Self> {
        static NULL: LazyLock<Literal> = LazyLock::new(|| Literal::new(Value::Null));
        let (subject, op, literal) = match expr {
            Expr::Compare(left, op, right) if let Expr::Literal(literal) = &**right => {
                (left, *op, &**literal)
            }
            Expr::IsNull(subject) => (subject, Op::Eq, &*NULL),
            Expr::Not(operand) if let Expr::IsNull(subject) = &**operand => (subject, Op::Ne, &*NULL),
            _ => return None,
        };
        let Expr::Field(field) = &**subject else { return None };
        let is_as_parsed = literal.is_also_text == (op.is_equality() && literal.value.as_number().is_some())
            && literal.value.is_null() != matches!(expr, Expr::Compare(..));
        (field.is_short && is_as_parsed).then_some(Self { field, op, literal })
    }

    pub(super) fn encode(self, quoting: Quoting, out: &mut Vec<u8>) {
        let is_as_written = quoting == Quoting::AsWritten;
        varint::put_bytes(out, self.field().as_bytes());
        out.push(self.op as u8 | if is_as_written && self.has_unchecked_field() { UNCHECKED } else { 0 });
        varint::put_bytes(
            out,
            self.bare_text().filter(|_| is_as_written).unwrap_or(self.spelling()).as_bytes(),
        );
    }

    /// Leaves the syntax of the value to [`Lints`](crate::Lints), whose refusal can say what is wrong.
    pub(super) fn decode(reader: &mut Reader<'_>) -> Result<Expr, DecodeError> {
        let (name, code, text) = (reader.text()?, reader.byte()?, reader.text()?);
        let field = Field::short(name.to_owned(), code & UNCHECKED != 0);
        Op::from_code(code & !UNCHECKED)
            .and_then(|op| Some(Comparison::from_text(field, op, text).ok()?.into()))
            .ok_or(DecodeError::Invalid("a filter's comparison is malformed"))
    }

    /// The field that it tests.
    pub fn field(self) -> &'a str {
        self.field.name()
    }

    /// Its operator.
    pub fn op(self) -> Op {
        self.op
    }

    /// What it compares the field with.
    pub fn value(self) -> &'a Value<'static> {
        &self.literal.value
    }

    /// Whether its field is asked for whatever the rows hold.
    pub fn has_unchecked_field(self) -> bool {
        self.field.is_unchecked.0
    }

    /// The value, if it is text that was written without quotes.
    pub fn bare_text(self) -> Option<&'a str> {
        self.value().as_str().filter(|_| self.literal.is_bare.0)
    }

    /// The value as JSON.
    fn spelling(self) -> &'a str {
        &self.literal.spelling
    }

    /// How messages name it.
    pub fn as_written(self) -> String {
        format!("{} {} {}", self.field(), self.op.symbol(), self.bare_text().unwrap_or(self.spelling()))
    }

    pub(crate) fn check_syntax(self) -> Result<(), FilterError> {
        let cause = self.bare_text().and_then(|text| syntax::refusal(self.op, text));
        cause.map_or(Ok(()), |cause| Err(self.doubtful(cause, false)))
    }

    /// A refusal, whose way out quotes the value, and the field too if that `is_of_field`.
    pub(crate) fn doubtful(self, cause: String, is_of_field: bool) -> FilterError {
        let literal = self.with_quoted_value(is_of_field || self.has_unchecked_field());
        FilterError::Doubtful { comparison: self.as_written(), cause, literal }
    }

    fn with_quoted_value(self, quotes_field: bool) -> String {
        let is_plain = |character: char| character.is_alphanumeric() || "_.-".contains(character);
        let (field, op, value) = (self.field(), self.op.symbol(), self.spelling());
        if quotes_field || field.is_empty() || !field.chars().all(is_plain) {
            format!("{} {op} {value}", Value::from(field))
        } else {
            format!("{field} {op} {value}")
        }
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
        let (op, value) = Op::strip(rest).ok_or_else(malformed)?;
        // Such as `===`, `=~`, `=>` and `<=>`.
        let is_longer = match value.as_bytes() {
            [b'~', b'/', ..] => false,
            [b'=' | b'~', ..] => true,
            [b'<' | b'>', ..] => !op.is_equality() || rest.strip_suffix(value) == Some("="),
            _ => false,
        };
        if is_longer || (!is_quoted && syntax::is_test(&field)) {
            return Err(malformed());
        }
        let comparison = Self::from_text(Field::short(field.into_owned(), is_quoted), op, value.trim())?;
        comparison.as_test().check_syntax().map(|()| comparison)
    }
}

/// Prints what parses back to an equal comparison.
impl fmt::Display for Comparison {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.as_test().with_quoted_value(false))
    }
}
