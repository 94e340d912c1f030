//! ORDER BY, LIMIT and OFFSET. Ties are always broken, so that no result depends on the order of the input.

use keyfold_rows::sql::{self, Scope, Span, ast, best_matches};
use keyfold_rows::{Expr, Type, Value};
use keyfold_view::{JoinKind, OrderTerm};

use super::binder::{Binder, BoundQuery, NewColumns};
use super::frame::{Clause, Frame, SortKey};
use super::namespace::Namespace;
use super::select_list::SelectList;
use crate::algebra::{ColumnId, Op, Rel};
use crate::failure::{Outcome, invalid, refuse, unsupported};
use crate::limits;

/// How many rows to pass over, and how many to give.
pub(super) type RowRange = (u64, Option<u64>);

impl Binder<'_> {
    /// The output that `node` stands for, if it is the place, the name or the expression of one.
    pub(super) fn output_for(
        &mut self,
        node: &ast::Expr,
        SelectList { outputs, written }: SelectList<'_>,
        clause: &str,
    ) -> Outcome<Option<Expr>> {
        let output = match sql::unbracketed(node) {
            ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), span }) => {
                match digits.parse::<usize>().ok().and_then(|place| outputs.get(place.checked_sub(1)?)) {
                    Some((_, output)) => Ok(Some(&output.expr)),
                    None => {
                        invalid(format!("{clause} {digits} is no column: there are {}", outputs.len()), *span)
                    }
                }
            }
            ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::SingleQuotedString(_), span }) => {
                invalid(
                    format!("{clause} cannot take a constant: a column's name goes in double quotes"),
                    *span,
                )
            }
            ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(_), .. }) => Ok(None),
            ast::Expr::Value(constant) => invalid(format!("{clause} cannot take a constant"), constant.span),
            ast::Expr::UnaryOp { op: ast::UnaryOperator::Minus, expr }
                if let ast::Expr::Value(place) = &**expr =>
            {
                invalid(format!("{clause} counts columns from 1, and cannot take a constant"), place.span)
            }
            ast::Expr::Identifier(name) => {
                let mut found =
                    best_matches(name, outputs.iter().map(|(name, output)| (name.as_str(), &output.expr)));
                found.dedup_by_key(|(_, value)| *value);
                match found[..] {
                    [] => Ok(None),
                    [(_, value)] => Ok(Some(value)),
                    _ => invalid(
                        format!("{clause} {name} is ambiguous: several columns have that name"),
                        name.span,
                    ),
                }
            }
            // A subquery that is bound again would be another column.
            other => Ok(written
                .iter()
                .find(|(selected, _)| sql::unbracketed(selected) == other)
                .map(|&(_, place)| &outputs[place].1.expr)),
        }?;
        self.count_terms(output.map_or(0, sql::terms_in), sql::place_of(node))?;
        Ok(output.cloned())
    }

    pub(super) fn sort_keys(
        &mut self,
        terms: &[ast::OrderByExpr],
        list: SelectList<'_>,
    ) -> Outcome<Vec<SortKey>> {
        limits::KEYS
            .check(terms.len(), terms.last().map_or(Span::empty(), |last| sql::place_of(&last.expr)))?;
        let key = |term: &ast::OrderByExpr| match self.output_for(&term.expr, list, "ORDER BY")? {
            Some(value) => sort_key(term, value),
            None => sort_key(term, sql::bind(self, &term.expr)?.expr),
        };
        terms.iter().map(key).collect()
    }

    /// Binds the ORDER BY of a query that is no plain SELECT.
    pub(super) fn order_outputs(
        &mut self,
        query: BoundQuery,
        terms: &[ast::OrderByExpr],
    ) -> Outcome<(BoundQuery, Vec<SortKey>)> {
        if terms.is_empty() {
            return Ok((query, Vec::new()));
        }
        let (rel, names) = self.listed(None, query);
        let columns = self.star(&names.items, Span::empty())?;
        let (outputs, frame) =
            (self.outputs_of(columns), Frame::new(names, Clause::of_rows("this ORDER BY")));
        let (keys, mut frame) = self.within(frame, |binder| {
            binder.sort_keys(terms, SelectList { outputs: &outputs, written: &[] })
        })?;
        let rel = frame.with_subqueries(rel, keys.iter().map(|key| &key.value));
        Ok((BoundQuery { rel, outputs }, keys))
    }

    pub(super) fn range(
        &mut self,
        limit: Option<&ast::LimitClause>,
        fetch: Option<&ast::Fetch>,
        at: Span,
    ) -> Outcome<RowRange> {
        let (offset, limit) = match limit {
            None => (None, None),
            Some(ast::LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (offset.as_ref().map(|offset| &offset.value), limit.as_ref())
            }
            Some(_) => return unsupported("this form of LIMIT", at),
        };
        let offset =
            offset.map(|offset| self.row_count(offset, "OFFSET")).transpose()?.flatten().unwrap_or(0);
        let limit = match (limit, fetch) {
            (Some(limit), Some(_)) => {
                return invalid("a query has LIMIT or FETCH, not both", sql::place_of(limit));
            }
            (Some(limit), None) => self.row_count(limit, "LIMIT")?,
            (None, Some(ast::Fetch { with_ties, percent, quantity })) => {
                refuse(&[(*with_ties, "WITH TIES"), (*percent, "PERCENT")], at)?;
                quantity.as_ref().map_or(Ok(Some(1)), |count| self.row_count(count, "FETCH"))?
            }
            (None, None) => None,
        };
        Ok((offset, limit))
    }

    fn row_count(&mut self, node: &ast::Expr, clause: &'static str) -> Outcome<Option<u64>> {
        let (at, frame) = (sql::place_of(node), Frame::new(Namespace::default(), Clause::of_rows(clause)));
        self.expect(node, keyfold_rows::SqlType::BigInt);
        let (count, _) = self.within(frame, |binder| sql::bind(binder, node))?;
        match sql::coerce(count, Type::Number, at)?.as_literal() {
            Some(Value::Null) => Ok(None),
            Some(Value::Number(count)) if let Some(count @ 0..) = count.as_i64() => Ok(Some(count as u64)),
            _ => invalid(format!("{clause} takes a constant whole number, 0 or more"), at),
        }
    }

    pub(super) fn ordered(
        &mut self,
        query: BoundQuery,
        keys: Vec<SortKey>,
        (offset, limit): RowRange,
    ) -> BoundQuery {
        let is_cut = offset > 0 || limit.is_some();
        if keys.is_empty() && !is_cut {
            return query;
        }
        // The order of a table's keys, and of its indexes, lets a scan stop at the limit.
        let row_key = self.sole_key(&query.rel).filter(|_| is_cut);
        let BoundQuery { rel, mut outputs } = query;
        let mut new = NewColumns::new();
        let mut terms = if keys.is_empty() { order_of(&rel) } else { self.order_terms(keys, &mut new) };
        if let Some(column) = row_key {
            let descending = terms.last().is_some_and(|last| last.descending);
            terms.push(OrderTerm { column, descending, nulls_first: descending });
        } else {
            for (_, output) in outputs.iter_mut().filter(|(_, output)| output.expr.as_literal().is_none()) {
                let column = self.untyped_column_for(output.expr.clone(), &mut new);
                output.expr = Expr::Column(column);
                terms.push(ascending(column));
            }
        }
        let mut seen = std::collections::BTreeSet::new();
        terms.retain(|term| seen.insert(term.column));
        BoundQuery { rel: rel.map(new).then(Op::Order { terms, offset, limit }), outputs }
    }

    pub(super) fn order_terms(&mut self, keys: Vec<SortKey>, new: &mut NewColumns) -> Vec<OrderTerm> {
        let term = |SortKey { value, descending, nulls_first }| OrderTerm {
            column: self.untyped_column_for(value, new),
            descending,
            nulls_first,
        };
        keys.into_iter().map(term).collect()
    }

    /// The key of a table, if each row of `rel` is another row of that table.
    fn sole_key(&self, rel: &Rel) -> Option<ColumnId> {
        if let Op::Scan { table, .. } = origin_of(rel) {
            Some(self.tables[*table].columns[0].0)
        } else {
            None
        }
    }
}

/// The operator that the rows of `rel` come from. Those above it only leave rows out, or add columns.
fn origin_of(mut rel: &Rel) -> &Op {
    loop {
        match &rel.op {
            Op::Filter(_) | Op::Map(_) | Op::Rank(_) => {}
            Op::Join(join) if !join.gives_right() || join.kind == JoinKind::Single => {}
            origin => return origin,
        }
        rel = &rel.inputs[0];
    }
}

/// The order that the rows of `rel` have from the ORDER BY of a subquery or a view.
pub(super) fn order_of(rel: &Rel) -> Vec<OrderTerm> {
    if let Op::Order { terms, .. } = origin_of(rel) { terms.clone() } else { Vec::new() }
}

pub(super) fn ascending(column: ColumnId) -> OrderTerm {
    OrderTerm { column, descending: false, nulls_first: false }
}

pub(super) fn sort_key(term: &ast::OrderByExpr, value: Expr) -> Outcome<SortKey> {
    let ast::OrderByExpr { expr, options: ast::OrderByOptions { sort, nulls_first }, with_fill } = term;
    let is_using = matches!(sort, Some(ast::OrderBySort::Using(_)));
    refuse(&[(is_using, "ORDER BY with USING"), (with_fill.is_some(), "WITH FILL")], sql::place_of(expr))?;
    let descending = matches!(sort, Some(ast::OrderBySort::Desc));
    Ok(SortKey { value, descending, nulls_first: nulls_first.unwrap_or(descending) })
}
