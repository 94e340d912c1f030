//! Fields, literals, patterns, and SQL that has yet to be bound.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use keyfold_scalar::SqlType;
use keyfold_wire::{Operand, Value};
use memchr::memmem::Finder;

use super::op::Op;

/// A part of an expression that does not change its meaning, and so tells no two expressions apart.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Note<T>(pub(crate) T);

impl<T> PartialEq for Note<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T> Eq for Note<T> {}

impl<T> PartialOrd for Note<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> Ord for Note<T> {
    fn cmp(&self, _: &Self) -> Ordering {
        Ordering::Equal
    }
}

impl<T> Hash for Note<T> {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// A field that an expression reads.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Field {
    name: Box<str>,
    /// It is that of a comparison in the short form, which is linted, and gets the cast of its declared column.
    pub(crate) is_short: bool,
    /// Its place among the fields of the filter that holds it, which spares each row a search by name.
    pub(crate) slot: Note<u32>,
    /// Lints take it as written, whatever the rows hold.
    pub(crate) is_unchecked: Note<bool>,
}

impl Field {
    pub(crate) fn new(name: String) -> Self {
        Self { name: name.into(), is_short: false, slot: Note(0), is_unchecked: Note(false) }
    }

    pub(crate) fn short(name: String, is_unchecked: bool) -> Self {
        Self { is_short: true, is_unchecked: Note(is_unchecked), ..Self::new(name) }
    }

    /// Its name, with dots for a nested field.
    #[inline]
    pub fn name(&self) -> &str {
        &self.name
    }
}

/// A constant in an expression.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Literal {
    pub(crate) value: Value<'static>,
    /// The value as JSON, with a number's digits as they were given.
    pub(crate) spelling: Box<str>,
    /// It is a number that also stands for text of its spelling, as in the short form `zip = 10001`.
    pub(crate) is_also_text: bool,
    /// It was written without quotes: text in a short filter, or a parameter that [may yet be text](crate::sql::Typed::parameter).
    pub(crate) is_bare: Note<bool>,
    /// The type of number that it was cast to, or that the expression had whose value it is.
    pub(crate) cast_to: Note<Option<SqlType>>,
}

impl Literal {
    pub(crate) fn new(value: Value<'static>) -> Self {
        let spelling = value.to_string().into();
        Self { spelling, value, is_also_text: false, is_bare: Note(false), cast_to: Note(None) }
    }

    /// Its type, unless it is a null that was not cast.
    pub fn sql_type(&self) -> Option<SqlType> {
        self.cast_to.0.or_else(|| SqlType::of(&self.value))
    }

    pub(super) fn as_text(&self) -> Value<'static> {
        self.spelling.to_string().into()
    }

    /// The value of `found OP self`.
    #[inline]
    pub(crate) fn compare(&self, found: &Value<'_>, op: Op) -> Option<bool> {
        match found {
            Value::Text(_) if self.is_also_text => op.apply(found, &(*self.spelling).into()),
            _ => op.apply(found, &self.value),
        }
    }
}

/// The text of a condition in a filter, which has yet to be bound to a table.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SqlCondition {
    pub(crate) text: Box<str>,
    pub(crate) parameters: Box<[Value<'static>]>,
    /// It also reads as a comparison in the short form, which comes first.
    pub(crate) may_be_short: bool,
    /// No rows make it a mistake.
    pub(crate) is_unchecked: Note<bool>,
}

impl SqlCondition {
    /// Why a row cannot be evaluated.
    pub(super) const UNBOUND: &str = "the condition means nothing until it is bound to a table";
}

/// What some bytes must be, start with or hold.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pattern(pub(crate) Shape, pub(crate) Operand);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Shape {
    Whole,
    Prefix,
    /// Preparing a search costs more than running it on a row.
    Substring(Note<Box<Finder<'static>>>),
}

impl Pattern {
    pub(crate) fn substring(text: Operand) -> Self {
        Self(Shape::Substring(Note(Finder::new(text.as_bytes()).into_owned().into())), text)
    }

    /// Null for what is not text.
    pub(super) fn test(&self, value: &Value<'_>) -> Option<bool> {
        value.as_str().map(|text| self.matches(text.as_bytes()))
    }

    #[inline]
    pub(super) fn matches(&self, bytes: &[u8]) -> bool {
        match &self.0 {
            Shape::Whole => bytes == self.1.as_bytes(),
            Shape::Prefix => bytes.starts_with(self.1.as_bytes()),
            Shape::Substring(Note(search)) => search.find(bytes).is_some(),
        }
    }
}
