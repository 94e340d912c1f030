//! The rows in which a value compares in some way with a bound that moves, such as `seen > now() - interval '5 minutes'`
//! or `total > (SELECT avg(total) FROM orders)`.
//!
//! It keeps its rows in the order of that value. When the bound moves, only those between the old and the new one change.

use keyfold_index::{Direction, KeyRange};
use keyfold_rows::{Expr, Op, Value};
use keyfold_runtime::Budget;
use keyfold_table::Result;
use keyfold_wire::Reader;

use crate::operator::{Emit, Input, Operator, Step, member_of};
use crate::row::{evaluate, failure, put_cells, take_cells, test};
use crate::state::{State, numbers};

pub(crate) struct Threshold {
    input: Input,
    value: Expr,
    /// Any but [`Op::Ne`].
    op: Op,
    /// It has at most one row, whose first column is the bound.
    bounds: Input,
    bound: Value<'static>,
    /// The keys of the rows that pass.
    passing: KeyRange,
    /// A multiset of each row after its value, unless that is null.
    rows: State,
    /// The place of the member in its input.
    member: Option<usize>,
    /// A condition that is tested later. A row that it would leave out is no error.
    later: Expr,
}

impl Threshold {
    pub(crate) fn new(
        input: Input,
        member: Option<usize>,
        (value, op): (Expr, Op),
        bounds: Input,
        budget: &Budget,
    ) -> Self {
        let passing = passing(op, &Value::Null);
        Self {
            input,
            value,
            op,
            bounds,
            bound: Value::Null,
            passing,
            rows: State::new(budget),
            member,
            later: Expr::TRUE,
        }
    }

    pub(crate) fn followed_by(self, later: Expr) -> Self {
        Self { later, ..self }
    }

    fn move_to(&mut self, bound: Value<'static>, step: &Step<'_>, emit: Emit<'_>) -> Result<()> {
        // A bound that cannot be evaluated is an error of every row.
        let failures = i64::from(failure(&bound).is_some()) - i64::from(failure(&self.bound).is_some());
        if failures != 0 {
            self.for_each(&KeyRange::all(), step, &mut |row, weight| {
                if test(&self.later, row) != Some(false) {
                    step.count_errors(member_of(row, self.member), failures * weight);
                }
                Ok(())
            })?;
        }
        let new = passing(self.op, &bound);
        for (from, other, sign) in [(&self.passing, &new, -1), (&new, &self.passing, 1)] {
            let above = other.end().map(|end| KeyRange::new(end, None));
            for outside in above.into_iter().chain([KeyRange::new([], Some(other.start()))]) {
                self.for_each(&from.intersect(&outside), step, &mut |row, weight| emit(row, sign * weight))?;
            }
        }
        (self.bound, self.passing) = (bound, new);
        Ok(())
    }

    fn for_each(&self, range: &KeyRange, step: &Step<'_>, visit: Emit<'_>) -> Result<()> {
        let mut cursor = self.rows.cursor(range, Direction::Forward);
        while cursor.advance()? {
            step.check_cancelled()?;
            visit(&take_cells(cursor.key())?[1..], numbers::<1>(cursor.value())?[0])?;
        }
        Ok(())
    }
}

/// The keys that start with a value for which `op` holds beside `bound`. Values of unlike kinds compare as null.
fn passing(op: Op, bound: &Value<'_>) -> KeyRange {
    if bound.is_null() || failure(bound).is_some() {
        return KeyRange::new([], Some(&[]));
    }
    let (mut at, kind) = (Vec::new(), bound.tags());
    bound.encode(&mut at);
    // No value's encoding starts with this byte.
    let past = [&at[..], &[u8::MAX]].concat();
    let (first, end) = (vec![kind.start], vec![kind.end]);
    let (start, end) = match op {
        Op::Lt => (first, at),
        Op::Le => (first, past),
        Op::Gt => (past, end),
        Op::Ge => (at, end),
        Op::Eq | Op::Ne => (at, past),
    };
    KeyRange::new(start, Some(&end))
}

impl Operator for Threshold {
    fn step(&mut self, step: &Step<'_>, emit: Emit<'_>) -> Result<()> {
        let mut moved = None;
        self.bounds.step(step, &mut |row, weight| {
            moved = Some(if weight > 0 { row[0].clone().into_owned() } else { Value::Null });
            Ok(())
        })?;
        if let Some(bound) = moved.filter(|bound| *bound != self.bound) {
            self.move_to(bound, step, emit)?;
        }
        let (mut key, is_bound_failed) = (Vec::new(), failure(&self.bound).is_some());
        self.input.step(step, &mut |row, weight| {
            let value = evaluate(&self.value, row);
            let is_failed = failure(&value).is_some() || is_bound_failed && !value.is_null();
            if is_failed && test(&self.later, row) != Some(false) {
                step.count_errors(member_of(row, self.member), weight);
            }
            if failure(&value).is_none() && !value.is_null() {
                key.clear();
                value.encode(&mut key);
                put_cells(&mut key, row);
                self.rows.add(&key, weight)?;
                if self.passing.contains(&key) {
                    emit(row, weight)?;
                }
            }
            Ok(())
        })
    }

    fn parts(&mut self) -> (Vec<&mut Input>, Vec<&mut State>) {
        (vec![&mut self.input, &mut self.bounds], vec![&mut self.rows])
    }

    fn save(&self, out: &mut Vec<u8>) {
        self.bound.encode(out);
    }

    fn restore(&mut self, saved: &mut Reader<'_>) -> Result<()> {
        self.bound = Value::decode(saved)?.into_owned();
        self.passing = passing(self.op, &self.bound);
        Ok(())
    }
}
