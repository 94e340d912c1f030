//! The rows of a snapshot as batches, from parts that are read side by side.

use keyfold_message::Message;
use keyfold_rows::{Fields, Filter};
use keyfold_runtime::CancelToken;
use keyfold_table::{FieldScanner, Result, ScanPart, Snapshot};
use parking_lot::Mutex;
use rayon::prelude::*;

use crate::batch::{RowName, WeightedBatch};
use crate::lints::note_absent;
use crate::operator::{Arrival, Operator, Sink, StepOutcome};

/// Several parts for each thread keep all busy when the filter favours some.
const PARTS_PER_THREAD: usize = 16;

/// The parts that no reader has started. A reader takes neighbouring ones, since rows that lie together often share
/// their groups, and a group that only one thread has needs no merging.
struct Parts(Mutex<Vec<Option<ScanPart>>>);

impl Parts {
    /// The part at `next`, or else the middle one of the longest stretch that is left.
    fn take(&self, next: &mut usize) -> Option<ScanPart> {
        let mut parts = self.0.lock();
        if parts.get(*next).is_none_or(Option::is_none) {
            let longest = parts.split(Option::is_none).max_by_key(|stretch| stretch.len())?;
            *next = parts.element_offset(longest.get(longest.len() / 2)?)?;
        }
        *next += 1;
        parts[*next - 1].take()
    }
}

pub(super) struct TableScan {
    snapshot: Snapshot,
    filter: Filter,
    fields: Fields,
    parts: Parts,
    /// One for each sink.
    readers: Vec<PartReader>,
}

impl TableScan {
    pub(super) fn new(snapshot: &Snapshot, filter: Filter, fields: Fields) -> Result<Self> {
        let parts = snapshot.scan_parts(&filter, rayon::current_num_threads() * PARTS_PER_THREAD)?;
        let parts = Parts(Mutex::new(parts.into_iter().map(Some).collect()));
        Ok(Self { snapshot: snapshot.clone(), filter, fields, parts, readers: Vec::new() })
    }
}

impl Operator for TableScan {
    /// One batch for a single sink. Several are given all the rows, on rayon's threads.
    fn step(&mut self, _: Arrival<'_>, sinks: &mut [Sink<'_>]) -> Result<StepOutcome> {
        let Self { snapshot, filter, fields, parts, readers } = self;
        readers.resize_with(sinks.len(), || PartReader {
            part: None,
            next_part: 0,
            fields: FieldScanner::new(snapshot, filter, fields),
            has_had_rows: false,
        });
        if let [sink] = sinks {
            return readers[0].step(parts, sink);
        }
        let token = CancelToken::current().unwrap_or_default();
        readers.par_iter_mut().zip(sinks).try_for_each(|(reader, sink)| {
            token.run(|| {
                while reader.step(parts, sink)? == StepOutcome::Busy {}
                Result::<()>::Ok(())
            })
        })?;
        Ok(StepOutcome::Commit)
    }

    fn bulk_threads(&self) -> Option<usize> {
        Some(self.parts.0.lock().len().max(1))
    }

    fn notes(&self) -> Result<Vec<Message>> {
        let has_had_rows = self.readers.iter().any(|reader| reader.has_had_rows);
        let is_absent =
            |field| has_had_rows && !self.readers.iter().any(|reader| reader.fields.has_seen(field));
        let names = self.fields.names().iter().enumerate();
        let absent = names.filter(|&(field, _)| is_absent(field)).map(|(_, name)| name.as_str());
        Ok(note_absent(&self.snapshot, &self.filter, absent)?.into_iter().map(Into::into).collect())
    }
}

/// One thread's share of the parts.
struct PartReader {
    part: Option<ScanPart>,
    next_part: usize,
    fields: FieldScanner,
    has_had_rows: bool,
}

impl PartReader {
    fn step(&mut self, parts: &Parts, sink: Sink<'_>) -> Result<StepOutcome> {
        let Some(mut part) = self.part.take().or_else(|| parts.take(&mut self.next_part)) else {
            return Ok(StepOutcome::Commit);
        };
        let has_more = self.fields.step(&mut part, &mut |batch| {
            self.has_had_rows = true;
            sink(&WeightedBatch::of_columns(batch.len, batch.columns, &|row| RowName::Key((batch.key)(row))))
        })?;
        self.part = has_more.then_some(part);
        Ok(StepOutcome::Busy)
    }
}
