//! A query over a snapshot of a table.

use keyfold_rows::Batcher;
use keyfold_table::{Result, Rows, Snapshot};
use parking_lot::Mutex;
use rayon::prelude::*;

use crate::lints::note_absent;
use crate::plan::Plan;
use crate::result::Outcome;
use crate::worker::{Worker, grouping};
use crate::{Groups, Query, lint_query};

/// Several ranges for each thread keep all busy when the filter favours some.
const RANGES_PER_THREAD: usize = 8;
const BATCH_ROWS: usize = 1024;
/// A batch ends early when its rows come to so many bytes.
const BATCH_BYTES: usize = 1 << 20;

/// Runs `query` on `snapshot`, with ranges of keys side by side on every core.
pub fn group(snapshot: &Snapshot, query: &Query) -> Result<Groups> {
    let plan = Plan::new(query)?;
    lint_query(snapshot, query)?;
    let grouping = grouping(query, &plan);
    let ranges = snapshot.scan_in_parts(&query.filter, grouping.threads() * RANGES_PER_THREAD)?;
    let mut crew = Worker::crew(&plan, &grouping, grouping.threads().min(ranges.len()).max(1))?;
    let ranges = Mutex::new(ranges.into_iter());
    let work = |worker: &mut Worker<'_, Vec<u8>>| {
        let mut batch = Batch::new(&plan);
        std::iter::from_fn(|| ranges.lock().next()).try_for_each(|range| batch.feed(range, worker))?;
        Ok(batch)
    };
    let batches = crew.par_iter_mut().map(work).collect::<Result<Vec<_>>>()?;
    let (groups, offence) = Worker::finish(&grouping, crew)?;
    let complaint = offence
        .map(|offence| offence.to_error(&format!("the row {:?}", String::from_utf8_lossy(&offence.row))));
    let has_rows = batches.iter().any(|batch| batch.has_had_rows);
    let is_absent =
        |&(field, _): &(usize, _)| has_rows && !batches.iter().any(|batch| batch.fields.seen(field));
    let absent = plan.fields.names().iter().enumerate().filter(is_absent).map(|(_, name)| name.as_str());
    let notes = note_absent(snapshot, &query.filter, absent)?.into_iter().map(Into::into).collect();
    Ok(Outcome { plan, groups, complaint, notes }.into_json())
}

/// Some rows' keys, and their fields column by column.
struct Batch {
    fields: Batcher,
    keys: Vec<u8>,
    key_ends: Vec<usize>,
    has_had_rows: bool,
}

impl Batch {
    fn new(plan: &Plan) -> Self {
        Self {
            fields: Batcher::new(&plan.fields),
            keys: Vec::new(),
            key_ends: Vec::new(),
            has_had_rows: false,
        }
    }

    fn feed(&mut self, mut rows: Rows, worker: &mut Worker<'_, Vec<u8>>) -> Result<()> {
        while let Some((key, row)) = rows.next_row()? {
            self.fields.push(row);
            self.keys.extend_from_slice(key);
            self.key_ends.push(self.keys.len());
            if self.fields.len() == BATCH_ROWS || self.fields.byte_len() + self.keys.len() >= BATCH_BYTES {
                self.flush(worker)?;
            }
        }
        self.flush(worker)
    }

    fn flush(&mut self, worker: &mut Worker<'_, Vec<u8>>) -> Result<()> {
        let Self { fields, keys, key_ends, has_had_rows } = self;
        let key = |row: usize| {
            keys[row.checked_sub(1).map_or(0, |before| key_ends[before])..key_ends[row]].to_vec()
        };
        fields.finish();
        worker.add(fields.len(), |field| fields.column(field), key)?;
        *has_had_rows |= !fields.is_empty();
        fields.clear();
        keys.clear();
        key_ends.clear();
        Ok(())
    }
}
