//! The names that a FROM clause gives.

use keyfold_rows::sql::ast::Ident;
use keyfold_rows::sql::best_matches;

use crate::algebra::ColumnId;
use crate::failure::{Outcome, invalid};

#[derive(Clone, Debug, Default)]
pub(super) struct Namespace {
    /// In the order of `*`.
    pub(super) items: Vec<Item>,
}

/// A table or a subquery, or the columns that a USING merged.
#[derive(Clone, Debug)]
pub(super) struct Item {
    pub(super) alias: Option<String>,
    pub(super) columns: ItemColumns,
    /// Columns that a USING has replaced. They can still be named with the alias. Two names may share a column.
    pub(super) hidden: Vec<(String, ColumnId)>,
}

#[derive(Clone, Debug)]
pub(super) enum ItemColumns {
    Listed(Vec<(String, ColumnId)>),
    /// Those of a table, which are found as they are asked for.
    Table(usize),
}

impl Namespace {
    pub(super) fn of(alias: Option<String>, columns: ItemColumns) -> Self {
        Self { items: vec![Item { alias, columns, hidden: Vec::new() }] }
    }

    /// The item that `alias` names.
    pub(super) fn item(&self, alias: &Ident) -> Outcome<Option<&Item>> {
        let aliased = self.items.iter().filter_map(|item| Some((item.alias.as_deref()?, item)));
        match best_matches(alias, aliased)[..] {
            [] => Ok(None),
            [(_, item)] => Ok(Some(item)),
            _ => invalid(
                format!("FROM names {:?} more than once: give each an alias", alias.value),
                alias.span,
            ),
        }
    }
}
