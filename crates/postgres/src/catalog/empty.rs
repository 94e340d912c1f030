//! Cuts out each SELECT that can have no rows, whatever syntax the rest of it has.
//!
//! Clients ask about triggers, policies and foreign keys with arrays and functions that keyfold lacks. It has none of
//! those things either, so the answer does not depend on them.

use std::ops::ControlFlow;

use keyfold_rows::sql::ast::{
    self, BinaryOperator, Expr, FunctionArguments, GroupByExpr, Ident, JoinOperator, Query, Select,
    SelectItem, SetExpr, TableFactor, TableWithJoins, Visit, VisitMut, Visitor, VisitorMut,
};

use super::arrays::is_null_array;
use super::lookups::NOTHING;
use super::schemas;
use super::tree::{self, last_part};

const AGGREGATES: &str = "count sum avg min max bool_and bool_or every array_agg string_agg json_agg jsonb_agg \
    json_object_agg jsonb_object_agg median percentile_cont stddev stddev_samp stddev_pop variance var_samp var_pop \
    covar_samp covar_pop corr";

pub(super) fn prune(query: &mut Query) {
    let _ = VisitMut::visit(query, &mut Pruner);
}

struct Pruner;

impl VisitorMut for Pruner {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        if gives_nothing(query) {
            query.order_by = None;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        if selects_nothing(select) {
            let nothing = Ident::with_quote('"', NOTHING.name);
            for item in &mut select.projection {
                tree::keep_name(item);
                if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item {
                    // Unlike a null, a field of an empty table can be compared with any type.
                    *expr =
                        Expr::CompoundIdentifier(vec![nothing.clone(), Ident::with_quote('"', "?column?")]);
                }
            }
            select.from = vec![tree::table(vec![nothing].into(), None)];
            (select.selection, select.distinct, select.having) = (None, None, None);
            select.group_by = GroupByExpr::Expressions(Vec::new(), Vec::new());
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Expr::Function(ast::Function { name, args: FunctionArguments::Subquery(query), .. }) = expr
            && last_part(name) == "array"
            && gives_nothing(query)
        {
            *expr = Expr::value(ast::Value::SingleQuotedString("{}".into()));
        }
        ControlFlow::Continue(())
    }
}

fn gives_nothing(query: &Query) -> bool {
    matches!(&*query.body, SetExpr::Select(select) if selects_nothing(select))
}

/// False for `*`, whose columns only the engine knows, and for aggregates of all rows, which give one row of none.
fn selects_nothing(select: &Select) -> bool {
    let is_grouped = matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if !keys.is_empty());
    let mut conditions = select.selection.iter().flat_map(tree::conjuncts);
    (select.from.iter().any(joins_nothing) || conditions.any(asks_for_other_constraints))
        && !tree::has_star(select)
        && (is_grouped
            || select.having.is_none() && Visit::visit(&select.projection, &mut Aggregates(0)).is_continue())
}

/// Every constraint is a primary key.
fn asks_for_other_constraints(condition: &Expr) -> bool {
    matches!(condition, Expr::BinaryOp { left, op: BinaryOperator::Eq, right }
        if tree::column(left).is_some_and(|(_, name)| name == "contype")
            && tree::text(right).is_some_and(|kind| kind != "p"))
}

fn joins_nothing(tables: &TableWithJoins) -> bool {
    use JoinOperator::*;
    tables.joins.iter().fold(is_empty(&tables.relation), |left, join| match join.join_operator {
        Join(_) | Inner(_) | CrossJoin(_) => left || is_empty(&join.relation),
        Left(_) | LeftOuter(_) => left,
        _ => left && is_empty(&join.relation),
    })
}

fn is_empty(factor: &TableFactor) -> bool {
    match factor {
        TableFactor::NestedJoin { table_with_joins, .. } => joins_nothing(table_with_joins),
        TableFactor::UNNEST { array_exprs, .. } => array_exprs.iter().all(is_null_array),
        TableFactor::Table { name, args: Some(call), .. } => {
            last_part(name) == "unnest"
                && call.args.iter().all(|array| tree::argument(array).is_some_and(is_null_array))
        }
        _ => schemas::table_of(factor).is_some_and(|(table, _)| table.is_always_empty()),
    }
}

/// Stops at an aggregate outside any subquery. It counts the subqueries that it is in.
struct Aggregates(usize);

impl Visitor for Aggregates {
    type Break = ();

    fn pre_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.0 += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.0 -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        match expr {
            Expr::Function(call)
                if self.0 == 0 && AGGREGATES.split(' ').any(|name| name == last_part(&call.name)) =>
            {
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        }
    }
}
