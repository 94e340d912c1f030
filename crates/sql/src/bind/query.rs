//! A whole query: WITH, its body, and VALUES.

use std::rc::Rc;

use keyfold_rows::Expr;
use keyfold_rows::sql::{self, Span, Typed, ast, is_named};

use super::binder::{Binder, BoundQuery, NamedQuery, NewColumns};
use super::frame::{Clause, Frame};
use super::namespace::Namespace;
use crate::algebra::{Op, Rel};
use crate::failure::{Outcome, invalid, refuse, unsupported};
use crate::limits;

impl Binder<'_> {
    pub(crate) fn query(&mut self, query: &ast::Query) -> Outcome<BoundQuery> {
        let (at, around) = (sql::place_of_query(&query.body), self.unit.named_queries.len());
        self.nesting += 1;
        limits::NESTING.check(self.nesting, at)?;
        limits::COLUMNS.check(self.columns.len(), at)?;
        let bound = limits::with_stack(|| self.query_with_names(query, at));
        self.unit.named_queries.truncate(around);
        self.nesting -= 1;
        bound
    }

    fn query_with_names(&mut self, query: &ast::Query, at: Span) -> Outcome<BoundQuery> {
        let ast::Query {
            with,
            body,
            order_by,
            limit_clause,
            fetch,
            locks,
            for_clause,
            settings,
            format_clause,
            pipe_operators,
        } = query;
        let features = [
            (!locks.is_empty(), "locking rows with FOR UPDATE or FOR SHARE"),
            (for_clause.is_some(), "FOR"),
            (settings.is_some(), "SETTINGS"),
            (format_clause.is_some(), "FORMAT"),
            (!pipe_operators.is_empty(), "|>"),
            (with.as_ref().is_some_and(|with| with.recursive), "WITH RECURSIVE"),
        ];
        refuse(&features, at)?;
        let first = self.unit.named_queries.len();
        for ast::Cte { alias, query, from, materialized: _, closing_paren_token: _ } in
            with.iter().flat_map(|with| &with.cte_tables)
        {
            let name = &alias.name;
            refuse(&[(from.is_some(), "FROM after an entry of WITH")], name.span)?;
            limits::QUERIES.check(self.unit.named_queries.len(), name.span)?;
            if self.unit.named_queries[first..].iter().any(|named| is_named(name, &named.alias.name.value)) {
                return invalid(format!("WITH names {:?} twice", name.value), name.span);
            }
            let (alias, query, depth) = (alias.clone(), (**query).clone(), self.unit.frames.len());
            self.unit.named_queries.push(Rc::new(NamedQuery { alias, query, depth, is_used: false.into() }));
        }
        let order_by = match order_by {
            None => &[][..],
            Some(ast::OrderBy { kind: ast::OrderByKind::Expressions(terms), interpolate: None }) => terms,
            Some(_) => return unsupported("this form of ORDER BY", at),
        };
        let (bound, order) = match &**body {
            ast::SetExpr::Select(select) => self.select(select, order_by)?,
            other => {
                let bound = self.body(other)?;
                self.order_outputs(bound, order_by)?
            }
        };
        let range = self.range(limit_clause.as_ref(), fetch.as_ref(), at)?;
        self.check_sortable(&order)?;
        let bound = self.ordered(bound, order, range);
        // A mistake in an entry that nothing uses is still a mistake.
        for unused in (first..self.unit.named_queries.len()).rev() {
            if !self.unit.named_queries[unused].is_used.get() {
                self.named_query(unused)?;
            }
        }
        Ok(bound)
    }

    pub(super) fn body(&mut self, body: &ast::SetExpr) -> Outcome<BoundQuery> {
        limits::with_stack(|| match body {
            ast::SetExpr::Select(select) => Ok(self.select(select, &[])?.0),
            ast::SetExpr::Query(query) => self.query(query),
            ast::SetExpr::SetOperation { .. } => self.set_operations(body),
            ast::SetExpr::Values(values) => self.values(values, sql::place_of_query(body)),
            ast::SetExpr::Table(_) => unsupported("TABLE in place of SELECT * FROM", Span::empty()),
            _ => unsupported("a write inside a query", Span::empty()),
        })
    }

    fn values(&mut self, values: &ast::Values, at: Span) -> Outcome<BoundQuery> {
        let width = values.rows.first().map_or(0, |row| row.len());
        limits::OUTPUTS.check(width, at)?;
        let mut by_column = vec![Vec::<Typed>::with_capacity(values.rows.len()); width];
        let ((), mut frame) =
            self.within(Frame::new(Namespace::default(), Clause::of_rows("VALUES")), |binder| {
                for row in &values.rows {
                    if row.len() != width {
                        let message =
                            format!("this row of VALUES has {} values, and the first has {width}", row.len());
                        return invalid(message, row.first().map_or(at, sql::place_of));
                    }
                    for (value, column) in row.iter().zip(&mut by_column) {
                        column.push(sql::bind(binder, value)?);
                    }
                }
                Ok(())
            })?;
        let (mut unified, mut types) = (Vec::new(), Vec::new());
        for column in by_column {
            let (values, ty) = sql::unify(self, column, at)?;
            unified.push(values.into_iter());
            types.push(ty);
        }
        let name = |index: usize| format!("column{}", index + 1);
        let new_columns = |binder: &mut Self| {
            Vec::from_iter(types.iter().enumerate().map(|(index, &ty)| binder.columns.add(name(index), ty)))
        };
        let (mut constants, mut inputs, mut sources) = (Vec::new(), Vec::new(), Vec::new());
        for _ in &values.rows {
            let row: Vec<Expr> = unified.iter_mut().flat_map(Iterator::next).collect();
            if let Some(row) = row.iter().map(|value| value.as_literal().cloned()).collect() {
                constants.push(row);
                continue;
            }
            self.queries += 1;
            limits::QUERIES.check(self.queries, at)?;
            let (rel, columns) = (frame.with_subqueries(Rel::unit(), &row), new_columns(self));
            inputs.push(rel.map(NewColumns::from_iter(columns.iter().copied().zip(row))));
            sources.push(columns);
        }
        let mut columns = new_columns(self);
        let mut rel = Rel::leaf(Op::Values { columns: columns.clone(), rows: constants });
        if !inputs.is_empty() {
            inputs.push(rel);
            sources.push(std::mem::replace(&mut columns, new_columns(self)));
            rel = Rel { op: Op::Union { columns: columns.clone(), sources }, inputs };
        }
        let columns = columns.into_iter().enumerate().map(|(index, id)| (name(index), id)).collect();
        Ok(BoundQuery { rel, outputs: self.outputs_of(columns) })
    }
}
