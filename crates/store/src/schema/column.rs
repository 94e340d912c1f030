//! One declared column, and its form as text.

use std::fmt;
use std::str::FromStr;

use keyfold_formats::quoted;
use keyfold_rows::Raw;
use keyfold_table::{Error, Result};

use super::ColumnType;

const MAX_NAME_LEN: usize = 255;
/// What SQL calls the parts of a row that are not fields.
const RESERVED_NAMES: [&str; 4] = ["_key", "_value", "_version", "_timestamp"];

/// A declared column. As text it is `NAME TYPE [not null] [default VALUE]`.
///
/// ```
/// use keyfold_store::{Column, ColumnDefault, ColumnType};
///
/// let qty = Column::new("qty", ColumnType::Integer).not_null().with_default(ColumnDefault::Json("0".into()));
/// assert_eq!("qty int not null default 0".parse(), Ok(qty));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Column {
    /// The name of its field in each row.
    pub name: String,
    /// What it holds.
    pub kind: ColumnType,
    /// Whether a row may have null in it, or lack it.
    pub is_nullable: bool,
    /// What [`Schema::make_row`](super::Schema::make_row), and so an import, gives a record that lacks it.
    pub default: Option<ColumnDefault>,
}

/// The value of a column that a record leaves out.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ColumnDefault {
    /// A constant, as JSON text.
    Json(String),
    /// The present date or time, in UTC.
    Now,
}

impl Column {
    /// A column that may be null, and has no default.
    pub fn new(name: impl Into<String>, kind: ColumnType) -> Self {
        Self { name: name.into(), kind, is_nullable: true, default: None }
    }

    /// The same, but every row must have a value in it.
    #[must_use]
    pub fn not_null(self) -> Self {
        Self { is_nullable: false, ..self }
    }

    /// The same, with a default.
    #[must_use]
    pub fn with_default(self, default: ColumnDefault) -> Self {
        Self { default: Some(default), ..self }
    }

    pub(super) fn check_declaration(&self) -> Result<()> {
        if !(1..=MAX_NAME_LEN).contains(&self.name.len())
            || RESERVED_NAMES.contains(&&*self.name.to_lowercase())
            || keyfold_rows::Cast::split(&self.name).1.is_some()
        {
            return Err(Error::invalid(format!(
                "{} cannot name a column: use 1 to {MAX_NAME_LEN} bytes, other than {}",
                quoted(&self.name),
                RESERVED_NAMES.join(", ")
            )));
        }
        self.kind.check_limits()?;
        let is_time = matches!(self.kind, ColumnType::Date | ColumnType::Timestamp | ColumnType::TimestampTz);
        let cause = match &self.default {
            None => return Ok(()),
            Some(ColumnDefault::Now) if is_time => return Ok(()),
            Some(ColumnDefault::Now) => format!("now() is no value of the type {}", self.kind),
            Some(ColumnDefault::Json(text)) => {
                match Raw::parse(text.as_bytes()).map(|value| self.check(value)) {
                    Some(Ok(())) => return Ok(()),
                    Some(Err(cause)) => cause,
                    None => format!("{} is not JSON; put text in quotes", quoted(text)),
                }
            }
        };
        Err(Error::invalid(format!("the default of the column {} is wrong: {cause}", quoted(&self.name))))
    }

    /// Says why it cannot hold `value`.
    #[inline]
    pub(super) fn check(&self, value: Raw<'_>) -> Result<(), String> {
        match value.is_null() {
            true if self.is_nullable => Ok(()),
            true => Err("it is null, and is declared not null".into()),
            false => self.kind.check(value).map_err(|cause| self.misfit(value, cause)),
        }
    }

    #[cold]
    fn misfit(&self, value: Raw<'_>, cause: &str) -> String {
        let shown = match (value.text_bytes(), value.as_bytes()) {
            (Some(text), _) => quoted(text),
            (None, [b'{', ..]) => "an object".into(),
            (None, [b'[', ..]) => "an array".into(),
            (None, [b'"', ..]) => "a string with half a surrogate pair".into(),
            (None, word) => quoted(word).replace('"', ""),
        };
        format!("it is declared {}, and {shown} {cause}", self.kind)
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.chars().all(|letter| letter.is_alphanumeric() || letter == '_') {
            true => write!(f, "{} {}", self.name, self.kind)?,
            false => write!(f, "\"{}\" {}", self.name.replace('"', "\"\""), self.kind)?,
        }
        f.write_str(if self.is_nullable { "" } else { " not null" })?;
        match &self.default {
            None => Ok(()),
            Some(ColumnDefault::Now) => f.write_str(" default now()"),
            Some(ColumnDefault::Json(text)) => write!(f, " default {text}"),
        }
    }
}

impl FromStr for Column {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let form =
            || Error::invalid(format!("write {} as NAME TYPE [not null] [default VALUE]", quoted(text)));
        let (name, rest) = match text.trim() {
            text if text.starts_with('"') => unquote(text, '"'),
            text => text.split_once(char::is_whitespace).map(|(name, rest)| (name.into(), rest)),
        }
        .ok_or_else(form)?;
        let (rest, is_last_not_null) = without_not_null(rest);
        let default_at = rest.to_ascii_lowercase().find(" default ");
        let (kind, is_not_null) = without_not_null(&rest[..default_at.unwrap_or(rest.len())]);
        let default = default_at.map(|at| match rest[at + " default ".len()..].trim() {
            now if now.eq_ignore_ascii_case("now()") => ColumnDefault::Now,
            value => match unquote(value, '\'') {
                Some((text, "")) => ColumnDefault::Json(serde_json::Value::from(text).to_string()),
                _ => ColumnDefault::Json(value.into()),
            },
        });
        let column =
            Self { name, kind: kind.parse()?, is_nullable: !is_not_null && !is_last_not_null, default };
        column.check_declaration().map(|()| column)
    }
}

/// `text` without a last "not null", and whether it had one.
fn without_not_null(text: &str) -> (&str, bool) {
    let text = text.trim_end();
    let before = text.to_ascii_lowercase().strip_suffix(" not null").map(str::len);
    (&text[..before.unwrap_or(text.len())], before.is_some())
}

/// The text between the `quote` that starts `text` and its partner, and what follows. A doubled quote stands for one.
fn unquote(text: &str, quote: char) -> Option<(String, &str)> {
    let (mut inner, mut rest) = (String::new(), text.strip_prefix(quote)?);
    loop {
        let (part, after) = rest.split_once(quote)?;
        inner.push_str(part);
        let Some(more) = after.strip_prefix(quote) else { return Some((inner, after)) };
        inner.push(quote);
        rest = more;
    }
}
