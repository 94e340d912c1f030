//! The rows of several inputs. It is their sum, so a change to any input is a change to it.

use std::collections::VecDeque;
use std::sync::Arc;

use keyfold_table::Result;

use crate::key_filter::KeyFilter;
use crate::operator::{Arrival, Operator, Sink, StepOutcome};

/// The inputs that have not ended. It reads one at a time, so that only one holds any state.
pub(crate) struct Union(VecDeque<Box<dyn Operator>>);

impl Union {
    pub(crate) fn new(inputs: Vec<Box<dyn Operator>>) -> Self {
        Self(inputs.into())
    }
}

impl Operator for Union {
    fn step(&mut self, arrival: Arrival<'_>, sinks: &mut [Sink<'_>]) -> Result<StepOutcome> {
        if let Some(input) = self.0.front_mut()
            && input.step(arrival, sinks)? == StepOutcome::Commit
        {
            self.0.pop_front();
        }
        Ok(if self.0.is_empty() { StepOutcome::Commit } else { StepOutcome::Busy })
    }

    fn bulk_threads(&self) -> Option<usize> {
        self.0.iter().try_fold(1, |most, input| Some(input.bulk_threads()?.max(most)))
    }

    fn narrow(&mut self, column: usize, keys: &Arc<KeyFilter>) {
        self.0.iter_mut().for_each(|input| input.narrow(column, keys));
    }
}
