//! Moves each condition down to the lowest operator that has its columns.

use keyfold_rows::{Expr, Op as Comparison};
use keyfold_view::JoinKind;

use super::conditions::add_conjuncts;
use crate::algebra::exprs::{columns_of, reads_any, rejects_nulls, rename, size, substitute};
use crate::algebra::{ColumnId, ColumnSet, Join, Op, Rank, Rel};

/// A condition takes in the values that it reads only up to this size, as repeating that could double it each time.
const MOST_INLINED: usize = 64;

/// `rel` with only the rows that pass `conditions`.
pub(super) fn push_filters(Rel { mut op, inputs }: Rel, mut conditions: Vec<Expr>) -> Rel {
    let mut below = Vec::new();
    match op {
        Op::Filter(own) => {
            own.into_iter().for_each(|condition| add_conjuncts(condition, &mut conditions));
            let [input] = Rel::split(inputs);
            return push_filters(input, conditions);
        }
        Op::Join(join) => return push_into_join(join, Rel::split(inputs), conditions),
        Op::Union { ref columns, ref sources } => {
            let push = |(input, source): (Rel, &Vec<ColumnId>)| {
                let mut conditions = conditions.clone();
                conditions.iter_mut().for_each(|condition| rename(condition, columns, source));
                push_filters(input, conditions)
            };
            return Rel { inputs: inputs.into_iter().zip(sources).map(push).collect(), op };
        }
        Op::Map(ref values) => conditions.retain(|condition| {
            inline(condition, values).map(|inlined| add_conjuncts(inlined, &mut below)).is_none()
        }),
        // With no keys there is a row even for no input.
        Op::Aggregate { ref keys, .. } if !keys.is_empty() => {
            let (given, read): (Vec<_>, Vec<_>) = keys.iter().copied().unzip();
            below.extend(conditions.extract_if(.., |condition| reads_only(condition, &given)));
            below.iter_mut().for_each(|condition| rename(condition, &given, &read));
        }
        Op::Rank(ref mut rank) if !conditions.is_empty() => {
            below.extend(conditions.extract_if(.., |condition| reads_only(condition, &rank.partition)));
            rank.most =
                conditions.iter().filter_map(|condition| most_rank(condition, rank)).chain(rank.most).min();
        }
        Op::Order { offset: 0, limit: None, .. } => below.append(&mut conditions),
        _ => {}
    }
    Rel { op, inputs }.map_inputs(|input| push_filters(input, std::mem::take(&mut below))).filter(conditions)
}

/// One that also reads an outer query's columns stays above groups and ranks, which are then computed just once.
fn reads_only(condition: &Expr, columns: &[ColumnId]) -> bool {
    columns_of([condition]).iter().all(|id| columns.contains(id))
}

/// `condition` in terms of what `values` are computed from, unless that would be large or could fail.
fn inline(condition: &Expr, values: &[(ColumnId, Expr)]) -> Option<Expr> {
    let read = columns_of([condition]);
    let read = Vec::from_iter(values.iter().filter(|(id, _)| read.contains(id)));
    let grows = read.iter().any(|(_, value)| size(value) > 1);
    if read.iter().any(|(_, value)| value.can_fail() || size(value) > MOST_INLINED)
        || grows && size(condition) > MOST_INLINED
    {
        return None;
    }
    let mut inlined = condition.clone();
    substitute(&mut inlined, |id| read.iter().find(|(own, _)| *own == id).map(|(_, value)| value.clone()));
    Some(inlined)
}

/// The highest rank that can pass `condition`.
fn most_rank(condition: &Expr, rank: &Rank) -> Option<u64> {
    let Expr::Compare(value, op, bound) = condition else { return None };
    let bound = bound.as_literal()?.as_number()?.as_i64().filter(|_| **value == Expr::Column(rank.output))?;
    match op {
        Comparison::Eq | Comparison::Le => Some(bound.max(1) as u64),
        Comparison::Lt => Some(bound.max(2) as u64 - 1),
        _ => None,
    }
}

fn push_into_join(mut join: Join, [mut left, mut right]: [Rel; 2], mut above: Vec<Expr>) -> Rel {
    let (mut of_left, mut of_right) = (left.outputs(), right.outputs());
    // Padding that a condition would throw away need not be made.
    let drops_padding = |columns: &ColumnSet| above.iter().any(|condition| rejects_nulls(condition, columns));
    match (join.kind, drops_padding(&of_left), drops_padding(&of_right)) {
        (JoinKind::Full, true, true) | (JoinKind::Left, _, true) => join.kind = JoinKind::Inner,
        (JoinKind::Full, true, false) => join.kind = JoinKind::Left,
        (JoinKind::Full, false, true) => {
            (join.kind, left, right, of_left, of_right) = (JoinKind::Left, right, left, of_right, of_left);
        }
        _ => {}
    }
    let mut on = if join.kind == JoinKind::Inner { std::mem::take(&mut above) } else { Vec::new() };
    join.on.drain(..).for_each(|condition| add_conjuncts(condition, &mut on));
    let (mut to_left, mut to_right) = (Vec::new(), Vec::new());
    if matches!(join.kind, JoinKind::Inner | JoinKind::Semi) {
        to_left.extend(on.extract_if(.., |condition| !reads_any(condition, &of_right)));
    }
    if join.kind != JoinKind::Full {
        to_right.extend(on.extract_if(.., |condition| !reads_any(condition, &of_left)));
        let added = if join.gives_right() { of_right } else { join.mark.into_iter().collect() };
        to_left.extend(above.extract_if(.., |condition| !reads_any(condition, &added)));
    }
    push_filters(left, to_left).join(Join { on, ..join }, push_filters(right, to_right)).filter(above)
}
