//! Why a query cannot be planned.

use keyfold_rows::sql::{Span, SqlError, SqlErrorKind};
use keyfold_table::{Error, ErrorKind};

pub(crate) type Outcome<T> = Result<T, Failure>;

#[derive(Debug)]
pub(crate) enum Failure {
    /// The statement is at fault. The error is yet to be pointed into its text.
    Statement(SqlError),
    /// The same, for a table that does not exist.
    NoTable(SqlError),
    Store(Error),
}

impl Failure {
    pub(crate) fn into_error(self, text: &str) -> Error {
        match self {
            Self::Statement(error) => sql_error(&error, text),
            Self::NoTable(error) => Error::new(ErrorKind::NotFound, error.pointing_into(text)),
            Self::Store(error) => error,
        }
    }
}

impl From<SqlError> for Failure {
    fn from(error: SqlError) -> Self {
        Self::Statement(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

pub(crate) fn invalid<T>(message: impl std::fmt::Display, at: Span) -> Outcome<T> {
    Err(SqlError::invalid(message, at).into())
}

pub(crate) fn unsupported<T>(feature: impl std::fmt::Display, at: Span) -> Outcome<T> {
    Err(SqlError::unsupported(feature, at).into())
}

/// Refuses by name the first of `features` that is used.
pub(crate) fn refuse(features: &[(bool, &str)], at: Span) -> Outcome<()> {
    features.iter().find(|(is_used, _)| *is_used).map_or(Ok(()), |(_, name)| unsupported(name, at))
}

/// `error` as that of a store, pointing into `text`.
pub fn sql_error(error: &SqlError, text: &str) -> Error {
    let kind = match error.kind() {
        SqlErrorKind::Invalid => ErrorKind::Invalid,
        SqlErrorKind::Unsupported => ErrorKind::Unsupported,
        SqlErrorKind::Limit => ErrorKind::Limit,
    };
    Error::new(kind, error.pointing_into(text))
}
