//! The rows of all its inputs, and so all their changes.

use keyfold_table::Result;

use crate::operator::{Emit, Input, Operator, Step};
use crate::state::State;

pub(crate) struct Union(pub(crate) Vec<Input>);

impl Operator for Union {
    fn step(&mut self, step: &Step<'_>, emit: Emit<'_>) -> Result<()> {
        self.0.iter_mut().try_for_each(|input| input.step(step, emit))
    }

    fn parts(&mut self) -> (Vec<&mut Input>, Vec<&mut State>) {
        (self.0.iter_mut().collect(), Vec::new())
    }
}
