//! One row of values that depend on `now()` alone. It changes only when one of them does.

use keyfold_rows::{Expr, Value};
use keyfold_table::Result;
use keyfold_wire::Reader;

use crate::operator::{Emit, Input, Operator, Step};
use crate::row::{evaluate, put_cells};
use crate::state::State;

pub(crate) struct Clock {
    /// Their only column is the instant.
    values: Vec<Expr>,
    row: Option<Vec<Value<'static>>>,
}

impl Clock {
    pub(crate) fn new(values: Vec<Expr>) -> Self {
        Self { values, row: None }
    }
}

impl Operator for Clock {
    fn step(&mut self, step: &Step<'_>, emit: Emit<'_>) -> Result<()> {
        let now = std::slice::from_ref(step.now);
        let row = Vec::from_iter(self.values.iter().map(|value| evaluate(value, now).into_owned()));
        if self.row.as_ref() == Some(&row) {
            return Ok(());
        }
        self.row.iter().try_for_each(|old| emit(old, -1))?;
        emit(self.row.insert(row), 1)
    }

    fn parts(&mut self) -> (Vec<&mut Input>, Vec<&mut State>) {
        Default::default()
    }

    fn save(&self, out: &mut Vec<u8>) {
        self.row.iter().for_each(|row| put_cells(out, row));
    }

    fn restore(&mut self, saved: &mut Reader<'_>) -> Result<()> {
        let cells = self.values.iter().map(|_| Ok(Value::decode(saved)?.into_owned()));
        self.row = Some(cells.collect::<Result<_>>()?);
        Ok(())
    }
}
