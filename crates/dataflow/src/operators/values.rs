//! Constant rows, which the first step gives.

use keyfold_rows::Value;
use keyfold_table::Result;
use keyfold_wire::Reader;

use crate::operator::{Emit, Input, Operator, Step};
use crate::state::State;

pub(crate) struct Values(pub(crate) Vec<Vec<Value<'static>>>);

impl Operator for Values {
    fn step(&mut self, _: &Step<'_>, emit: Emit<'_>) -> Result<()> {
        std::mem::take(&mut self.0).iter().try_for_each(|row| emit(row, 1))
    }

    fn parts(&mut self) -> (Vec<&mut Input>, Vec<&mut State>) {
        Default::default()
    }

    fn restore(&mut self, _: &mut Reader<'_>) -> Result<()> {
        self.0.clear();
        Ok(())
    }
}
