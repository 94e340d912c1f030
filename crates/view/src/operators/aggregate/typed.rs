//! Aggregating input that only adds rows, for an operator above: the groups go to all its sinks in typed columns.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use keyfold_group::{Aggregator, Datum, Grouper, Grouping, Groups, RowSerde, check_summable};
use keyfold_rows::{Column, RowError};
use keyfold_runtime::{Share, check_cancelled, is_address_space_limited};
use keyfold_table::{Error, Result};
use keyfold_wire::Value;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::bulk::convert;
use super::finished::grouping_error;
use crate::Origin;
use crate::batch::WeightedBatch;
use crate::execution::Execution;
use crate::key_filter::KeyFilter;
use crate::operator::{Arrival, Operator, Sink, StepOutcome, map_shares, step_into};
use crate::packed::{BatchBuilder, Typed};
use crate::printed::PrintedRows;
use crate::spool::Spool;

/// Fewer rows are finished on one thread.
const PARALLEL_ROWS: usize = 8192;

pub(crate) fn open_aggregate(
    input: Box<dyn Operator>,
    key_columns: usize,
    aggregators: Vec<Aggregator>,
    origins: Vec<Origin>,
    execution: &Execution,
) -> Box<dyn Operator> {
    let summed = aggregators.iter().filter_map(|aggregator| match aggregator {
        Aggregator::Of(function, column) => function.is_summing().then_some(*column),
        other => other.column(),
    });
    let (summed, width, budget) = (summed.collect(), key_columns + aggregators.len(), &execution.budget);
    let memory = budget.limit(Share::Queries) / 2 / execution.threads;
    let grouping = Grouping::new(aggregators).unordered().budget(budget.clone()).memory(memory).overdraw();
    Box::new(TypedAggregate {
        threads: input.bulk_threads(),
        input: Some(input),
        spec: GroupSpec { grouping, key_columns, summed, origins, execution: execution.clone() },
        width,
        workers: Vec::new(),
        readers: Vec::new(),
        rest: Mutex::new(Unread::Parts(Vec::new())),
        state_bytes: (0, 0),
    })
}

struct TypedAggregate {
    input: Option<Box<dyn Operator>>,
    threads: Option<usize>,
    spec: GroupSpec,
    width: usize,
    workers: Vec<Option<(Grouper<RowSerde>, usize)>>,
    readers: Vec<(BatchBuilder, Option<Groups>)>,
    rest: Mutex<Unread>,
    state_bytes: (usize, usize),
}

struct GroupSpec {
    grouping: Grouping,
    key_columns: usize,
    summed: Vec<usize>,
    origins: Vec<Origin>,
    execution: Execution,
}

enum Unread {
    Parts(Vec<Groups>),
    Spooled(Spool),
}

impl GroupSpec {
    fn grouper(&self) -> Result<Grouper<RowSerde>> {
        self.grouping.grouper(RowSerde::new(self.key_columns, usize::MAX)).map_err(grouping_error)
    }

    fn add(&self, worker: &mut Option<(Grouper<RowSerde>, usize)>, batch: &WeightedBatch<'_>) -> Result<()> {
        let columns = batch.typed();
        for column in self.summed.iter().map(|&column| columns[column]) {
            if !matches!(column, Column::Numbers { .. })
                && let Some((row, cause)) =
                    (0..batch.len).find_map(|row| Some((row, check_summable(&column.value(row)).err()?)))
            {
                let error = RowError { row, message: cause.to_string() };
                return Err(self.execution.row_error(&error, &self.origins, columns));
            }
        }
        let (grouper, rows) = match worker {
            Some(worker) => worker,
            None => worker.insert((self.grouper()?, 0)),
        };
        *rows += batch.len;
        let columns: SmallVec<[_; 8]> = columns.iter().map(convert).collect();
        grouper.add_columns(batch.len, &columns[..self.key_columns], &columns).map_err(grouping_error)?;
        if grouper.has_spilled() {
            self.execution.progress.has_spilled.store(true, Relaxed);
        }
        Ok(())
    }
}

fn next_group(groups: &mut Groups, mut push: impl FnMut(Typed<'_>)) -> Result<bool> {
    let group = groups.next_with(|key, cells| {
        key.iter().for_each(|value| push(Typed::of(value)));
        cells.iter().try_for_each(|cell| {
            match cell.as_ref().map_err(Error::invalid)? {
                Datum::Value(value) => push(Typed::of(value)),
                Datum::Float(float) => push(Typed::of(&Value::from(*float))),
            }
            Result::<()>::Ok(())
        })
    });
    Ok(group.map_err(grouping_error)?.transpose()?.is_some())
}

impl TypedAggregate {
    fn finish(&mut self, sinks: usize) -> Result<()> {
        let (mut groupers, rows): (Vec<_>, Vec<_>) = self.workers.drain(..).flatten().unzip();
        if groupers.is_empty() {
            groupers.push(self.spec.grouper()?);
        }
        let is_parallel = sinks > 1 && rows.iter().sum::<usize>() >= PARALLEL_ROWS;
        let mut groups =
            self.spec.grouping.clone().parallel(is_parallel).finish(groupers).map_err(grouping_error)?;
        self.state_bytes = (groups.heap_bytes(), groups.mapped_bytes());
        let budget = &self.spec.execution.budget;
        let limit = budget.limit(Share::Queries);
        let is_in_the_way = groups.heap_bytes() > limit / 16 && budget.used(Share::Queries) > limit / 2;
        let mut readers = if is_parallel { sinks } else { 1 };
        *self.rest.get_mut() = if is_in_the_way || (groups.spilled() && is_address_space_limited()) {
            let (mut spool, mut rows, mut row) = (Spool::new()?, PrintedRows::default(), Vec::new());
            while next_group(&mut groups, |value| value.pack(&mut row))? {
                rows.push(&row, 1);
                row.clear();
                if rows.is_full() {
                    check_cancelled()?;
                    spool.push(&rows)?;
                    rows.clear();
                }
            }
            spool.push(&rows)?;
            self.state_bytes.1 += spool.bytes;
            Unread::Spooled(spool)
        } else {
            let parts = groups.into_parts();
            readers = readers.min(parts.len());
            Unread::Parts(parts)
        };
        self.readers.resize_with(readers, || (BatchBuilder::new(self.width), None));
        Ok(())
    }
}

impl Operator for TypedAggregate {
    fn step(&mut self, _: Arrival<'_>, sinks: &mut [Sink<'_>]) -> Result<StepOutcome> {
        if let Some(input) = &mut self.input {
            self.workers.resize_with(sinks.len(), || None);
            match step_into(&mut **input, &mut self.workers, |worker, batch| self.spec.add(worker, batch))? {
                StepOutcome::Commit => self.input = None,
                outcome => {
                    if outcome == StepOutcome::Reset {
                        self.workers.clear();
                    }
                    return Ok(StepOutcome::Busy);
                }
            }
            self.finish(sinks.len())?;
        }
        let rest = &self.rest;
        let more = map_shares(self.readers.iter_mut().zip(sinks), true, |((builder, part), sink)| {
            builder.give(*sink, |builder| {
                if let Some(groups) = part {
                    if next_group(groups, |value| builder.push(value))? {
                        builder.end_row();
                    } else {
                        *part = None;
                    }
                    return Ok(true);
                }
                let rows = match &mut *rest.lock() {
                    Unread::Parts(parts) => {
                        *part = parts.pop();
                        return Ok(part.is_some());
                    }
                    Unread::Spooled(spool) => spool.next_batch()?,
                };
                let Some(rows) = rows else { return Ok(false) };
                for row in 0..rows.len() {
                    builder.push_packed(rows.row(row))?;
                    builder.end_row();
                }
                Ok(true)
            })
        })?;
        if more.contains(&true) {
            return Ok(StepOutcome::Busy);
        }
        (self.readers, *self.rest.get_mut()) = (Vec::new(), Unread::Parts(Vec::new()));
        Ok(StepOutcome::Commit)
    }

    fn bulk_threads(&self) -> Option<usize> {
        self.threads
    }

    fn narrow(&mut self, column: usize, keys: &Arc<KeyFilter>) {
        if let Some(input) = self.input.as_mut().filter(|_| column < self.spec.key_columns) {
            input.narrow(column, keys);
        }
    }

    fn state_bytes(&self) -> (usize, usize) {
        self.state_bytes
    }
}
