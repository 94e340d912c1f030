//! An offset and a limit in the order of their input. It stops reading its input once it has enough rows.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use keyfold_rows::Vector;
use keyfold_table::Result;

use crate::batch::WeightedBatch;
use crate::operator::{Arrival, Operator, Sink, StepOutcome, step_into};

pub(super) struct Limit {
    /// Until it has given enough.
    input: Option<Box<dyn Operator>>,
    /// The places of the rows to give.
    wanted: Range<u64>,
    width: usize,
    seen: AtomicU64,
}

impl Limit {
    pub(super) fn new(input: Box<dyn Operator>, wanted: Range<u64>, width: usize) -> Self {
        Self { input: (!wanted.is_empty()).then_some(input), wanted, width, seen: AtomicU64::new(0) }
    }
}

impl Operator for Limit {
    fn step(&mut self, _: Arrival<'_>, sinks: &mut [Sink<'_>]) -> Result<StepOutcome> {
        let Self { input: Some(input), wanted, width, seen } = self else { return Ok(StepOutcome::Commit) };
        // Rows with no columns are all alike. Others keep their order only on one thread.
        let sinks = if *width == 0 { sinks } else { &mut sinks[..1] };
        let outcome = step_into(&mut **input, sinks, |sink, batch| {
            let (first, columns) = (seen.fetch_add(batch.len as u64, Relaxed), &batch.typed()[..*width]);
            let [start, end] = [wanted.start, wanted.end]
                .map(|place| place.saturating_sub(first).min(batch.len as u64) as usize);
            match end - start {
                0 => Ok(()),
                len if len == batch.len => sink(&WeightedBatch::of_results(len, columns)),
                len => {
                    let rows = Vec::from_iter(start..end);
                    let taken = Vec::from_iter(columns.iter().map(|column| column.take(&rows)));
                    sink(&WeightedBatch::of_results(len, &Vec::from_iter(taken.iter().map(Vector::column))))
                }
            }
        })?;
        if outcome == StepOutcome::Commit || *seen.get_mut() >= wanted.end {
            self.input = None;
            return Ok(StepOutcome::Commit);
        }
        Ok(outcome)
    }

    fn bulk_threads(&self) -> Option<usize> {
        self.input.as_ref().filter(|_| self.width == 0).map_or(Some(1), |input| input.bulk_threads())
    }
}
