//! What is gathered while the expressions of one SELECT are bound.

use std::collections::BTreeMap;

use keyfold_rows::Expr;
use keyfold_rows::sql::Span;
use keyfold_view::RankFunction;

use super::namespace::Namespace;
use crate::algebra::exprs::columns_of;
use crate::algebra::{Call, ColumnId, ColumnSet, Join, Rel};

pub(super) struct Frame {
    pub(super) names: Namespace,
    pub(super) clause: Clause,
    /// Each column that has been named, here or in a subquery, and where it last was. Once the rows have been grouped,
    /// it has just the keys.
    pub(super) seen: BTreeMap<ColumnId, Span>,
    pub(super) subqueries: Vec<Subquery>,
    pub(super) aggregates: Vec<(ColumnId, Call<Expr>)>,
    /// The argument of each aggregate with DISTINCT, and the column that stands for it once repeats are gone.
    pub(super) distinct_arguments: Vec<(ColumnId, Expr)>,
    pub(super) windows: Vec<Window>,
}

/// Where an expression stands.
#[derive(Clone, Copy)]
pub(super) struct Clause {
    pub(super) name: &'static str,
    pub(super) takes_aggregates: bool,
    pub(super) takes_windows: bool,
}

impl Clause {
    pub(super) const SELECT: Self = Self { name: "SELECT", takes_aggregates: true, takes_windows: true };

    /// One that is evaluated for each group.
    pub(super) const fn of_groups(name: &'static str) -> Self {
        Self { name, takes_aggregates: true, takes_windows: false }
    }

    /// One that is evaluated for each row.
    pub(super) const fn of_rows(name: &'static str) -> Self {
        Self { name, takes_aggregates: false, takes_windows: false }
    }
}

/// A subquery that is yet to be joined to the rows that ask it.
pub(super) struct Subquery {
    pub(super) join: Join,
    pub(super) rel: Rel,
    /// The columns of the join that expressions read.
    pub(super) gives: ColumnSet,
}

pub(super) struct Window {
    pub(super) output: ColumnId,
    pub(super) function: RankFunction,
    pub(super) partition: Vec<Expr>,
    pub(super) order: Vec<SortKey>,
}

#[derive(Clone, PartialEq)]
pub(super) struct SortKey {
    pub(super) value: Expr,
    pub(super) descending: bool,
    pub(super) nulls_first: bool,
}

impl Frame {
    pub(super) fn new(names: Namespace, clause: Clause) -> Self {
        let (seen, subqueries, aggregates, distinct_arguments, windows) = Default::default();
        Self { names, clause, seen, subqueries, aggregates, distinct_arguments, windows }
    }

    /// Takes the subqueries that `values` need, in the order in which they must be joined.
    pub(super) fn take_subqueries<'a>(
        &mut self,
        values: impl IntoIterator<Item = &'a Expr>,
    ) -> Vec<Subquery> {
        let (mut needed, mut taken) = (columns_of(values), Vec::new());
        for at in (0..self.subqueries.len()).rev() {
            if !self.subqueries[at].gives.is_disjoint(&needed) {
                needed.append(&mut columns_of(&self.subqueries[at].join.on));
                taken.push(self.subqueries.remove(at));
            }
        }
        taken.reverse();
        taken
    }

    /// Joins to `rel` the subqueries that `values` need.
    pub(super) fn with_subqueries<'a>(
        &mut self,
        rel: Rel,
        values: impl IntoIterator<Item = &'a Expr>,
    ) -> Rel {
        join_all(rel, self.take_subqueries(values))
    }
}

pub(super) fn join_all(rel: Rel, subqueries: Vec<Subquery>) -> Rel {
    subqueries.into_iter().fold(rel, |rel, subquery| rel.join(subquery.join, subquery.rel))
}
