//! The window functions, which all rank rows.

use keyfold_rows::Type;
use keyfold_rows::sql::{self, Typed, ast};
use keyfold_view::{OrderTerm, RankFunction};

use super::aggregate::Written;
use super::binder::{Binder, NewColumns};
use super::frame::{Clause, Frame, Window};
use super::order::{ascending, order_of, sort_key};
use crate::algebra::{ColumnSet, Op, Rank, Rel};
use crate::failure::{Outcome, invalid, refuse, unsupported};
use crate::limits;

impl Binder<'_> {
    pub(super) fn window(&mut self, call: &ast::Function) -> Outcome<Typed> {
        let Written { name, at, arguments, is_distinct } = Written::new(call)?;
        let function = match &*name {
            "row_number" => RankFunction::RowNumber,
            "rank" => RankFunction::Rank,
            "dense_rank" => RankFunction::DenseRank,
            _ => return unsupported(format_args!("{name} as a window function"), at),
        };
        if !arguments.is_empty() || is_distinct || call.filter.is_some() || !call.within_group.is_empty() {
            return invalid(format!("{name} takes no arguments, FILTER or WITHIN GROUP"), at);
        }
        let Some(ast::WindowType::WindowSpec(ast::WindowSpec {
            window_name: None,
            partition_by,
            order_by,
            window_frame,
        })) = &call.over
        else {
            return unsupported("a named window", at);
        };
        refuse(&[(window_frame.is_some(), "a window frame")], at)?;
        limits::KEYS.check(partition_by.len().max(order_by.len()), at)?;
        if let Clause { name: clause, takes_windows: false, .. } = self.frame().clause {
            return invalid(format!("{clause} cannot have a window function: select it in a subquery"), at);
        }
        let (partition, order) = self.in_clause(Clause::of_groups("OVER"), |binder| -> Outcome<_> {
            let partition =
                partition_by.iter().map(|node| Ok(sql::bind(binder, node)?.expr)).collect::<Outcome<_>>()?;
            let order = order_by.iter().map(|term| sort_key(term, sql::bind(binder, &term.expr)?.expr));
            Ok((partition, order.collect::<Outcome<_>>()?))
        })?;
        let window = Window { output: self.columns.len(), function, partition, order };
        self.check_sortable(&window.order)?;
        let is_same = |other: &&Window| {
            (other.function, &other.partition, &other.order) == (function, &window.partition, &window.order)
        };
        let known = self.frame().windows.iter().find(is_same).map(|other| other.output);
        let output = known.unwrap_or_else(|| {
            self.frame().windows.push(window);
            self.columns.add(name, Type::Number)
        });
        limits::WINDOWS.check(self.frame().windows.len(), at)?;
        Ok(self.columns.typed(output))
    }

    /// Adds the windows of a SELECT to `rel`.
    pub(super) fn rank(&mut self, mut rel: Rel, frame: &mut Frame) -> Rel {
        if frame.windows.is_empty() {
            return rel;
        }
        // Rows that are alike in these are alike in the result, so it cannot matter which gets which number.
        let mut telling = order_of(&rel);
        let ordered = ColumnSet::from_iter(telling.iter().map(|term| term.column));
        telling.extend(frame.seen.keys().filter(|id| !ordered.contains(id)).map(|&id| ascending(id)));
        for Window { output, function, partition, order } in std::mem::take(&mut frame.windows) {
            rel = frame.with_subqueries(rel, partition.iter().chain(order.iter().map(|key| &key.value)));
            let mut new = NewColumns::new();
            let partition =
                Vec::from_iter(partition.into_iter().map(|value| self.untyped_column_for(value, &mut new)));
            let terms = self.order_terms(order, &mut new);
            let is_open = |tie: &&OrderTerm| {
                !partition.contains(&tie.column) && terms.iter().all(|term| term.column != tie.column)
            };
            let ties = telling.iter().filter(is_open).filter(|_| function == RankFunction::RowNumber);
            let ties = ties.cloned().collect();
            rel = rel.map(new).then(Op::Rank(Rank { output, function, partition, terms, ties, most: None }));
            telling.extend((function == RankFunction::RowNumber).then_some(ascending(output)));
        }
        rel
    }
}
