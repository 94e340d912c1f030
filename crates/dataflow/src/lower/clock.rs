//! `now()` as an input.
//!
//! A comparison of a row's value with the time becomes a threshold, which finds the rows whose time has come. Any other
//! use joins each row to the clock, and so is computed again for every row whenever the clock's value changes.

use std::time::Duration;

use keyfold_rows::sql::live_now;
use keyfold_rows::{Expr, Op};
use keyfold_view::JoinKind;

use super::Lowering;
use super::flow::{Flow, place_in, reads};
use crate::operators::{Clock, Join, Threshold};

const THRESHOLD_TICK: Duration = Duration::from_millis(100);
const JOIN_TICK: Duration = Duration::from_secs(1);

pub(super) fn reads_clock(expr: &Expr) -> bool {
    let now = &live_now();
    expr.contains(|node| node == now)
}

/// Whether `expr` depends on the clock, and on no row.
fn is_of_clock(expr: &Expr) -> bool {
    reads_clock(expr) && !reads(expr, |_| true)
}

/// Moves each largest part of `expr` that depends on the clock alone to `parts`. It reads those as the columns from `start` on.
pub(super) fn take_clock_parts(expr: &mut Expr, start: usize, parts: &mut Vec<Expr>) {
    if is_of_clock(expr) {
        *expr = Expr::Column(start + place_in(parts, expr.clone()));
    } else if reads_clock(expr) {
        expr.operands_mut().for_each(|operand| take_clock_parts(operand, start, parts));
    }
}

fn clock_of(mut values: Vec<Expr>) -> Box<Clock> {
    fn read_instant(expr: &mut Expr, now: &Expr) {
        match expr == now {
            true => *expr = Expr::Column(0),
            false => expr.operands_mut().for_each(|operand| read_instant(operand, now)),
        }
    }
    values.iter_mut().for_each(|value| read_instant(value, &live_now()));
    Clock::new(values).into()
}

/// `condition` as a value, an operator and a bound, if its sides pass `are_apart` in either order.
pub(super) fn as_threshold(
    condition: &Expr,
    are_apart: impl Fn(&Expr, &Expr) -> bool,
) -> Option<((Expr, Op), Expr)> {
    let Expr::Compare(left, op, right) = condition else { return None };
    let mut readings = [(left, *op, right), (right, op.flipped(), left)].into_iter();
    let (value, op, bound) = readings.find(|(value, op, bound)| *op != Op::Ne && are_apart(value, bound))?;
    Some((((**value).clone(), op), (**bound).clone()))
}

impl Lowering<'_> {
    pub(super) fn select(&mut self, input: Flow, condition: Expr, mut values: Vec<Expr>) -> Flow {
        if !values.iter().chain([&condition]).any(reads_clock) {
            return input.select(condition, values);
        }
        // A condition that can fail must not meet the rows that another leaves out.
        let (risky, safe): (Vec<_>, Vec<_>) = condition.conjuncts().iter().cloned().partition(Expr::can_fail);
        let (mut flow, mut rest) = (input.filter(Expr::all(safe)), Vec::new());
        let are_apart =
            |value: &Expr, bound: &Expr| reads(value, |_| true) && !reads_clock(value) && is_of_clock(bound);
        let later = Expr::all(risky.iter().filter(|condition| !reads_clock(condition)).cloned());
        for condition in risky {
            match as_threshold(&condition, are_apart) {
                Some((test, bound)) => {
                    self.tick = self.tick.max(Some(THRESHOLD_TICK));
                    let threshold =
                        Threshold::new(flow.operator, flow.member, test, clock_of(vec![bound]), self.budget);
                    flow.operator = Box::new(threshold.followed_by(later.clone()));
                }
                None => rest.push(condition),
            }
        }
        let (mut condition, mut parts) = (Expr::all(rest), Vec::new());
        values
            .iter_mut()
            .chain([&mut condition])
            .for_each(|expr| take_clock_parts(expr, flow.width, &mut parts));
        self.join_clock(flow, parts).select(condition, values)
    }

    /// Each row of `flow`, followed by `parts`.
    pub(super) fn join_clock(&mut self, mut flow: Flow, parts: Vec<Expr>) -> Flow {
        if !parts.is_empty() {
            self.tick = Some(JOIN_TICK);
            let widths = [flow.width, parts.len()];
            flow.width += parts.len();
            let (kind, output) = (JoinKind::Inner, (0..flow.width).collect());
            let cross = keyfold_view::Join {
                kind,
                keys: Vec::new(),
                residual: Expr::TRUE,
                holds_left: false,
                output,
            };
            flow.operator = Box::new(Join::new(
                [flow.operator, clock_of(parts)],
                widths,
                [flow.member, None],
                cross,
                self.budget,
            ));
        }
        flow
    }
}
