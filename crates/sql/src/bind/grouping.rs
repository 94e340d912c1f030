//! GROUP BY and HAVING. What follows them is bound like any expression, and then made to read only keys and aggregates.

use keyfold_group::Function;
use keyfold_rows::sql::{self, Span, Typed, ast};
use keyfold_rows::{Expr, Type};
use keyfold_view::ScanColumn;

use super::binder::{Binder, NewColumns};
use super::frame::{Clause, Frame, SortKey};
use super::select_list::SelectList;
use crate::algebra::exprs::{columns_of, compare, only_if, reads_any};
use crate::algebra::{Call, ColumnId, ColumnSet, Op, Rank, Rel};
use crate::failure::{Outcome, invalid, refuse, unsupported};
use crate::limits;

/// The keys of a SELECT, and the expressions that are evaluated after them.
pub(super) struct Grouped {
    pub(super) keys: Vec<Expr>,
    pub(super) having: Option<Expr>,
    pub(super) outputs: Vec<(String, Typed)>,
    pub(super) order: Vec<SortKey>,
}

impl Binder<'_> {
    pub(super) fn group_keys(
        &mut self,
        group_by: &ast::GroupByExpr,
        list: SelectList<'_>,
        at: Span,
    ) -> Outcome<Vec<Expr>> {
        let nodes = match group_by {
            ast::GroupByExpr::Expressions(nodes, modifiers) if modifiers.is_empty() => nodes,
            ast::GroupByExpr::All(_) => return unsupported("GROUP BY ALL", at),
            ast::GroupByExpr::Expressions(..) => return unsupported("a modifier of GROUP BY", at),
        };
        let frame = self.frame();
        let calls = frame
            .aggregates
            .iter()
            .map(|&(id, _)| id)
            .chain(frame.windows.iter().map(|window| window.output));
        let calls = ColumnSet::from_iter(calls);
        let flattened = nodes.iter().flat_map(|node| match node {
            ast::Expr::Tuple(nodes) => nodes,
            _ => std::slice::from_ref(node),
        });
        let is_empty = |node: &ast::Expr| matches!(node, ast::Expr::Tuple(nodes) if nodes.is_empty());
        refuse(&[(nodes.iter().any(is_empty), "GROUP BY ()")], at)?;
        limits::KEYS.check(flattened.clone().count(), at)?;
        let items = self.frame().names.items.clone();
        let key = |node: &ast::Expr| {
            // Unlike in ORDER BY, a column of the input comes before an output of the same name.
            let is_input = matches!(sql::unbracketed(node), ast::Expr::Identifier(name) if self.find(&items, name)?.is_some());
            let output = if is_input { None } else { self.output_for(node, list, "GROUP BY")? };
            let Some(output) = output else {
                return Ok(self
                    .in_clause(Clause::of_rows("GROUP BY"), |binder| sql::bind(binder, node))?
                    .expr);
            };
            let asked = self.frame().subqueries.iter().filter(|subquery| reads_any(&output, &subquery.gives));
            if asked
                .flat_map(|subquery| &subquery.join.on)
                .chain([&output])
                .any(|value| reads_any(value, &calls))
            {
                return invalid(
                    "GROUP BY cannot have an aggregate or a window function",
                    sql::place_of(node),
                );
            }
            Ok(output)
        };
        flattened.map(key).collect()
    }

    /// Adds the aggregate and HAVING to `rel`, if the SELECT has groups.
    pub(super) fn group(&mut self, rel: Rel, frame: &mut Frame, grouped: &mut Grouped) -> Outcome<Rel> {
        let Grouped { keys, having, outputs, order } = grouped;
        if keys.is_empty() && having.is_none() && frame.aggregates.is_empty() {
            return Ok(rel);
        }
        let (calls, distinct) =
            (std::mem::take(&mut frame.aggregates), std::mem::take(&mut frame.distinct_arguments));
        let arguments = calls
            .iter()
            .filter_map(|(_, call)| call.argument())
            .chain(distinct.iter().map(|(_, value)| value));
        let rel = frame.with_subqueries(rel, keys.iter().chain(arguments));
        let mut new = NewColumns::new();
        let keys =
            Vec::from_iter(keys.drain(..).map(|key| (self.untyped_column_for(key.clone(), &mut new), key)));

        let mut reads = ColumnSet::new();
        let mut read = |value: &mut Expr| {
            read_keys(value, &keys);
            reads.append(&mut columns_of([&*value]));
        };
        let in_windows = frame.windows.iter_mut().flat_map(|window| {
            window.partition.iter_mut().chain(window.order.iter_mut().map(|key| &mut key.value))
        });
        let later = outputs.iter_mut().map(|(_, output)| &mut output.expr).chain(having.iter_mut());
        let later = later.chain(order.iter_mut().map(|key| &mut key.value)).chain(in_windows);
        let later = Vec::from_iter(later.map(|value| {
            read(value);
            value.clone()
        }));
        // The others were in expressions that have been simplified away, such as `WHERE true OR EXISTS (…)`.
        frame.subqueries = frame.take_subqueries(&later);
        let Frame { subqueries, seen, .. } = frame;
        subqueries.iter_mut().flat_map(|subquery| &mut subquery.join.on).for_each(read);
        for subquery in subqueries.iter_mut() {
            self.complete_scans(&mut subquery.rel);
            reads.append(&mut subquery.rel.free_columns());
        }
        let mut keys = ColumnSet::from_iter(keys.into_iter().map(|(id, _)| id));
        for (&id, &at) in seen.iter().filter(|(id, _)| reads.contains(id)) {
            if !keys.contains(&id) && !self.follows_from(id, &keys) {
                let name = self.columns.name(id);
                return invalid(
                    format!("the column {name:?} must be in GROUP BY, or inside an aggregate"),
                    at,
                );
            }
            keys.insert(id);
        }
        *seen = keys.iter().map(|&id| (id, Span::empty())).collect();
        let rel = self.aggregated(rel.map(new), Vec::from_iter(keys), calls, distinct);
        Ok(frame.with_subqueries(rel, having.iter()).filter(having.take().into_iter().collect()))
    }

    /// Whether `keys` hold the primary key of the table that `id` is a column of, or a field that `id` is inside.
    fn follows_from(&self, id: ColumnId, keys: &ColumnSet) -> bool {
        self.tables.iter().filter(|table| table.columns.iter().any(|&(own, _)| own == id)).any(|table| {
            let is_key = |wanted: &ScanColumn| {
                table.columns.iter().any(|(id, own)| own == wanted && keys.contains(id))
            };
            let primary = table.declared.iter().flatten().filter(|column| column.is_key);
            let primary = Vec::from_iter(primary.map(|column| ScanColumn::Field(column.field())));
            let path = self.columns.field(id).map_or("", |(_, path)| path);
            let mut parents = path.match_indices('.').map(|(end, _)| ScanColumn::Field(path[..end].into()));
            is_key(&ScanColumn::Key)
                || !primary.is_empty() && primary.iter().all(is_key)
                || parents.any(|parent| is_key(&parent))
        })
    }

    fn aggregated(
        &mut self,
        mut rel: Rel,
        keys: Vec<ColumnId>,
        mut calls: Vec<(ColumnId, Call<Expr>)>,
        distinct: NewColumns,
    ) -> Rel {
        for (once, value) in distinct {
            let only = ColumnSet::from([once]);
            let reads =
                |call: &Call<Expr>| call.argument().is_some_and(|argument| reads_any(argument, &only));
            let count = Call::Of(Function::Count, Expr::Column(once));
            if calls.iter().all(|(_, call)| reads(call)) {
                rel = rel.map(vec![(once, value)]).distinct(&[&keys[..], &[once]].concat());
            } else if calls.iter().all(|(_, call)| !reads(call) || *call == count) {
                let counts = calls.iter_mut().filter(|(_, call)| *call == count);
                counts.for_each(|(_, call)| *call = Call::Of(Function::Distinct, value.clone()));
            } else {
                // Only the first copy of each value in a group keeps it.
                let (each, copy) = (self.columns.add_like(once), self.columns.add("copy", Type::Number));
                let rank = Rank::row_number(copy, [&keys[..], &[each]].concat(), Vec::new());
                let is_first = compare(Expr::Column(copy), keyfold_rows::Op::Eq, Expr::literal(1));
                let first = only_if(is_first, Expr::Column(each));
                rel = rel.map(vec![(each, value)]).then(Op::Rank(rank)).map(vec![(once, first)]);
            }
        }
        let mut new = NewColumns::new();
        let calls = calls
            .into_iter()
            .map(|(id, call)| (id, call.map(|value| self.untyped_column_for(value, &mut new))));
        let op =
            Op::Aggregate { calls: calls.collect(), keys: keys.into_iter().map(|id| (id, id)).collect() };
        rel.map(new).then(op)
    }
}

/// Replaces each part of `value` that is a key by that key's column.
fn read_keys(value: &mut Expr, keys: &[(ColumnId, Expr)]) {
    match keys.iter().find(|(_, key)| key == value) {
        Some((id, _)) if value.as_literal().is_none() => *value = Expr::Column(*id),
        _ => value.operands_mut().for_each(|operand| read_keys(operand, keys)),
    }
}
