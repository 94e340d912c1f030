//! Finds out from a query's conditions which relations it can be about, so that no others are read.
//!
//! In `pg_class c JOIN pg_attribute a ON a.attrelid = c.oid WHERE c.relname = 'stock'`, only the columns of `stock` can
//! reach the result. Every condition that is used here fails on null, so that also holds for a left join.

use std::ops::ControlFlow;

use keyfold_rows::sql::ast::{
    self, BinaryOperator, Expr, InTarget, JoinConstraint, JoinOperator, Query, Select, TableFactor, Visit,
    Visitor,
};
use keyfold_table::Result;

use super::pg_catalog::PG_CLASS;
use super::rewrite::Rewriter;
use super::table::{Detail, Table};
use super::{schemas, tree};

/// The most tables, and conditions, of one SELECT that are compared with each other.
const MAX_PARTS: usize = 64;

/// Conditions in keyfold's SQL. Each is true for at least what the query needs.
pub(super) struct Narrowing {
    /// On `relkind`: the rows of `pg_class` that it can see.
    pub(super) kinds: String,
    /// On `pg_class`: the relations whose columns it can see.
    pub(super) columns: String,
}

impl Narrowing {
    pub(super) fn of(query: &Query, rewriter: &mut Rewriter<'_>) -> Result<Self> {
        let mut finder = Finder { kinds: Vec::new(), columns: Vec::new(), mentions: 0 };
        let _ = query.visit(&mut finder);
        if finder.mentions > finder.kinds.len() + finder.columns.len() {
            return Ok(Self { kinds: "true".into(), columns: "true".into() });
        }
        let mut any_of = |mentions: Vec<Vec<Expr>>| -> Result<String> {
            let mut sql = String::from("false");
            for conditions in mentions {
                sql += " OR true";
                for mut condition in conditions {
                    sql += &format!(" AND ({})", rewriter.text_of(&mut condition)?);
                }
            }
            Ok(sql)
        };
        Ok(Self { kinds: any_of(finder.kinds)?, columns: any_of(finder.columns)? })
    }
}

/// The conditions on each mention of a table.
struct Finder {
    kinds: Vec<Vec<Expr>>,
    columns: Vec<Vec<Expr>>,
    /// How many mentions there are, with those in joins that are not understood.
    mentions: usize,
}

/// An alias, and a column of its table.
type Place<'a> = (&'a str, &'a str);

impl Visitor for Finder {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        let is_narrowed =
            |(table, _): (&Table, _)| table.detail == Detail::Columns || table.name == PG_CLASS.name;
        self.mentions += usize::from(schemas::table_of(factor).is_some_and(is_narrowed));
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        let Some(scope) = Scope::of(select) else { return ControlFlow::Continue(()) };
        for &(table, alias, own_condition) in &scope.tables {
            let conditions = Vec::from_iter(
                scope
                    .conditions
                    .iter()
                    .copied()
                    .chain(own_condition)
                    .flat_map(tree::conjuncts)
                    .take(MAX_PARTS),
            );
            let on = |places: &[Place<'_>], column| scope.restrictions(&conditions, places, column);
            if table.name == PG_CLASS.name {
                // A star has `relhasindex`, which needs the indexes too.
                self.kinds.push(if tree::has_star(select) {
                    Vec::new()
                } else {
                    on(&[(alias, "relkind")], "relkind")
                });
            } else if table.detail == Detail::Columns {
                let oids = scope.equals(&conditions, (alias, "attrelid"));
                let classes = oids.iter().filter(|(_, column)| *column == "oid");
                let of_classes = |column| Vec::from_iter(classes.clone().map(|&(class, _)| (class, column)));
                let names =
                    [of_classes("relname"), scope.equals(&conditions, (alias, "table_name"))].concat();
                self.columns.push(
                    [on(&oids, "oid"), on(&names, "relname"), on(&of_classes("relkind"), "relkind")].concat(),
                );
            }
        }
        ControlFlow::Continue(())
    }
}

/// The FROM and WHERE of one SELECT.
struct Scope<'a> {
    /// Each has its alias, and the condition of its left join.
    tables: Vec<(&'static Table, &'a str, Option<&'a Expr>)>,
    /// Those that hold for every row of the result.
    conditions: Vec<&'a Expr>,
}

impl<'a> Scope<'a> {
    /// `None` if it has other joins than inner and left ones, renames columns, or has too many tables.
    fn of(select: &'a Select) -> Option<Self> {
        let mut scope = Self { tables: Vec::new(), conditions: select.selection.iter().collect() };
        let on = |constraint: &'a JoinConstraint| match constraint {
            JoinConstraint::On(condition) => Some(condition),
            _ => None,
        };
        for tables in &select.from {
            scope.add(&tables.relation, None)?;
            for ast::Join { relation, join_operator, .. } in &tables.joins {
                match join_operator {
                    JoinOperator::Join(how) | JoinOperator::Inner(how) | JoinOperator::CrossJoin(how) => {
                        scope.conditions.extend(on(how));
                        scope.add(relation, None)?;
                    }
                    JoinOperator::Left(how) | JoinOperator::LeftOuter(how) => scope.add(relation, on(how))?,
                    _ => return None,
                }
            }
        }
        (scope.tables.len() <= MAX_PARTS).then_some(scope)
    }

    fn add(&mut self, factor: &'a TableFactor, condition: Option<&'a Expr>) -> Option<()> {
        self.tables.extend(schemas::table_of(factor).map(|(table, alias)| (table, alias, condition)));
        (!matches!(factor, TableFactor::Table { alias: Some(alias), .. } if !alias.columns.is_empty()))
            .then_some(())
    }

    fn place<'e>(&self, expr: &'e Expr) -> Option<Place<'e>>
    where
        'a: 'e,
    {
        let (qualifier, name) = tree::column(expr)?;
        let mut tables = self.tables.iter().filter(|(_, alias, _)| qualifier.is_none_or(|it| it == *alias));
        tables.find(|(table, ..)| table.has_column(name)).map(|&(_, alias, _)| (alias, name))
    }

    /// `start`, and the columns that `conditions` make equal to it.
    fn equals(&self, conditions: &[&'a Expr], start: Place<'a>) -> Vec<Place<'a>> {
        let pairs = Vec::from_iter(conditions.iter().filter_map(|condition| match condition {
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => self.place(left).zip(self.place(right)),
            _ => None,
        }));
        let mut found = vec![start];
        while let Some(&(one, other)) =
            pairs.iter().find(|(one, other)| found.contains(one) != found.contains(other))
        {
            found.push(if found.contains(&one) { other } else { one });
        }
        found
    }

    /// Those of `conditions` that compare one of `places` with constants, as conditions on `column`.
    fn restrictions(&self, conditions: &[&'a Expr], places: &[Place<'_>], column: &str) -> Vec<Expr> {
        let restriction = |condition: &&'a Expr| {
            let mut copy = (*condition).clone();
            let subject = subject_of(&mut copy)?;
            let original = tree::take(subject);
            if !places.contains(&self.place(&original)?) || !is_constant(&copy) {
                return None;
            }
            *subject_of(&mut copy)? = tree::verbatim(column);
            Some(copy)
        };
        conditions.iter().filter_map(restriction).collect()
    }
}

/// The left side of a comparison that is never true if that is null.
fn subject_of(condition: &mut Expr) -> Option<&mut Expr> {
    use BinaryOperator::{Eq, PGILikeMatch, PGLikeMatch, PGRegexIMatch, PGRegexMatch};
    match condition {
        Expr::BinaryOp {
            left: subject,
            op: Eq | PGLikeMatch | PGILikeMatch | PGRegexMatch | PGRegexIMatch,
            ..
        }
        | Expr::AnyOp { left: subject, compare_op: Eq, .. }
        | Expr::In { expr: subject, target: InTarget::List(_), negated: false, .. }
        | Expr::Like { expr: subject, .. }
        | Expr::ILike { expr: subject, .. } => Some(subject),
        _ => None,
    }
}

fn is_constant(expr: &Expr) -> bool {
    use Expr::*;
    let found = ast::visit_expressions(expr, |part| match part {
        Value(_)
        | Nested(_)
        | Cast { .. }
        | Array(_)
        | BinaryOp { .. }
        | AnyOp { .. }
        | Like { .. }
        | ILike { .. }
        | In { target: InTarget::List(_), .. } => ControlFlow::Continue(()),
        Function(call) if matches!(call.args, ast::FunctionArguments::List(_)) => ControlFlow::Continue(()),
        _ => ControlFlow::Break(()),
    });
    found.is_continue()
}
