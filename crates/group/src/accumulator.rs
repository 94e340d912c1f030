//! The trait behind aggregates that need no fast path.

use keyfold_wire::{DecodeError, Number, Reader};

use crate::{Cell, Datum};

/// One group's state for an aggregator of your own. It is never given a null.
///
/// Threads and spills split a group's values among several accumulators, and merge those in any
/// order. The result must not depend on that.
pub trait Accumulator: Send + Sync {
    /// Takes in a value.
    fn add(&mut self, value: &Datum<'_>);

    /// Undoes an earlier [`add`](Self::add) of an equal value. Only [`GroupState`](crate::GroupState)
    /// calls this.
    fn retract(&mut self, value: &Datum<'_>);

    /// Appends the state.
    fn encode(&self, out: &mut Vec<u8>);

    /// Takes in what another accumulator of this aggregator encoded.
    fn merge(&mut self, encoded: &mut Reader<'_>) -> Result<(), DecodeError>;

    /// The result so far.
    fn result(&self) -> Cell<'static>;

    /// What it holds on the heap, which counts against the memory budget.
    fn heap_bytes(&self) -> usize {
        0
    }

    /// The fraction, if its result is that [percentile](crate::Aggregator::percentile) of its values.
    fn fraction(&self) -> Option<&Number<'static>> {
        None
    }
}
