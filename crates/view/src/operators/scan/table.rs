//! The rows of a table as batches, from parts that are read side by side.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use keyfold_message::Message;
use keyfold_rows::{Column, Filter, Value};
use keyfold_runtime::{CancelToken, cores};
use keyfold_table::{FieldScanner, Result, RuntimeFilter, ScanColumn, ScanPart};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::pace::StepPace;
use crate::Progress;
use crate::batch::{RowName, WeightedBatch};
use crate::key_filter::KeyFilter;
use crate::lints::note_absent;
use crate::operator::{Arrival, Operator, Sink, StepOutcome};
use crate::source::{Listed, TableSource};

/// Several parts for each thread keep all busy when the filter favours some.
const PARTS_PER_THREAD: usize = 16;
/// Fewer rows than this are read on the caller's thread.
const ROWS_WORTH_THREADS: u64 = 8192;

/// The parts that no reader has started. A reader takes neighbouring ones, since rows that lie together often share
/// their groups, and a group that only one thread has needs no merging.
#[derive(Default)]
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

    fn size(&self) -> u64 {
        self.0.lock().iter().flatten().map(ScanPart::size).sum()
    }

    /// How many threads they are worth.
    fn threads(&self) -> usize {
        if self.size() < ROWS_WORTH_THREADS { 1 } else { self.0.lock().len() }
    }
}

pub(super) struct TableScan {
    table: TableSource,
    filter: Filter,
    columns: Vec<ScanColumn>,
    key_filters: Vec<(usize, Arc<KeyFilter>)>,
    cutoff: Option<(usize, Arc<dyn RuntimeFilter>)>,
    progress: Arc<Progress>,
    pace: StepPace,
    parts: Parts,
    /// One for each thread. There are none until the first step.
    readers: Vec<PartReader>,
}

impl TableScan {
    pub(super) fn new(
        table: TableSource,
        filter: Filter,
        columns: Vec<ScanColumn>,
        progress: Arc<Progress>,
    ) -> Result<Self> {
        let (key_filters, cutoff, pace, parts, readers) = Default::default();
        let mut scan = Self { table, filter, columns, key_filters, cutoff, progress, pace, parts, readers };
        scan.parts = scan.cut(&[])?;
        scan.progress.total.fetch_add(scan.parts.size(), Relaxed);
        Ok(scan)
    }

    fn cut(&self, listed: &[Listed<'_>]) -> Result<Parts> {
        let parts = self.table.parts(&self.filter, listed, cores() * PARTS_PER_THREAD)?;
        Ok(Parts(Mutex::new(parts.into_iter().map(Some).collect())))
    }

    /// By now it has been given all its key filters.
    fn start(&mut self, sinks: usize) -> Result<()> {
        let listed = self
            .key_filters
            .iter()
            .filter_map(|(column, keys)| Some((&self.columns[*column], keys.listed()?)));
        let listed = Vec::from_iter(listed);
        if !listed.is_empty() {
            let parts = if listed.iter().any(|(_, values)| values.is_empty()) {
                Parts::default()
            } else {
                self.cut(&listed)?
            };
            self.progress.total.fetch_add(parts.size(), Relaxed);
            self.progress.done.fetch_add(self.parts.size(), Relaxed);
            self.parts = parts;
        }
        for _ in 0..sinks.min(self.parts.threads()) {
            let mut fields = FieldScanner::new(&self.table.rows, &self.filter, &self.columns);
            self.key_filters.iter().for_each(|(column, keys)| fields.narrow(*column, Arc::clone(keys) as _));
            self.cutoff.iter().for_each(|(column, cutoff)| fields.narrow(*column, Arc::clone(cutoff)));
            self.readers.push(PartReader { part: None, next_part: 0, fields, has_had_rows: false });
        }
        Ok(())
    }
}

impl Operator for TableScan {
    /// One batch for a single sink. Several are given batches until a deadline, on rayon's threads if the rows are many.
    fn step(&mut self, _: Arrival<'_>, sinks: &mut [Sink<'_>]) -> Result<StepOutcome> {
        if self.readers.is_empty() {
            self.start(sinks.len())?;
        }
        let deadline = (sinks.len() > 1).then(|| self.pace.next_deadline());
        let Self { parts, readers, progress, .. } = self;
        let read = |reader: &mut PartReader, sink: Sink<'_>| {
            while reader.step(parts, progress, sink)?
                && deadline.is_some_and(|deadline| Instant::now() < deadline)
            {}
            Result::<()>::Ok(())
        };
        if let [reader] = &mut readers[..] {
            read(reader, sinks[0])?;
        } else {
            let token = CancelToken::current().unwrap_or_default();
            readers
                .par_iter_mut()
                .zip(sinks)
                .try_for_each(|(reader, sink)| token.run(|| read(reader, sink)))?;
        }
        let is_done =
            readers.iter().all(|reader| reader.part.is_none()) && parts.0.lock().iter().all(Option::is_none);
        Ok(if is_done { StepOutcome::Commit } else { StepOutcome::Busy })
    }

    fn bulk_threads(&self) -> Option<usize> {
        Some(self.parts.threads())
    }

    fn narrow(&mut self, column: usize, keys: &Arc<KeyFilter>) {
        self.key_filters.push((column, Arc::clone(keys)));
    }

    fn cut_off(&mut self, column: usize, cutoff: &Arc<dyn RuntimeFilter>) {
        self.cutoff = Some((column, Arc::clone(cutoff)));
    }

    fn notes(&self) -> Result<Vec<Message>> {
        let Some(snapshot) = self.table.rows.snapshot() else { return Ok(Vec::new()) };
        let has_had_rows = self.readers.iter().any(|reader| reader.has_had_rows);
        let is_absent =
            |column| has_had_rows && !self.readers.iter().any(|reader| reader.fields.has_seen(column));
        let absent = self.columns.iter().enumerate().filter(|&(place, _)| is_absent(place));
        let absent = absent.filter_map(|(_, column)| column.as_field());
        Ok(note_absent(snapshot, &self.filter, absent)?.into_iter().map(Into::into).collect())
    }
}

impl RuntimeFilter for KeyFilter {
    fn select(&self, column: Column<'_>, rows: &[usize], kept: &mut Vec<usize>) {
        self.select(column, rows, kept);
    }

    fn may_hold_within(&self, [least, most]: &[Value<'_>; 2]) -> bool {
        match (self.listed(), self.bounds()) {
            (Some(values), _) => {
                values.get(values.partition_point(|value| value < least)).is_some_and(|it| it <= most)
            }
            (None, bounds) => bounds.is_none_or(|[first, last]| first <= most && least <= last),
        }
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
    /// False if there was nothing left for it.
    fn step(&mut self, parts: &Parts, progress: &Progress, sink: Sink<'_>) -> Result<bool> {
        let Some(mut part) = self.part.take().or_else(|| parts.take(&mut self.next_part)) else {
            return Ok(false);
        };
        let size = part.size();
        let has_more = self.fields.step(&mut part, &mut |batch| {
            self.has_had_rows = true;
            sink(&WeightedBatch::of_columns(batch.len, batch.columns, &|row| RowName::Key((batch.key)(row))))
        })?;
        progress.done.fetch_add(size - part.size(), Relaxed);
        self.part = has_more.then_some(part);
        Ok(true)
    }
}
