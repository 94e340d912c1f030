//! Constant rows, which the first step gives.

use keyfold_rows::Value;
use keyfold_table::Result;

use crate::operator::{Emit, Operator, Step};

pub(crate) struct Values(pub(crate) Vec<Vec<Value<'static>>>);

impl Operator for Values {
    fn step(&mut self, _: &Step<'_>, emit: Emit<'_>) -> Result<()> {
        std::mem::take(&mut self.0).iter().try_for_each(|row| emit(row, 1))
    }
}
