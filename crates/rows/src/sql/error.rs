//! What is wrong with a statement, and where.

use std::fmt::Display;

use sqlparser::tokenizer::Span;

/// What is wrong with a statement, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct SqlError {
    kind: SqlErrorKind,
    message: String,
    at: Span,
}

/// The kinds of [`SqlError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SqlErrorKind {
    /// Its syntax, a name or a type is wrong.
    Invalid,
    /// It is SQL that keyfold does not have.
    Unsupported,
    /// It is past a limit.
    Limit,
}

impl SqlError {
    /// A mistake at a place, which may be empty.
    pub fn invalid(message: impl Display, at: Span) -> Self {
        Self { kind: SqlErrorKind::Invalid, message: message.to_string(), at }
    }

    /// The refusal of `feature`, such as "WITH RECURSIVE".
    pub fn unsupported(feature: impl Display, at: Span) -> Self {
        Self { kind: SqlErrorKind::Unsupported, message: format!("{feature} is not supported"), at }
    }

    /// The refusal of what is past a limit.
    pub fn limit(message: impl Display, at: Span) -> Self {
        Self { kind: SqlErrorKind::Limit, ..Self::invalid(message, at) }
    }

    /// Its kind.
    pub fn kind(&self) -> SqlErrorKind {
        self.kind
    }

    /// Its message, and beneath that the line of `text` that it is about, with a mark at the place.
    pub fn pointing_into(&self, _text: &str) -> String {
        todo!()
    }
}
