//! Finds the catalog's tables by name.

use keyfold_rows::sql::Tokens;
use keyfold_rows::sql::ast::TableFactor;

use super::table::Table;
use super::tree::last_part;
use super::{information_schema, lookups, pg_catalog};

pub(super) fn is_system(schema: &str) -> bool {
    matches!(schema, "pg_catalog" | "information_schema")
}

/// The table called `name`, which starts with its schema.
pub(super) fn find(name: &str) -> Option<&'static Table> {
    [pg_catalog::TABLES, information_schema::TABLES, lookups::TABLES]
        .into_iter()
        .flatten()
        .find(|table| table.name == name)
}

/// The table that `factor` is, and its alias, once its name has been [normalized](super::spelling::normalize).
pub(super) fn table_of(factor: &TableFactor) -> Option<(&'static Table, &str)> {
    let TableFactor::Table { name, alias: Some(alias), args: None, .. } = factor else { return None };
    Some((find(last_part(name))?, &alias.name.value))
}

/// The tables that a translated query names.
pub(super) fn named_in(sql: &str) -> impl Iterator<Item = &'static Table> {
    Tokens::of(sql).filter_map(|(_, token)| find(token.strip_prefix('"')?.strip_suffix('"')?))
}
