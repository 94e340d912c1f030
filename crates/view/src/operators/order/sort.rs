//! An order with no limit, which keeps nothing and sorts only when it is asked for all its rows.

use keyfold_runtime::Budget;
use keyfold_table::Result;

use super::keys::SortKeys;
use crate::operator::{Arrival, Operator, Sink, StepOutcome, copy_meter, flush};
use crate::printed::PrintedRows;

pub(super) struct SortOnReplay {
    pub(super) input: Box<dyn Operator>,
    pub(super) keys: SortKeys,
}

impl Operator for SortOnReplay {
    fn step(&mut self, arrival: Arrival<'_>, sinks: &mut [Sink<'_>]) -> Result<StepOutcome> {
        self.input.step(arrival, sinks)
    }

    fn replay(&self, budget: &Budget, sink: Sink<'_>) -> Result<()> {
        let (mut rows, mut keys, mut meter) =
            (PrintedRows::default(), PrintedRows::default(), copy_meter(budget));
        let (order, mut buffer, mut key) = (&self.keys, Vec::new(), Vec::new());
        self.input.replay(budget, &mut |batch| {
            for row in 0..batch.len {
                let row = batch.printed(row, &mut buffer);
                order.of_row(row, &mut key);
                rows.try_push(row, &mut meter)?;
                keys.try_push(&key, &mut meter)?;
            }
            Ok(())
        })?;
        let mut sorted = PrintedRows::default();
        for row in keys.sorted(&mut meter)? {
            sorted.push(rows.row(row), 1);
            if sorted.is_full() {
                flush(&mut sorted, self.keys.width(), sink)?;
            }
        }
        flush(&mut sorted, self.keys.width(), sink)
    }
}
