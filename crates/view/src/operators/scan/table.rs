//! The rows of a snapshot as batches, from ranges of keys that are read side by side.

use keyfold_message::Message;
use keyfold_rows::{Batcher, Fields, Filter};
use keyfold_runtime::{CancelToken, check_cancelled};
use keyfold_table::{Result, Rows, Snapshot};
use parking_lot::Mutex;
use rayon::prelude::*;
use smallvec::SmallVec;

use crate::batch::{RowName, WeightedBatch};
use crate::lints::note_absent;
use crate::operator::{Arrival, Operator, Sink, StepOutcome};

/// Several ranges for each thread keep all busy when the filter favours some.
const RANGES_PER_THREAD: usize = 8;
const BATCH_ROWS: usize = 1024;
/// A batch ends early when its rows come to so many bytes.
const BATCH_BYTES: usize = 128 << 10;

type Ranges = Mutex<std::vec::IntoIter<Rows>>;

pub(super) struct TableScan {
    snapshot: Snapshot,
    filter: Filter,
    fields: Fields,
    /// Those that no reader has started.
    ranges: Ranges,
    /// One for each sink.
    readers: Vec<RangeReader>,
}

impl TableScan {
    pub(super) fn new(snapshot: &Snapshot, filter: Filter, fields: Fields) -> Result<Self> {
        let ranges = snapshot.scan_in_parts(&filter, rayon::current_num_threads() * RANGES_PER_THREAD)?;
        let ranges = Mutex::new(ranges.into_iter());
        Ok(Self { snapshot: snapshot.clone(), filter, fields, ranges, readers: Vec::new() })
    }
}

impl Operator for TableScan {
    /// One batch for a single sink. Several are given all the rows, on rayon's threads.
    fn step(&mut self, _: Arrival<'_>, sinks: &mut [Sink<'_>]) -> Result<StepOutcome> {
        let Self { fields, ranges, readers, .. } = self;
        readers.resize_with(sinks.len(), || RangeReader::new(fields));
        if let [sink] = sinks {
            return readers[0].step(ranges, sink);
        }
        let token = CancelToken::current().unwrap_or_default();
        readers.par_iter_mut().zip(sinks).try_for_each(|(reader, sink)| {
            token.run(|| {
                while reader.step(ranges, sink)? == StepOutcome::Busy {}
                Result::<()>::Ok(())
            })
        })?;
        Ok(StepOutcome::Commit)
    }

    fn bulk_threads(&self) -> Option<usize> {
        Some(self.ranges.lock().len().max(1))
    }

    fn notes(&self) -> Result<Vec<Message>> {
        let has_had_rows = self.readers.iter().any(|reader| reader.has_had_rows);
        let is_absent = |field| has_had_rows && !self.readers.iter().any(|reader| reader.fields.seen(field));
        let names = self.fields.names().iter().enumerate();
        let absent = names.filter(|&(field, _)| is_absent(field)).map(|(_, name)| name.as_str());
        Ok(note_absent(&self.snapshot, &self.filter, absent)?.into_iter().map(Into::into).collect())
    }
}

/// Gathers some rows' keys, and their fields column by column.
struct RangeReader {
    range: Option<Rows>,
    width: usize,
    fields: Batcher,
    keys: Vec<u8>,
    key_ends: Vec<usize>,
    has_had_rows: bool,
}

impl RangeReader {
    fn new(fields: &Fields) -> Self {
        let (width, fields) = (fields.names().len(), Batcher::new(fields));
        Self { range: None, width, fields, keys: Vec::new(), key_ends: Vec::new(), has_had_rows: false }
    }

    fn step(&mut self, ranges: &Ranges, sink: Sink<'_>) -> Result<StepOutcome> {
        check_cancelled()?;
        let Self { range, width, fields, keys, key_ends, has_had_rows } = self;
        let Some(mut rows) = range.take().or_else(|| ranges.lock().next()) else {
            return Ok(StepOutcome::Commit);
        };
        while let Some((key, row)) = rows.next_row()? {
            fields.push(row);
            keys.extend_from_slice(key);
            key_ends.push(keys.len());
            // A missing field takes a word too.
            if fields.len() == BATCH_ROWS
                || fields.byte_len() + keys.len() + fields.len() * *width * 8 >= BATCH_BYTES
            {
                *range = Some(rows);
                break;
            }
        }
        fields.finish();
        let name = |row: usize| {
            RowName::Key(
                keys[row.checked_sub(1).map_or(0, |before| key_ends[before])..key_ends[row]].to_vec(),
            )
        };
        let columns: SmallVec<[_; 8]> = (0..*width).map(|field| fields.column(field)).collect();
        sink(&WeightedBatch::of_columns(fields.len(), &columns, &name))?;
        drop(columns);
        *has_had_rows |= !fields.is_empty();
        fields.clear();
        keys.clear();
        key_ends.clear();
        Ok(StepOutcome::Busy)
    }
}
