//! The simplest statements, prepared once and then run with no parsing, no plan and no waiting.
//!
//! Each gives up at anything unusual, such as an error or a table that is behind its log. The statement is then run as any
//! other, so that only one path has to say what is wrong.

mod key_lookup;
mod planned_table;
mod row_insert;

use keyfold_rows::sql::ast;
use keyfold_table::Result;

pub use self::key_lookup::KeyLookup;
pub use self::planned_table::Missed;
pub use self::row_insert::{Inserted, RowInsert};
use super::run::Run;
use super::survey::Survey;

/// A quicker way to run one statement with any parameters.
#[derive(Debug)]
pub enum Shortcut {
    /// For a query by key.
    Lookup(Box<KeyLookup>),
    /// For an INSERT of plain values.
    Insert(RowInsert),
}

impl Shortcut {
    pub(super) fn plan(run: &Run<'_>, statement: ast::Statement, may_write: bool) -> Result<Option<Self>> {
        Ok(match statement {
            ast::Statement::Query(ref query) if Survey::of(&statement).only_reads => {
                KeyLookup::plan(run, query)?.map(|lookup| Self::Lookup(lookup.into()))
            }
            ast::Statement::Insert(_) if may_write => RowInsert::plan(run, statement)?.map(Self::Insert),
            _ => None,
        })
    }
}
