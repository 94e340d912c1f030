//! Why a filter is refused.

use crate::lints::syntax;
use crate::sql::{SqlError, SqlErrorKind};

/// Why a filter cannot be made, or cannot be run.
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
    /// A declared timestamp column is compared with something else.
    #[error(
        "cannot filter by `{comparison}`: the column is declared {kind}, and the value is not a time such as \
         2024-02-29 or 2024-02-29T13:05:00+01:00"
    )]
    NotATime {
        /// What was written.
        comparison: String,
        /// The column's type.
        kind: &'static str,
    },
    /// A declared date is compared with what is not one.
    #[error(
        "cannot filter by `{0}`: the column is declared date, and the value is not a date such as 2024-02-29"
    )]
    NotADate(String),
    /// A group, an order or an index names a field that is not declared, or that no row has and is like one that
    /// some row has.
    #[error("{0}. To ask for it all the same, write its name in double quotes")]
    UnknownField(String),
    /// Null was given to an operator that needs an order.
    #[error("nothing is less or greater than null; use '= null' or '!= null'")]
    OrderedNull,
    /// A name or value is too long.
    #[error("a filter's operand has {0} bytes; the limit is 65,535")]
    TooLong(usize),
    /// `or` and `not` nest too deep, or join too many tests.
    #[error(
        "a filter may have 10,000 tests, nest `or` and `not` 32 deep, and hold 200,000 bytes of SQL; split it into several"
    )]
    TooLarge,
    /// A condition in SQL is wrong.
    #[error("{message}")]
    Sql {
        /// In what way.
        kind: SqlErrorKind,
        /// The cause, and beneath it the condition with a mark at the place.
        message: String,
    },
    /// The text is neither a comparison nor SQL.
    #[error("{short}. Nor is it SQL: {sql}")]
    Neither {
        /// Why it is no comparison.
        short: Box<FilterError>,
        /// Why it is no SQL.
        sql: String,
    },
    /// A row makes the condition fail, as by a division by zero.
    #[error("the filter fails on the row with the key {key:?}: {cause}")]
    Row {
        /// The row's key, as text.
        key: String,
        /// What went wrong.
        cause: String,
    },
}

impl FilterError {
    pub(super) fn sql(error: &SqlError, text: &str) -> Self {
        Self::Sql { kind: error.kind(), message: error.pointing_into(text) }
    }
}

impl From<keyfold_wire::OperandTooLong> for FilterError {
    fn from(error: keyfold_wire::OperandTooLong) -> Self {
        Self::TooLong(error.len)
    }
}
