//! Ordering input that only adds rows. Each thread sorts its share, and one merges them.

use std::ops::Range;
use std::sync::Arc;

use keyfold_table::Result;

use super::first::FirstRows;
use crate::OrderTerm;
use crate::batch::WeightedBatch;
use crate::cutoff::Cutoff;
use crate::execution::Execution;
use crate::operator::{Arrival, Operator, Sink, StepOutcome, step_into};
use crate::operators::sorting::{RowSorter, SortedRows, Usage, put_key};
use crate::packed::{BatchBuilder, pack_row};

/// A longer top N is no quicker than a whole sort.
const MOST_FIRST_ROWS: u64 = 1 << 18;

pub(super) struct BulkOrder {
    /// Until it has been read.
    input: Option<Box<dyn Operator>>,
    terms: Vec<OrderTerm>,
    /// The places of the rows to give.
    wanted: Range<u64>,
    /// If they are few enough for a top N.
    cutoff: Option<Arc<Cutoff>>,
    width: usize,
    workers: Vec<SortWorker>,
    sorted: SortedRows,
    /// The place of the next row in `sorted`.
    place: u64,
    builder: BatchBuilder,
    usage: Usage,
    execution: Execution,
}

/// One thread's share of the input.
struct SortWorker {
    first: Option<FirstRows>,
    sorter: RowSorter,
}

impl BulkOrder {
    pub(super) fn new(
        mut input: Box<dyn Operator>,
        terms: Vec<OrderTerm>,
        wanted: Range<u64>,
        width: usize,
        execution: &Execution,
    ) -> Self {
        let cutoff = (wanted.end <= MOST_FIRST_ROWS).then(|| Arc::new(Cutoff::new(terms[0])));
        cutoff.iter().for_each(|cutoff| input.cut_off(terms[0].column, &(Arc::clone(cutoff) as _)));
        let (builder, execution) = (BatchBuilder::new(width), execution.clone());
        let (workers, sorted, place, usage) = Default::default();
        Self {
            input: Some(input),
            terms,
            wanted,
            cutoff,
            width,
            workers,
            sorted,
            place,
            builder,
            usage,
            execution,
        }
    }

    fn sort(&mut self) -> Result<()> {
        let sorters = self.workers.drain(..).map(|SortWorker { first, mut sorter }| {
            first.into_iter().try_for_each(|mut first| first.empty_into(&mut sorter)).map(|()| sorter)
        });
        let (sorted, usage) = RowSorter::finish_all(sorters.collect::<Result<_>>()?)?;
        (self.sorted, self.usage) = (SortedRows::merge(sorted), usage);
        Ok(())
    }
}

impl SortWorker {
    /// With a `cutoff`, only the first `count` rows matter.
    fn new(count: u64, cutoff: Option<Arc<Cutoff>>, execution: &Execution) -> Self {
        let first = cutoff.map(|cutoff| FirstRows::new(count as usize, cutoff, execution));
        Self { first, sorter: RowSorter::new(execution) }
    }

    fn add(&mut self, batch: &WeightedBatch<'_>, terms: &[OrderTerm], width: usize) -> Result<()> {
        let (columns, mut bytes) = (batch.typed(), Vec::new());
        if let Some(first) = &mut self.first {
            return first.add(terms, columns, batch.len, width, &mut self.sorter);
        }
        (0..batch.len).try_for_each(|row| {
            bytes.clear();
            put_key(terms, columns, row, &mut bytes);
            let key_len = bytes.len();
            pack_row(&columns[..width], row, &mut bytes);
            self.sorter.push(&bytes[..key_len], &bytes[key_len..])
        })
    }
}

impl Operator for BulkOrder {
    fn step(&mut self, _: Arrival<'_>, sinks: &mut [Sink<'_>]) -> Result<StepOutcome> {
        if let Some(input) = &mut self.input {
            self.workers.resize_with(sinks.len(), || {
                SortWorker::new(self.wanted.end, self.cutoff.clone(), &self.execution)
            });
            let add = |worker: &mut SortWorker, batch: &WeightedBatch<'_>| {
                worker.add(batch, &self.terms, self.width)
            };
            if step_into(&mut **input, &mut self.workers, add)? != StepOutcome::Commit {
                return Ok(StepOutcome::Busy);
            }
            self.input = None;
            self.sort()?;
        }
        let has_more = self.builder.give(sinks[0], |builder| {
            let Some((_, row)) = self.sorted.next()? else { return Ok(false) };
            if self.place >= self.wanted.start {
                builder.push_packed(row)?;
                builder.end_row();
            }
            self.place += 1;
            Ok(self.place < self.wanted.end)
        })?;
        if has_more {
            return Ok(StepOutcome::Busy);
        }
        self.sorted = SortedRows::default();
        Ok(StepOutcome::Commit)
    }

    fn bulk_threads(&self) -> Option<usize> {
        self.input.as_ref().map_or(Some(1), |input| input.bulk_threads())
    }

    fn state_bytes(&self) -> Usage {
        self.usage
    }
}
