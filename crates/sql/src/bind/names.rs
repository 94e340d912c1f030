//! Finds the column that a name stands for, from the innermost SELECT outwards.

use keyfold_rows::sql::ast::{self, Ident};
use keyfold_rows::sql::{self, Span, Typed, best_matches, is_named, suggestion};

use super::binder::Binder;
use super::namespace::{Item, ItemColumns, Namespace};
use crate::algebra::ColumnId;
use crate::failure::{Outcome, invalid};

/// What the first parts of a path name.
pub(super) struct Resolved {
    /// As its table spells it.
    pub(super) name: String,
    pub(super) id: ColumnId,
    pub(super) parts: usize,
    /// The members that those parts reach inside the column, as its rows spell them.
    pub(super) members: Vec<String>,
}

/// The ways to read a path. Each is tried in every SELECT before the next, so in `customer.id` an outer table
/// `customer` comes before an inner column `customer`.
#[derive(Clone, Copy)]
enum Reading {
    Qualified,
    Column,
    /// `public.table.column`
    WithSchema,
    ColumnOfEmptyTable,
}

impl Binder<'_> {
    pub(super) fn resolve(&mut self, path: &[Ident]) -> Outcome<Resolved> {
        let Some((depth, is_of_table, mut found)) = self.try_resolve(path)? else {
            let items = Vec::from_iter(self.unit.frames.iter().flat_map(|frame| frame.names.items.clone()));
            return self.no_such_column(&items, &path[0], path.len() > 1);
        };
        if let rest @ [.., last] = &path[found.parts..] {
            found.name.clone_from(&last.value);
            if let Some(members) = self.members(found.id, rest)? {
                found.parts = path.len();
                match is_of_table.then(|| self.nested_column(found.id, &members)).flatten() {
                    Some(id) => found.id = id,
                    None => found.members = members,
                }
            }
        }
        self.unit.frames[depth].seen.insert(found.id, path[0].span);
        Ok(found)
    }

    /// Binds a selected value, or the argument of an aggregate. A bare name there belongs to the only table in FROM even
    /// while that has no rows, so that `id IN (SELECT id FROM banned)` does not become correlated.
    pub(super) fn bind_own(&mut self, node: &ast::Expr) -> Outcome<Typed> {
        if let ast::Expr::Identifier(name) = node
            && let [Item { columns: ItemColumns::Table(table), .. }] = self.frame().names.items[..]
            && self.takes_any_name(table)?
        {
            let items = self.frame().names.items.clone();
            let (_, id) = self.require(&items, name)?;
            self.frame().seen.insert(id, name.span);
            return Ok(self.columns.typed(id));
        }
        sql::bind(self, node)
    }

    /// The column, its frame, and whether a table gives it directly.
    fn try_resolve(&mut self, path: &[Ident]) -> Outcome<Option<(usize, bool, Resolved)>> {
        for reading in [Reading::Qualified, Reading::Column, Reading::WithSchema, Reading::ColumnOfEmptyTable]
        {
            for depth in (0..self.unit.frames.len()).rev() {
                let names = std::mem::take(&mut self.unit.frames[depth].names);
                let found = self.resolve_in(&names, path, reading);
                let is_of_table = |id| {
                    let has = |table: usize| self.tables[table].columns.iter().any(|&(own, _)| own == id);
                    names
                        .items
                        .iter()
                        .any(|item| matches!(item.columns, ItemColumns::Table(table) if has(table)))
                };
                let found = found.map(|found| found.map(|found| (depth, is_of_table(found.id), found)));
                self.unit.frames[depth].names = names;
                if let Some(found) = found? {
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }

    fn resolve_in(
        &mut self,
        names: &Namespace,
        path: &[Ident],
        reading: Reading,
    ) -> Outcome<Option<Resolved>> {
        let (found, parts) = match (reading, path) {
            (Reading::Qualified, [alias, name, ..]) if let Some(item) = names.item(alias)? => {
                (Some(self.require(&[Item { hidden: Vec::new(), ..item.clone() }], name)?), 2)
            }
            (Reading::WithSchema, [schema, rest @ ..]) if is_named(schema, "public") => {
                let found = self.resolve_in(names, rest, Reading::Qualified)?;
                return Ok(found.map(|found| Resolved { parts: found.parts + 1, ..found }));
            }
            (Reading::Qualified | Reading::WithSchema, _) => return Ok(None),
            (Reading::Column, _) => (self.find(&names.items, &path[0])?, 1),
            (Reading::ColumnOfEmptyTable, _) => (self.find_in_empty_table(&names.items, &path[0])?, 1),
        };
        Ok(found.map(|(name, id)| Resolved { name, id, parts, members: Vec::new() }))
    }

    /// The one column of `items` that is called `name`.
    pub(super) fn require(&mut self, items: &[Item], name: &Ident) -> Outcome<(String, ColumnId)> {
        if let Some(found) = self.find(items, name)? {
            return Ok(found);
        }
        self.find_in_empty_table(items, name)?.map_or_else(|| self.no_such_column(items, name, false), Ok)
    }

    pub(super) fn find(&mut self, items: &[Item], name: &Ident) -> Outcome<Option<(String, ColumnId)>> {
        let mut found = Vec::new();
        for item in items {
            let own = match &item.columns {
                ItemColumns::Table(table) => self.find_in_table(*table, name)?,
                ItemColumns::Listed(columns) => {
                    let matches = best_matches(name, columns.iter().map(|(name, id)| (name.as_str(), *id)));
                    matches.into_iter().map(|(name, id)| (name.into(), id)).collect()
                }
            };
            found.extend(
                own.into_iter().filter(|column| !item.hidden.contains(column)).map(|column| (item, column)),
            );
        }
        if found.len() > 1 {
            let spell = |(item, (name, _)): &(&Item, (String, _))| match &item.alias {
                Some(alias) => format!("{alias}.{name}"),
                None => name.clone(),
            };
            let choices = Vec::from_iter(found.iter().take(4).map(spell)).join(" or ");
            return invalid(
                format!("the column {:?} is ambiguous: it could be {choices}", name.value),
                name.span,
            );
        }
        Ok(found.pop().map(|(_, column)| column))
    }

    fn find_in_empty_table(&mut self, items: &[Item], name: &Ident) -> Outcome<Option<(String, ColumnId)>> {
        for item in items {
            if let ItemColumns::Table(table) = item.columns
                && self.takes_any_name(table)?
            {
                return self.named_column(table, &name.value).map(Some);
            }
        }
        Ok(None)
    }

    fn no_such_column<T>(&mut self, items: &[Item], name: &Ident, may_be_alias: bool) -> Outcome<T> {
        let (mut names, mut has_loose_rows) = (Vec::new(), false);
        for item in items {
            names.extend(item.alias.clone().filter(|_| may_be_alias));
            match &item.columns {
                ItemColumns::Listed(columns) => names.extend(columns.iter().map(|(name, _)| name.clone())),
                ItemColumns::Table(table) => {
                    let own = &self.tables[*table];
                    has_loose_rows |= own.declared.is_none() && !own.source.is_file();
                    names.append(&mut self.column_names(*table)?);
                }
            }
        }
        let mut advice = sql::column_advice(name, &names);
        if advice.is_empty() && has_loose_rows && !may_be_alias {
            advice = format!(". To ask for a field that no row has, write _value->'{}'", name.value);
        }
        let what = if may_be_alias { "table or column" } else { "column" };
        invalid(format!("there is no {what} {:?}{advice}", name.value), name.span)
    }

    /// The columns of `items` that `*` stands for.
    pub(super) fn star(&mut self, items: &[Item], at: Span) -> Outcome<Vec<(String, ColumnId)>> {
        let mut all = Vec::new();
        for item in items {
            let own = match &item.columns {
                ItemColumns::Table(table) => self.star_of(*table, at)?,
                ItemColumns::Listed(columns) => columns.clone(),
            };
            all.extend(own.into_iter().filter(|column| !item.hidden.contains(column)));
        }
        Ok(all)
    }

    /// The same for `*` or `alias.*` in a SELECT.
    pub(super) fn expand_star(
        &mut self,
        alias: Option<&Ident>,
        at: Span,
    ) -> Outcome<Vec<(String, ColumnId)>> {
        let mut depth = self.unit.frames.len() - 1;
        let items = match alias {
            None if self.frame().names.items.is_empty() => return invalid("SELECT * needs a FROM", at),
            None => self.frame().names.items.clone(),
            Some(alias) => loop {
                if let Some(item) = self.unit.frames[depth].names.item(alias)? {
                    break vec![Item { hidden: Vec::new(), ..item.clone() }];
                } else if depth == 0 {
                    let aliases =
                        Vec::from_iter(self.frame().names.items.iter().flat_map(|item| item.alias.clone()));
                    let advice = suggestion(alias, &aliases);
                    return invalid(format!("FROM has no table {:?}{advice}", alias.value), alias.span);
                }
                depth -= 1;
            },
        };
        let columns = self.star(&items, at)?;
        self.unit.frames[depth].seen.extend(columns.iter().map(|&(_, id)| (id, at)));
        Ok(columns)
    }
}
