//! How large a query may be. WITH, views and subqueries are copied to where they are used, and count each time.

use keyfold_rows::sql::{self, Span, SqlError};

use crate::algebra::{Op, Rel};
use crate::failure::Outcome;

pub(crate) struct Limit(pub(crate) usize, &'static str);

/// Each SELECT, and each row of VALUES that is not constant.
pub(crate) const QUERIES: Limit = Limit(1000, "SELECTs");
pub(crate) const JOINED: Limit = Limit(64, "tables and subqueries in one join");
pub(crate) const OUTPUTS: Limit = Limit(1664, "columns in one SELECT");
pub(crate) const COLUMNS: Limit = Limit(200_000, "columns in all");
pub(crate) const TERMS: Limit = Limit(5_000_000, "terms in its expressions");
pub(crate) const KEYS: Limit = Limit(1664, "values in one GROUP BY, ORDER BY or PARTITION BY");
pub(crate) const AGGREGATES: Limit = Limit(10_000, "aggregates in one SELECT");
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

/// What a copy of `rel` counts for in [`TERMS`].
pub(crate) fn terms_in(rel: &Rel) -> usize {
    let own = |op: &Op| match op {
        Op::Values { rows, .. } => rows.iter().flatten().map(sql::terms_in_value).sum(),
        Op::Scan { columns, .. } => columns.len(),
        Op::Union { columns, sources } => columns.len() * sources.len(),
        _ => op.reads().len() + op.exprs().into_iter().map(sql::terms_in).sum::<usize>(),
    };
    rel.ops().map(own).sum()
}

/// Runs one level of a recursion, on a new stack if this one is nearly used up.
pub(crate) fn with_stack<T>(recurse: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(256 << 10, 2 << 20, recurse)
}
