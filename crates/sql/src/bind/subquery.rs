//! Subqueries in expressions. Each becomes a join to the rows that ask it, whose right side may read their columns.

use keyfold_group::Function;
use keyfold_rows::sql::ast::{self, BinaryOperator};
use keyfold_rows::sql::{self, Scope, Span, Typed};
use keyfold_rows::{Expr, Op as Comparison, Type};
use keyfold_view::JoinKind;

use super::binder::{Binder, NewColumns};
use super::frame::Subquery;
use crate::algebra::exprs::{compare, is_null, null};
use crate::algebra::{Call, ColumnSet, Join, Op, Rel};
use crate::failure::{Outcome, invalid, unsupported};
use crate::limits;

/// EXISTS, IN, ANY or ALL, as the question whether some row of a query passes a test.
struct Search<'a> {
    query: &'a ast::Query,
    /// A value, and how it must compare with the row.
    test: Option<(&'a ast::Expr, Comparison)>,
    is_negated: bool,
}

impl<'a> Search<'a> {
    fn of(node: &'a ast::Expr) -> Outcome<Option<Self>> {
        let (query, test, is_negated) = match node {
            ast::Expr::Exists { subquery, negated } => (subquery, None, *negated),
            ast::Expr::In { expr, target: ast::InTarget::Subquery(query), negated, global: false } => {
                (query, Some((&**expr, Comparison::Eq)), *negated)
            }
            ast::Expr::AnyOp { left, compare_op, right, .. }
            | ast::Expr::AllOp { left, compare_op, right }
                if let ast::Expr::Subquery(query) = &**right =>
            {
                use Comparison::*;
                let is_all = matches!(node, ast::Expr::AllOp { .. });
                // All pass unless some row passes the opposite.
                let ops = match compare_op {
                    BinaryOperator::Eq => [Eq, Ne],
                    BinaryOperator::NotEq => [Ne, Eq],
                    BinaryOperator::Lt => [Lt, Ge],
                    BinaryOperator::LtEq => [Le, Gt],
                    BinaryOperator::Gt => [Gt, Le],
                    BinaryOperator::GtEq => [Ge, Lt],
                    other => {
                        return unsupported(format_args!("{other} with ANY or ALL"), sql::place_of(left));
                    }
                };
                (query, Some((&**left, ops[usize::from(is_all)])), is_all)
            }
            _ => return Ok(None),
        };
        Ok(Some(Self { query, test, is_negated }))
    }
}

impl Binder<'_> {
    /// Binds `node` if it has a query as an operand.
    pub(super) fn subquery(&mut self, node: &ast::Expr) -> Outcome<Option<Typed>> {
        let value = if let ast::Expr::Subquery(query) = node {
            let bound = self.query(query)?;
            let (rel, columns) = self.materialize(bound);
            let [(_, id)] = columns[..] else {
                let message =
                    format!("a subquery that is used as a value must give one column, not {}", columns.len());
                return invalid(message, sql::place_of(node));
            };
            self.ask(Join::new(JoinKind::Single, Vec::new()), rel, [id].into());
            self.columns.typed(id)
        } else if let Some(search) = Search::of(node)? {
            let (rel, on) = self.search(&search, sql::place_of(node))?;
            let found = self.three_valued(rel, on, sql::place_of(node))?;
            Typed { expr: if search.is_negated { found.negated() } else { found }, ty: Type::Boolean }
        } else {
            return Ok(None);
        };
        limits::JOINED.check(self.frame().subqueries.len(), sql::place_of(node))?;
        Ok(Some(value))
    }

    /// The join that keeps just the rows for which `node` is true, if one can.
    pub(super) fn semi_join(&mut self, node: &ast::Expr) -> Outcome<Option<(Join, Rel)>> {
        // NOT IN must tell false from null.
        let Some(search) = Search::of(node)?.filter(|search| !search.is_negated || search.test.is_none())
        else {
            return Ok(None);
        };
        let (rel, on) = self.search(&search, sql::place_of(node))?;
        Ok(Some((Join::new(if search.is_negated { JoinKind::Anti } else { JoinKind::Semi }, on), rel)))
    }

    /// The rows to search, and the conditions that one must pass.
    fn search(&mut self, search: &Search<'_>, at: Span) -> Outcome<(Rel, Vec<Expr>)> {
        let bound = self.query(search.query)?;
        let Some((value, op)) = search.test else { return Ok((bound.rel, Vec::new())) };
        let (rel, columns) = self.materialize(bound);
        let values = sql::row_items(value)?;
        if values.len() != columns.len() {
            return invalid(
                format!("the subquery gives {} columns to compare with {}", columns.len(), values.len()),
                at,
            );
        } else if values.len() > 1 && op != Comparison::Eq {
            return unsupported("comparing rows with ANY or ALL other than by IN", at);
        }
        let (mut on, mut new) = (Vec::new(), NewColumns::new());
        for (value, (_, id)) in values.into_iter().zip(columns) {
            let sides = [sql::bind(self, value)?, self.columns.typed(id)];
            let [value, column] = sql::comparable(self, sides, at)?;
            on.push(compare(value, op, Expr::Column(self.untyped_column_for(column, &mut new))));
        }
        Ok((rel.map(new), on))
    }

    /// True if some row of `rel` passes `on`, and otherwise null if that is null for some row.
    fn three_valued(&mut self, rel: Rel, on: Vec<Expr>, at: Span) -> Outcome<Expr> {
        if on.is_empty() {
            return Ok(self.mark(rel, on));
        }
        // The rows and the value are read again, so each level of nesting multiplies them.
        limits::OPERATORS.check(2 * rel.size().0, at)?;
        self.count_terms(limits::terms_in(&rel) + 2 * on.iter().map(sql::terms_in).sum::<usize>(), at)?;
        let is_unknown = match &on[..] {
            [Expr::Compare(value, _, column)] => self.may_compare_as_null(rel.clone(), value, column),
            _ => self.mark(rel.clone(), vec![is_null(Expr::all(on.clone()))]),
        };
        Ok(Expr::Case(vec![
            self.mark(rel, on),
            Expr::literal(true),
            is_unknown,
            null(),
            Expr::literal(false),
        ]))
    }

    /// Whether `column` has a null, or a value of another kind than `value`. Values sort by kind first, so the least and
    /// the greatest tell, and no row need be compared.
    fn may_compare_as_null(&mut self, rel: Rel, value: &Expr, column: &Expr) -> Expr {
        let column = self.untyped_column_for(column.clone(), &mut NewColumns::new());
        let calls = [Function::Count, Function::Min, Function::Max].map(|function| {
            let name = format!("{}({})", function.name(), self.columns.name(column));
            (self.columns.add(name, Type::Any), Call::Of(function, column))
        });
        let calls = Vec::from_iter(
            [(self.columns.add("count(*)", Type::Number), Call::Rows)].into_iter().chain(calls),
        );
        let [rows, values, least, most] = std::array::from_fn(|at| Expr::Column(calls[at].0));
        let gives = calls.iter().map(|&(id, _)| id).collect();
        self.ask(
            Join::new(JoinKind::Single, Vec::new()),
            rel.then(Op::Aggregate { keys: Vec::new(), calls }),
            gives,
        );
        let is_unlike = |bound| is_null(compare(value.clone(), Comparison::Eq, bound));
        let causes =
            Expr::Or(vec![compare(values, Comparison::Lt, rows.clone()), is_unlike(least), is_unlike(most)]);
        Expr::And(vec![compare(rows, Comparison::Gt, Expr::literal(0)), causes])
    }

    fn mark(&mut self, rel: Rel, on: Vec<Expr>) -> Expr {
        let mark = self.columns.add("found", Type::Boolean);
        self.ask(Join { mark: Some(mark), ..Join::new(JoinKind::Mark, on) }, rel, [mark].into());
        Expr::Column(mark)
    }

    fn ask(&mut self, join: Join, rel: Rel, gives: ColumnSet) {
        self.frame().subqueries.push(Subquery { join, rel, gives });
    }
}
