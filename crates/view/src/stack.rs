//! Keeps a deep plan from overflowing a thread's stack. Steps go down the tree, and batches come back up it.

use std::sync::Arc;

use keyfold_table::{Result, RuntimeFilter};
use smallvec::SmallVec;

use crate::batch::WeightedBatch;
use crate::key_filter::KeyFilter;
use crate::operator::{Arrival, Operator, Sink, StepOutcome};

/// One operator in so many is guarded, so shallow plans pay nothing.
const GUARDED_EVERY: usize = 4;
/// The most that the operators between two guards need, in a debug build.
const RED_ZONE: usize = 384 << 10;
const SEGMENT: usize = 4 << 20;

/// Runs `work`, on a new stack if this one is nearly full.
#[inline]
pub(crate) fn with_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(RED_ZONE, SEGMENT, work)
}

/// An operator whose calls, and those of its sinks, always have stack.
pub(crate) struct StackGuard(Box<dyn Operator>);

impl StackGuard {
    pub(crate) fn around(operator: Box<dyn Operator>, depth: usize) -> Box<dyn Operator> {
        if (depth + 1).is_multiple_of(GUARDED_EVERY) { Box::new(Self(operator)) } else { operator }
    }
}

impl Operator for StackGuard {
    fn step(&mut self, arrival: Arrival<'_>, sinks: &mut [Sink<'_>]) -> Result<StepOutcome> {
        let mut guarded: SmallVec<[_; 4]> =
            sinks.iter_mut().map(|sink| |batch: &WeightedBatch<'_>| with_stack(|| sink(batch))).collect();
        let mut sinks: SmallVec<[_; 4]> = guarded.iter_mut().map(|sink| sink as Sink<'_>).collect();
        with_stack(|| self.0.step(arrival, &mut sinks))
    }

    fn bulk_threads(&self) -> Option<usize> {
        with_stack(|| self.0.bulk_threads())
    }

    fn narrow(&mut self, column: usize, keys: &Arc<KeyFilter>) {
        with_stack(|| self.0.narrow(column, keys));
    }

    fn cut_off(&mut self, column: usize, cutoff: &Arc<dyn RuntimeFilter>) {
        with_stack(|| self.0.cut_off(column, cutoff));
    }
}
