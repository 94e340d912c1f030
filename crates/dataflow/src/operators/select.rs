//! Values computed from each row that passes a condition.
//!
//! It is linear, so it keeps nothing. A row that fails does so again when it is retracted, which undoes its error.

use keyfold_rows::Expr;
use keyfold_table::Result;

use crate::operator::{Emit, Input, Operator, Step, member_of};
use crate::row::{Row, evaluate, test};
use crate::state::State;

pub(crate) struct Select {
    pub(crate) input: Input,
    pub(crate) condition: Expr,
    pub(crate) values: Vec<Expr>,
    /// The place of the member in its input.
    pub(crate) member: Option<usize>,
}

impl Operator for Select {
    fn step(&mut self, step: &Step<'_>, emit: Emit<'_>) -> Result<()> {
        let Self { input, condition, values, member } = self;
        input.step(step, &mut |row, weight| {
            match test(condition, row) {
                Some(true) => emit(&Row::from_iter(values.iter().map(|value| evaluate(value, row))), weight)?,
                Some(false) => {}
                None => step.count_errors(member_of(row, *member), weight),
            }
            Ok(())
        })
    }

    fn parts(&mut self) -> (Vec<&mut Input>, Vec<&mut State>) {
        (vec![&mut self.input], Vec::new())
    }
}
