//! Rewrites, one a file. Each keeps a relation's rows, and leaves it cheaper to compute.

mod conditions;
mod decorrelate;
mod estimate;
mod join_order;
mod prune;
mod pushdown;

use keyfold_rows::sql::Span;

use crate::algebra::{ColumnSet, Columns, Op, Rel};
use crate::failure::Outcome;
use crate::limits;

pub(crate) use self::conditions::split_for_scan;

/// The stack that a rewrite needs for each operator above another.
const LEVEL_BYTES: usize = if cfg!(debug_assertions) { 24 << 10 } else { 4 << 10 };

/// Rewrites `rel`, of which only `needed` is read.
pub(crate) fn rewrite(rel: Rel, needed: &ColumnSet, columns: &mut Columns) -> Outcome<Rel> {
    with_stack_for(rel, |rel| {
        // Filters go first, so that a subquery is asked only of the rows that pass them.
        let rel = pushdown::push_filters(prune::prune(rel, needed.clone(), true), Vec::new());
        if !rel.ops().any(|op| matches!(op, Op::Join(_))) {
            return Ok(rel);
        }
        with_stack_for(decorrelate::decorrelate(rel, columns)?, |rel| {
            let rel = prune::prune(pushdown::push_filters(rel, Vec::new()), needed.clone(), true);
            join_order::order_joins(rel, columns)
        })
    })
}

/// Checks the size of `rel`, and gives it to `work` on a stack that is deep enough to recurse through it.
pub(crate) fn with_stack_for<T>(rel: Rel, work: impl FnOnce(Rel) -> Outcome<T>) -> Outcome<T> {
    let (operators, height) = rel.size();
    limits::OPERATORS.check(operators, Span::empty())?;
    limits::HEIGHT.check(height, Span::empty())?;
    let bytes = (256 << 10) + height * LEVEL_BYTES;
    stacker::maybe_grow(bytes, 2 * bytes, || work(rel))
}
