//! The changes to a table as batches: an old row has the weight -1, and a new one 1.

use keyfold_rows::{Extractor, Fields, Raw};
use keyfold_table::{Changes, Result};
use smallvec::{SmallVec, smallvec};

use crate::batch::{BatchLayout, WeightedBatch};
use crate::operator::{Arrival, Operator, Sink, StepOutcome};

/// So many rows are parsed before any is passed on, so that their groups can be fetched together.
const BATCH_ROWS: usize = 128;

pub(super) struct ChangeScan {
    width: usize,
    extractor: Extractor,
}

impl ChangeScan {
    pub(super) fn new(fields: Fields) -> Self {
        Self { width: fields.names().len(), extractor: Extractor::new(fields) }
    }

    fn scan(&mut self, changes: &Changes, sink: Sink<'_>) -> Result<()> {
        let width = self.width;
        let (mut found, mut fields): (SmallVec<[_; 8]>, SmallVec<[_; 8]>) =
            (smallvec![None; width], smallvec![Raw::NULL; width * (2 * changes.len()).min(BATCH_ROWS)]);
        let (found, fields) = (&mut found[..], &mut fields[..]);
        let (mut weights, mut len, mut left) = ([0; BATCH_ROWS], 0, changes.len());
        for change in changes.iter() {
            for (row, weight) in [(change.old, -1), (change.new, 1)] {
                let Some(row) = row else { continue };
                self.extractor.extract_raw(row, found);
                fields[len * width..]
                    .iter_mut()
                    .zip(&*found)
                    .for_each(|(field, raw)| *field = raw.unwrap_or(Raw::NULL));
                weights[len] = weight;
                len += 1;
            }
            left -= 1;
            if len + 2 > BATCH_ROWS || left == 0 {
                self.extractor.fields().with_casts(&fields[..len * width], |fields| {
                    let layout = BatchLayout::Fields(fields);
                    sink(&WeightedBatch { len, width, layout, weights: &weights[..len] })
                })?;
                len = 0;
            }
        }
        Ok(())
    }
}

impl Operator for ChangeScan {
    fn step(&mut self, arrival: Arrival<'_>, sinks: &mut [Sink<'_>]) -> Result<StepOutcome> {
        match arrival {
            Arrival::Nothing => Ok(StepOutcome::Idle),
            Arrival::Changes(changes) => self.scan(changes, sinks[0]).map(|()| StepOutcome::Idle),
            Arrival::Reset => Ok(StepOutcome::Reset),
            Arrival::Commit => Ok(StepOutcome::Commit),
        }
    }
}
