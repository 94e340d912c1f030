//! The names that a FROM clause gives.

use keyfold_rows::sql::ast::Ident;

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

pub(super) fn is_named(name: &Ident, candidate: &str) -> bool {
    fn folded(text: &str) -> impl Iterator<Item = char> {
        text.chars().flat_map(char::to_lowercase)
    }
    name.value == candidate || name.quote_style.is_none() && folded(&name.value).eq(folded(candidate))
}

/// The `candidates` that are spelled just as `name` is, or else those that it names in another letter case.
pub(super) fn best_matches<'a, T>(
    name: &Ident,
    candidates: impl IntoIterator<Item = (&'a str, T)>,
) -> Vec<(&'a str, T)> {
    let mut found = Vec::from_iter(candidates.into_iter().filter(|(candidate, _)| is_named(name, candidate)));
    if found.iter().any(|(candidate, _)| *candidate == name.value) {
        found.retain(|(candidate, _)| *candidate == name.value);
    }
    found
}

/// The end of a message about a name that is not among `names`.
pub(super) fn suggestion(name: &Ident, names: &[String]) -> String {
    let nearest = keyfold_rows::sql::nearest(&name.value, names.iter().map(String::as_str));
    nearest.map_or_else(String::new, |nearest| format!(": did you mean {nearest:?}?"))
}
