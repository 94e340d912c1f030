//! Gives each thing in a statement one spelling, and finds out which tables it names.

use std::collections::HashSet;
use std::ops::ControlFlow;

use keyfold_rows::sql::ast::{
    self, BinaryOperator, Expr, Ident, ObjectName, Query, TableAlias, TableFactor, VisitMut, VisitorMut,
};
use keyfold_rows::sql::is_named;
use keyfold_store::LocalStore;
use keyfold_table::{Error, ErrorKind, Result};

use super::tree::{self, last_part};
use super::{relations, schemas};

/// The first table of each kind that a statement names.
#[derive(Default)]
pub(super) struct Named {
    pub(super) catalog_table: Option<&'static str>,
    pub(super) own_table: Option<String>,
    /// Whether there is a statement inside it, as in `WITH gone AS (DELETE …)`.
    pub(super) has_write: bool,
}

/// Afterwards, bare names are in lower case, operators are plain, and a table of the catalog has an alias and the name
/// that it has in memory: `pg_class` becomes `"pg_catalog.pg_class" AS pg_class`.
pub(super) fn normalize(statement: &mut ast::Statement, store: &LocalStore) -> Result<Named> {
    let mut speller =
        Speller { store, own_names: None, entries: HashSet::new(), statements: 0, named: Named::default() };
    match statement.visit(&mut speller) {
        ControlFlow::Break(error) => Err(error),
        ControlFlow::Continue(()) => Ok(Named { has_write: speller.statements > 1, ..speller.named }),
    }
}

struct Speller<'a> {
    store: &'a LocalStore,
    /// Listed at the first need.
    own_names: Option<Vec<(String, String)>>,
    /// The names that WITH has given, in lower case.
    entries: HashSet<String>,
    statements: usize,
    named: Named,
}

impl Speller<'_> {
    fn is_own(&mut self, name: &Ident) -> Result<bool> {
        if self.own_names.is_none() {
            self.own_names = Some(relations::list(self.store)?);
        }
        Ok(self.own_names.iter().flatten().any(|(own, _)| is_named(name, own)))
    }

    fn resolve(&mut self, name: &mut ObjectName, alias: &mut Option<TableAlias>) -> Result<()> {
        let table = match Vec::from_iter(name.0.iter().filter_map(|part| part.as_ident()))[..] {
            [only] if self.entries.contains(&only.value.to_ascii_lowercase()) => {
                // In `WITH t AS (SELECT * FROM t)`, one of the two is a table.
                if self.named.own_table.is_some() || !self.is_own(only)? {
                    return Ok(());
                }
                None
            }
            [only] => match schemas::find(&format!("pg_catalog.{}", only.value)) {
                Some(table) if !self.is_own(only)? => Some(table),
                _ => None,
            },
            [.., schema, table] if schemas::is_system(&schema.value) => {
                let name = format!("{}.{}", schema.value, table.value);
                let refusal = || {
                    Error::new(ErrorKind::Unsupported, format!("the system table {name:?} is not supported"))
                };
                Some(schemas::find(&name).ok_or_else(refusal)?)
            }
            _ => None,
        };
        let Some(table) = table else {
            self.named.own_table.get_or_insert_with(|| name.to_string());
            return Ok(());
        };
        self.named.catalog_table.get_or_insert(table.name);
        let own_name = Ident::with_quote('"', last_part(name));
        alias.get_or_insert(TableAlias { explicit: true, name: own_name, columns: Vec::new(), at: None });
        *name = vec![Ident::with_quote('"', table.name)].into();
        Ok(())
    }
}

impl VisitorMut for Speller<'_> {
    type Break = Error;

    fn pre_visit_statement(&mut self, _: &mut ast::Statement) -> ControlFlow<Error> {
        self.statements += 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.entries.extend(
            query
                .with
                .iter()
                .flat_map(|with| &with.cte_tables)
                .map(|entry| entry.alias.name.value.to_ascii_lowercase()),
        );
        ControlFlow::Continue(())
    }

    fn pre_visit_ident(&mut self, name: &mut Ident) -> ControlFlow<Error> {
        if name.quote_style.is_none() {
            name.value.make_ascii_lowercase();
        }
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        match factor {
            TableFactor::Table { name, alias, args: None, .. } => {
                self.resolve(name, alias).map_or_else(ControlFlow::Break, ControlFlow::Continue)
            }
            TableFactor::Table { name, .. }
                if name.0.len() == 2
                    && name.0[0].as_ident().is_some_and(|schema| schemas::is_system(&schema.value)) =>
            {
                self.named.catalog_table.get_or_insert("a function of the catalog");
                name.0.remove(0);
                ControlFlow::Continue(())
            }
            _ => ControlFlow::Continue(()),
        }
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        match expr {
            // Names in the catalog compare by their bytes under any collation that a client asks for.
            Expr::Collate { expr: inner, collation }
                if matches!(last_part(collation), "default" | "C" | "POSIX") =>
            {
                *expr = tree::take(inner);
            }
            Expr::CompoundIdentifier(path) if path.len() == 3 && schemas::is_system(&path[0].value) => {
                path.remove(0);
            }
            Expr::BinaryOp { left, op, right } if let Some(plain) = plain_operator(op) => {
                // It may bind more or less tightly than OPERATOR did.
                let [left, right] = [left, right].map(|side| Expr::Nested(tree::take(side).into()).into());
                *expr = Expr::Nested(Expr::BinaryOp { left, op: plain, right }.into());
            }
            Expr::AnyOp { compare_op, .. } | Expr::AllOp { compare_op, .. }
                if let Some(plain) = plain_operator(compare_op) =>
            {
                *compare_op = plain;
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

/// `=` for `OPERATOR(pg_catalog.=)`, and so on.
fn plain_operator(operator: &BinaryOperator) -> Option<BinaryOperator> {
    use BinaryOperator::*;
    let PGCustomBinaryOperator(path) = operator else { return None };
    let comparisons = [Eq, NotEq, Lt, LtEq, Gt, GtEq];
    let patterns = [PGRegexMatch, PGRegexIMatch, PGRegexNotMatch, PGRegexNotIMatch];
    let likes = [PGLikeMatch, PGILikeMatch, PGNotLikeMatch, PGNotILikeMatch];
    let mut all =
        comparisons.into_iter().chain(patterns).chain(likes).chain([Plus, Minus, Multiply, StringConcat]);
    all.find(|plain| path.last() == Some(&plain.to_string()))
}
