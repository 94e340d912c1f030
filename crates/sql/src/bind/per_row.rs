//! The clauses of a write are planned as a SELECT, which could have aggregates and windows. They may not.

use std::ops::ControlFlow;

use keyfold_rows::sql::ast::{self, Visit, Visitor};
use keyfold_rows::sql::{self, SqlError};

use super::aggregate::is_aggregate;

/// Refuses an aggregate or a window function in `node`, which stands in `clause`, unless a subquery has it.
pub fn check_per_row(node: &impl Visit, clause: &str) -> Result<(), SqlError> {
    node.visit(&mut Search { clause, subqueries: 0 }).break_value().map_or(Ok(()), Err)
}

struct Search<'a> {
    clause: &'a str,
    /// How many are around the node that is visited.
    subqueries: usize,
}

impl Visitor for Search<'_> {
    type Break = SqlError;

    fn pre_visit_query(&mut self, _: &ast::Query) -> ControlFlow<SqlError> {
        self.subqueries += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<SqlError> {
        self.subqueries -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, node: &ast::Expr) -> ControlFlow<SqlError> {
        if let (ast::Expr::Function(call), 0) = (node, self.subqueries)
            && let Ok((name, at)) = sql::function_name(call)
            && (call.over.is_some() || is_aggregate(&name))
        {
            let what = if call.over.is_some() { "a window function" } else { "an aggregate" };
            return ControlFlow::Break(SqlError::invalid(format!("{} cannot have {what}", self.clause), at));
        }
        ControlFlow::Continue(())
    }
}
