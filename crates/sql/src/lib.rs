//! From a SQL query to a plan: names, subqueries, rewrites and the order of joins.
//!
//! This crate must not know about stores, transactions, or statements other than queries.

mod catalog;

use std::sync::Arc;

pub use catalog::{Binding, Catalog, DeclaredColumn, Relation, TableBinding};
use keyfold_rows::sql::{SqlError, ast};
use keyfold_rows::{Type, Value};
use keyfold_runtime::Budget;
use keyfold_table::{Error, Result, Rows};
use keyfold_view::Progress;

/// What a query is planned with.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    /// The text that it was parsed from, which errors point into.
    pub text: &'a str,
    /// The values of `$1`, `$2` and so on.
    pub parameters: &'a [Value<'static>],
    /// The value of `now()`.
    pub now: std::time::SystemTime,
    /// What its names were bound to when it was prepared, if it was.
    pub binding: Option<&'a Binding>,
}

/// A query that is ready to run.
#[derive(Debug)]
pub struct Planned {
    /// The name and type of each column. A name that repeats has been given a suffix, as in `id`, `id_1`.
    pub columns: Vec<(String, Type)>,
    /// What its names were bound to.
    pub binding: Binding,
    /// The tables and views that it names itself.
    pub dependencies: Vec<String>,
}

/// Binds `query` to the tables of `catalog`, and plans it.
pub fn plan(_query: &ast::Query, _catalog: &mut dyn Catalog, _context: Context<'_>) -> Result<Planned> {
    todo!()
}

/// `error` as that of a store, pointing into `text`.
pub fn sql_error(error: &SqlError, text: &str) -> Error {
    use keyfold_rows::sql::SqlErrorKind::*;
    let kind = match error.kind() {
        Invalid => keyfold_table::ErrorKind::Invalid,
        Unsupported => keyfold_table::ErrorKind::Unsupported,
        Limit => keyfold_table::ErrorKind::Limit,
    };
    Error::new(kind, error.pointing_into(text))
}

impl Planned {
    /// Runs it. Each row has an empty key, and a JSON object of the columns as its value.
    pub fn run(self, _budget: &Budget, _progress: Arc<Progress>) -> Result<Rows> {
        todo!()
    }

    /// The lines of EXPLAIN.
    pub fn explain(self) -> Result<Vec<String>> {
        todo!()
    }

    /// Runs it, and gives the lines of EXPLAIN ANALYZE.
    pub fn analyze(self, _budget: &Budget, _progress: Arc<Progress>) -> Result<Vec<String>> {
        todo!()
    }
}
