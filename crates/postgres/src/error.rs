//! An error as a client is told it.

use std::fmt::{self, Display};

use keyfold_table::Error;

use crate::sqlstate::sqlstate;

/// The result of serving a client.
pub type PgResult<T> = Result<T, PgError>;

/// An error and its SQLSTATE.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PgError {
    /// Five characters, such as `23505`.
    pub code: &'static str,
    /// What happened, and what to do.
    pub message: String,
    /// The character of the statement that it is about, from 1.
    pub position: Option<usize>,
}

impl PgError {
    /// One with no position.
    pub fn new(code: &'static str, message: impl Display) -> Self {
        Self { code, message: message.to_string(), position: None }
    }

    /// The client has broken the protocol.
    pub fn protocol(message: impl Display) -> Self {
        Self::new("08P01", message)
    }

    /// The refusal of `feature`.
    pub fn unsupported(feature: impl Display) -> Self {
        Self::new("0A000", format_args!("{feature} is not supported"))
    }

    /// The error for text that is not UTF-8.
    pub fn not_utf8() -> Self {
        Self::new("22021", "the text is not UTF-8, which is the only encoding that keyfold has")
    }

    /// If its message ends by pointing into `statement`, that becomes its position, which clients show in their own way.
    /// The statement comes after `before` in what the client sent.
    #[must_use]
    pub fn placed_in(mut self, statement: &str, before: &str) -> Self {
        let place = || {
            let (first, _) = self.message.split_once('\n').filter(|_| self.message.ends_with('^'))?;
            let (cause, place) = first.rsplit_once(" line ")?;
            let (line, column) = place.split_once(", column ")?;
            let lines = statement.split_inclusive('\n').take(line.parse::<usize>().ok()?.checked_sub(1)?);
            let passed: usize = lines.chain([before]).map(|text| text.chars().count()).sum();
            let cause = cause.strip_suffix(", at").or(cause.strip_suffix(" At"))?;
            Some((cause.len(), passed.checked_add(column.parse().ok()?)?))
        };
        if let Some((len, position)) = place() {
            self.message.truncate(len);
            self.position = Some(position);
        }
        self
    }
}

impl From<Error> for PgError {
    fn from(error: Error) -> Self {
        Self::new(sqlstate(&error), error)
    }
}

impl Display for PgError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.message, self.code)
    }
}

impl std::error::Error for PgError {}
