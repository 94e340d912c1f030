//! How large a query may be. WITH, views and subqueries are copied to where they are used, and count each time.

use keyfold_rows::sql::{Span, SqlError};

use crate::failure::Outcome;

pub(crate) struct Limit(pub(crate) usize, &'static str);

/// Each SELECT, and each row of VALUES that is not constant.
pub(crate) const QUERIES: Limit = Limit(1000, "SELECTs");
pub(crate) const JOINED: Limit = Limit(64, "tables and subqueries in one join");
pub(crate) const OUTPUTS: Limit = Limit(1664, "columns in one SELECT");
pub(crate) const COLUMNS: Limit = Limit(200_000, "columns in all");
pub(crate) const TERMS: Limit = Limit(2_000_000, "terms in its expressions");
pub(crate) const NESTING: Limit = Limit(100, "queries and views inside one another");
pub(crate) const WINDOWS: Limit = Limit(64, "window functions or DISTINCT aggregates in one SELECT");
pub(crate) const OPERATORS: Limit = Limit(5000, "operators in its plan");
pub(crate) const HEIGHT: Limit = Limit(300, "operators above one another in its plan");

impl Limit {
    pub(crate) fn check(&self, count: usize, at: Span) -> Outcome<()> {
        let Self(most, what) = self;
        if count <= *most {
            return Ok(());
        }
        Err(SqlError::limit(format!("the query is too large: it may have {most} {what}"), at).into())
    }
}

/// Runs one level of a recursion, on a new stack if this one is nearly used up.
pub(crate) fn with_stack<T>(recurse: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(256 << 10, 2 << 20, recurse)
}
