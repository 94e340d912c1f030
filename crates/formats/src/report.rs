//! What a reader learned about a file.

use std::collections::BTreeSet;
use std::fmt;

use keyfold_message::{Message, Setting, message};
use keyfold_rows::Raw;

use super::quote::quoted;
use super::{Place, Problem};

/// The two types that CSV can confuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FieldType {
    /// A JSON number.
    Number,
    /// A JSON string.
    Text,
}

impl FieldType {
    /// The type of `raw`, if it is one of the two.
    #[inline]
    pub fn of(raw: Raw<'_>) -> Option<Self> {
        match raw.as_bytes().first()? {
            b'"' => Some(Self::Text),
            b'-' | b'0'..=b'9' => Some(Self::Number),
            _ => None,
        }
    }
}

/// Each top-level field of a file, with each type that it has there.
pub type FieldTypes = BTreeSet<(String, FieldType)>;

/// A CSV column that is text because of one cell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TextColumn {
    /// The column's name.
    pub name: String,
    /// Where the first cell that is no number is.
    pub place: Place,
    pub(crate) cell: String,
    pub(crate) has_decimal_commas: bool,
}

impl TextColumn {
    /// A note that names the column and the cell.
    pub fn message(&self) -> Message {
        let Self { name, place, cell, has_decimal_commas } = self;
        let mut message = message!("column ", quoted(name), " is text because {place} has {cell}");
        if *has_decimal_commas {
            message.push(message!("; ", Setting::DecimalComma, " reads it as a number"));
        }
        message
    }
}

impl fmt::Display for TextColumn {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message().fmt(formatter)
    }
}

/// The bad records that were left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skipped {
    /// How many there were.
    pub count: u64,
    /// Where the first is.
    pub first: Place,
    /// What is wrong with the first.
    pub cause: Message,
}

impl Skipped {
    pub(crate) fn new(count: u64, first: Place, problem: &Problem) -> Self {
        Self { count, first, cause: problem.message() }
    }

    /// A note that counts them, and says what is wrong with the first.
    pub fn message(&self) -> Message {
        match self {
            Self { count: 1, first, cause } => message!("skipped 1 bad row, at {first}: ", cause),
            Self { count, first, cause } => {
                message!("skipped {count} bad rows, the first at {first}: ", cause)
            }
        }
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message().fmt(formatter)
    }
}
