//! Turns each dependent join into a plain one, so that a subquery runs once and not once for each row.
//!
//! Where a subquery only filters by the outer columns, those conditions are lifted into the join. Otherwise it is
//! computed for all values of the outer columns at once. Their *domain*, the distinct values that they have, is joined
//! to its lowest input, each operator above keeps the values apart, and the join matches on them. This follows
//! Neumann and Kemper, "Unnesting Arbitrary Queries" (2015), but works from the top down.
//!
//! ```text
//! Single join                            Left join on c.id = id
//!   Scan c                                 Scan c
//!   Aggregate [sum(total)]         ──►     Aggregate [sum(total)] by [id]
//!     Filter o.customer = c.id               Map id := o.customer
//!       Scan o                                 Scan o
//! ```
//!
//! Here an equality gave the outer column's value, so no domain was needed.

use keyfold_rows::sql::Span;
use keyfold_rows::{Expr, Op as Comparison, Type};
use keyfold_view::JoinKind;

use crate::algebra::exprs::{as_equality, compare, is_null, reads_any, rename, same};
use crate::algebra::{Call, ColumnId, ColumnSet, Columns, Join, Op, Rank, Rel};
use crate::failure::Outcome;
use crate::limits;

pub(super) fn decorrelate(rel: Rel, columns: &mut Columns) -> Outcome<Rel> {
    Decorrelator { columns, copied: 0, copied_terms: 0 }.rewrite(rel)
}

struct Decorrelator<'a> {
    columns: &'a mut Columns,
    /// The operators and the terms in all domains so far.
    copied: usize,
    copied_terms: usize,
}

/// The outer side of one dependent join.
struct Outer<'a> {
    columns: ColumnSet,
    listed: Vec<ColumnId>,
    /// Has every value of the columns.
    rows: &'a Rel,
    /// Whether the subquery may be computed for values that nobody asks about, since it cannot fail on them.
    allows_other_values: bool,
    /// Whether a domain has been used, in which a value may be null.
    has_domain: bool,
}

/// A relation that is computed for all outer values at once, and the columns that say for which.
type Unnested = (Rel, Vec<ColumnId>);

impl Decorrelator<'_> {
    /// `rel` has no free columns.
    fn rewrite(&mut self, rel: Rel) -> Outcome<Rel> {
        limits::with_stack(|| match rel.op {
            Op::Join(join) => {
                let [left, right] = Rel::split(rel.inputs);
                let left = self.rewrite(left)?;
                self.join(left, join, right)
            }
            _ => rel.try_map_inputs(|input| self.rewrite(input)),
        })
    }

    fn join(&mut self, left: Rel, mut join: Join, mut right: Rel) -> Outcome<Rel> {
        let (columns, is_one_row) = (
            right.free_columns(),
            join.kind == JoinKind::Single && join.on.is_empty() && has_one_row(&right),
        );
        if columns.is_empty() {
            join.kind = if is_one_row { JoinKind::Inner } else { join.kind };
            return Ok(left.join(join, self.rewrite(right)?));
        }
        if is_one_row && let Op::Map(values) = right.op {
            let [input] = Rel::split(right.inputs);
            return Ok(self.join(left, join, input)?.map(values));
        }
        let allows_other_values = !right.ops().any(Op::can_fail);
        let (listed, rows) =
            (columns.iter().copied().collect(), source_of(&left, &columns, allows_other_values));
        let mut outer = Outer { columns, listed, rows, allows_other_values, has_domain: false };
        if can_lift(&right, &outer.columns) {
            let right = lift(right, &outer.columns, &mut join.on);
            return Ok(left.join(join, self.rewrite(right)?));
        }
        let mut counts = Vec::new();
        let (right, values) = match right.op {
            // The outer rows themselves can make up for the groups that are empty.
            Op::Aggregate { calls, .. } if is_one_row => {
                join.kind = JoinKind::Left;
                self.group_by_outer(right.inputs.remove(0), calls, &mut outer, &mut counts)?
            }
            _ => self.unnest(right, &mut outer)?,
        };
        join.on.extend(outer.listed.iter().zip(values).map(|(&own, value)| match outer.has_domain {
            true => same(own, value),
            false => compare(Expr::Column(own), Comparison::Eq, Expr::Column(value)),
        }));
        Ok(left.join(join, self.rewrite(right)?).map(counts))
    }

    fn unnest(&mut self, rel: Rel, outer: &mut Outer<'_>) -> Outcome<Unnested> {
        if !depends_on(&rel, &outer.columns) {
            let (domain, values) = self.domain(outer)?;
            return Ok((rel.join(Join::new(JoinKind::Inner, Vec::new()), domain), values));
        }
        limits::with_stack(|| match rel.op {
            Op::Join(join) => self.unnest_join(join, Rel::split(rel.inputs), outer),
            Op::Union { mut columns, mut sources } => {
                let mut inputs = Vec::new();
                for (input, source) in rel.inputs.into_iter().zip(&mut sources) {
                    let (input, values) = self.unnest(input, outer)?;
                    inputs.push(input);
                    source.extend(values);
                }
                let values = self.new_values(outer);
                columns.extend(&values);
                Ok((Rel { op: Op::Union { columns, sources }, inputs }, values))
            }
            op => {
                let [input] = Rel::split(rel.inputs);
                self.unnest_unary(op, input, outer)
            }
        })
    }

    fn unnest_unary(&mut self, mut op: Op, input: Rel, outer: &mut Outer<'_>) -> Outcome<Unnested> {
        let (input, values) = match op {
            Op::Aggregate { keys, calls } if keys.is_empty() => {
                let mut counts = Vec::new();
                let (groups, found) = self.group_by_outer(input, calls, outer, &mut counts)?;
                let (domain, values) = self.domain(outer)?;
                let on = values.iter().zip(found).map(|(&value, found)| same(value, found)).collect();
                return Ok((domain.join(Join::new(JoinKind::Left, on), groups).map(counts), values));
            }
            Op::Filter(ref mut conditions)
                if outer.allows_other_values
                    && !depends_on(&input, &outer.columns)
                    && let Some(equalities) = equalities(conditions, outer) =>
            {
                let values = self.new_values(outer);
                for (&(at, _), &value) in equalities.iter().zip(&values) {
                    conditions[at] = is_null(Expr::Column(value)).negated();
                }
                (
                    input.map(
                        values.iter().copied().zip(equalities.into_iter().map(|(_, value)| value)).collect(),
                    ),
                    values,
                )
            }
            _ => self.unnest(input, outer)?,
        };
        op.exprs_mut().into_iter().for_each(|value| rename(value, &outer.listed, &values));
        match op {
            Op::Aggregate { ref mut keys, .. } => keys.extend(values.iter().map(|&id| (id, id))),
            Op::Rank(ref mut rank) => rank.partition.extend(&values),
            Op::Order { terms, offset, limit } => {
                let place = self.columns.add("place", Type::Number);
                let bound = |op, bound: u64| {
                    compare(Expr::Column(place), op, Expr::literal(bound.min(i64::MAX as u64) as i64))
                };
                let last = limit.map(|limit| bound(Comparison::Le, offset.saturating_add(limit)));
                let ranked = input.then(Op::Rank(Rank::row_number(place, values.clone(), terms)));
                let first = (offset > 0).then(|| bound(Comparison::Gt, offset));
                return Ok((ranked.filter(first.into_iter().chain(last).collect()), values));
            }
            _ => {}
        }
        Ok((input.then(op), values))
    }

    fn unnest_join(
        &mut self,
        mut join: Join,
        [mut left, mut right]: [Rel; 2],
        outer: &mut Outer<'_>,
    ) -> Outcome<Unnested> {
        if join.kind == JoinKind::Inner
            && !depends_on(&left, &outer.columns)
            && !depends_on(&right, &left.outputs())
        {
            std::mem::swap(&mut left, &mut right);
        }
        let (left, values) = self.unnest(left, outer)?;
        join.on.iter_mut().for_each(|condition| rename(condition, &outer.listed, &values));
        if join.kind != JoinKind::Full {
            // The right side now depends on the left, and has its own turn later.
            right.visit_ops(|op| {
                op.exprs_mut().into_iter().for_each(|value| rename(value, &outer.listed, &values))
            });
            return Ok((left.join(join, right), values));
        }
        let ((right, right_values), merged) = (self.unnest(right, outer)?, self.new_values(outer));
        let pairs = values.into_iter().zip(right_values);
        join.on.extend(pairs.clone().map(|(left, right)| same(left, right)));
        let either = pairs.map(|(left, right)| Expr::Coalesce(vec![Expr::Column(left), Expr::Column(right)]));
        Ok((left.join(join, right).map(merged.iter().copied().zip(either).collect()), merged))
    }

    /// An aggregate with no keys, for the outer values that have rows. `counts` gets what makes 0 of a padded count.
    fn group_by_outer(
        &mut self,
        input: Rel,
        mut calls: Vec<(ColumnId, Call)>,
        outer: &mut Outer<'_>,
        counts: &mut Vec<(ColumnId, Expr)>,
    ) -> Outcome<Unnested> {
        let (input, values) = self.unnest(input, outer)?;
        for (id, _) in calls.iter_mut().filter(|(_, call)| call.is_count()) {
            let padded = self.columns.add_like(*id);
            counts.push((
                std::mem::replace(id, padded),
                Expr::Coalesce(vec![Expr::Column(padded), Expr::literal(0)]),
            ));
        }
        Ok((input.then(Op::Aggregate { keys: values.iter().map(|&id| (id, id)).collect(), calls }), values))
    }

    fn domain(&mut self, outer: &mut Outer<'_>) -> Outcome<Unnested> {
        self.copied += outer.rows.size().0;
        self.copied_terms += limits::terms_in(outer.rows);
        limits::OPERATORS.check(self.copied, Span::empty())?;
        limits::TERMS.check(self.copied_terms, Span::empty())?;
        outer.has_domain = true;
        let values = self.new_values(outer);
        let keys = values.iter().copied().zip(outer.listed.iter().copied()).collect();
        Ok((outer.rows.clone().then(Op::Aggregate { keys, calls: Vec::new() }), values))
    }

    fn new_values(&mut self, outer: &Outer<'_>) -> Vec<ColumnId> {
        outer.listed.iter().map(|&id| self.columns.add_like(id)).collect()
    }
}

fn depends_on(rel: &Rel, columns: &ColumnSet) -> bool {
    !rel.free_columns().is_disjoint(columns)
}

fn has_one_row(rel: &Rel) -> bool {
    match &rel.op {
        Op::Map(_) => has_one_row(&rel.inputs[0]),
        Op::Aggregate { keys, .. } => keys.is_empty(),
        Op::Values { rows, .. } => rows.len() == 1,
        _ => false,
    }
}

/// The lowest part of `rel` that has the same values in `columns`, or more values if it `allows_others`. Leaving out
/// other subqueries keeps a list of them from doubling the plan with each.
fn source_of<'a>(mut rel: &'a Rel, columns: &ColumnSet, allows_others: bool) -> &'a Rel {
    loop {
        let can_pass = match &rel.op {
            Op::Map(_) => true,
            Op::Join(Join { kind: JoinKind::Left | JoinKind::Single | JoinKind::Mark, .. }) => true,
            Op::Join(Join { kind: JoinKind::Semi | JoinKind::Anti, .. }) => allows_others,
            Op::Join(Join { kind: JoinKind::Inner, on, .. }) => on.is_empty() && has_one_row(&rel.inputs[1]),
            Op::Filter(_) => allows_others && matches!(rel.inputs[0].op, Op::Join(_) | Op::Map(_)),
            _ => false,
        };
        if !can_pass || !columns.is_subset(&rel.inputs[0].outputs()) {
            return rel;
        }
        rel = &rel.inputs[0];
    }
}

/// For each outer column, the place of a condition that equates it to a value of the subquery's own, and that value.
fn equalities(conditions: &[Expr], outer: &Outer<'_>) -> Option<Vec<(usize, Expr)>> {
    let equal_to = |id: ColumnId, condition: &Expr| {
        let ([left, right], false) = as_equality(condition)? else { return None };
        let (_, value) =
            [(left, right), (right, left)].into_iter().find(|(side, _)| **side == Expr::Column(id))?;
        (!reads_any(value, &outer.columns)).then(|| value.clone())
    };
    let find = |&id: &ColumnId| {
        conditions.iter().enumerate().find_map(|(at, condition)| Some((at, equal_to(id, condition)?)))
    };
    outer.listed.iter().map(find).collect()
}

/// Whether only conditions read `outer`, and each can be tested after all the rest.
fn can_lift(rel: &Rel, outer: &ColumnSet) -> bool {
    if !depends_on(rel, outer) {
        return true;
    }
    let is_plain = !rel.op.exprs().into_iter().any(|value| reads_any(value, outer));
    // Without the conditions it is given more rows, and must not fail on those.
    let is_safe = !rel.op.exprs().into_iter().any(|value| value.can_fail() && !reads_any(value, outer));
    let lifted_inputs = match &rel.op {
        Op::Filter(_) => 1,
        Op::Join(Join { kind: JoinKind::Inner, .. }) => 2,
        Op::Map(_) if is_plain => 1,
        Op::Join(join) if is_plain && !matches!(join.kind, JoinKind::Full | JoinKind::Single) => 1,
        _ => return false,
    };
    let (lifted, others) = rel.inputs.split_at(lifted_inputs);
    (is_safe || matches!(rel.op, Op::Filter(_)) && !depends_on(&lifted[0], outer))
        && lifted.iter().all(|input| can_lift(input, outer))
        && !others.iter().any(|input| depends_on(input, outer))
}

/// Moves the conditions that read `outer` to `lifted`.
fn lift(mut rel: Rel, outer: &ColumnSet, lifted: &mut Vec<Expr>) -> Rel {
    if !depends_on(&rel, outer) {
        return rel;
    }
    if let Op::Filter(conditions) | Op::Join(Join { on: conditions, .. }) = &mut rel.op {
        lifted.extend(conditions.extract_if(.., |condition| reads_any(condition, outer)));
    }
    rel.map_inputs(|input| lift(input, outer, lifted))
}
