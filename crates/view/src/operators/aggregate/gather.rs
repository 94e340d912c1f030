//! Gathering input that only adds rows into groups: vectorised, on every core, and spilling past what the budget grants.

use std::sync::atomic::Ordering::Relaxed;

use keyfold_group::{Aggregator, Column, Grouper, Grouping, Groups, RowSerde};
use keyfold_table::{Error, ErrorKind, Result};
use smallvec::SmallVec;

use super::unsummable::{Unsummable, find_unsummable};
use crate::Origin;
use crate::batch::WeightedBatch;
use crate::execution::Execution;
use crate::operator::{Operator, StepOutcome, step_into};

/// How batches are added to groupers.
pub(super) struct Gathering {
    pub(super) grouping: Grouping,
    pub(super) key_columns: usize,
    /// The columns that must hold numbers.
    summed: Vec<usize>,
    /// How to name the row that fails the query. With `None`, a value that is no number spoils only its cell.
    pub(super) origins: Option<Vec<Origin>>,
    pub(super) execution: Execution,
}

/// One thread's share of the input.
#[derive(Default)]
pub(super) struct GroupWorker {
    /// It may be left to the first batch, so that an aggregate takes no memory while it waits for its turn.
    pub(super) grouper: Option<Grouper<RowSerde>>,
    pub(super) rows: usize,
    /// The one in the earliest row.
    pub(super) unsummable: Option<Unsummable>,
}

impl Gathering {
    pub(super) fn new(
        key_columns: usize,
        aggregators: Vec<Aggregator>,
        origins: Vec<Origin>,
        execution: &Execution,
    ) -> Self {
        let summed = aggregators.iter().filter_map(|aggregator| match aggregator {
            Aggregator::Of(function, column) => function.is_summing().then_some(*column),
            other => other.column(),
        });
        let summed = summed.collect();
        let grouping = Grouping::new(aggregators).unordered().budget(execution.budget.clone());
        Self { grouping, key_columns, summed, origins: Some(origins), execution: execution.clone() }
    }

    pub(super) fn serde(&self) -> RowSerde {
        RowSerde::new(self.key_columns, usize::MAX)
    }

    /// Gives `workers` one step of `input`. After a reset they must be replaced.
    pub(super) fn feed(&self, input: &mut dyn Operator, workers: &mut [GroupWorker]) -> Result<StepOutcome> {
        step_into(input, workers, |worker, batch| self.add(worker, batch))
    }

    fn add(&self, worker: &mut GroupWorker, batch: &WeightedBatch<'_>) -> Result<()> {
        if let Some(found) = find_unsummable(batch, &self.summed) {
            if let Some(origins) = &self.origins {
                return Err(self.execution.row_error(&found.to_row_error(), origins, batch.typed()));
            }
            worker.unsummable = worker.unsummable.take().into_iter().chain([found]).min();
        }
        let grouper = match &mut worker.grouper {
            Some(grouper) => grouper,
            none => none.insert(self.grouping.grouper(self.serde()).map_err(grouping_error)?),
        };
        worker.rows += batch.len;
        let columns: SmallVec<[_; 8]> = batch.typed().iter().map(convert).collect();
        grouper.add_columns(batch.len, &columns[..self.key_columns], &columns).map_err(grouping_error)?;
        if grouper.has_spilled() {
            self.execution.progress.has_spilled.store(true, Relaxed);
        }
        Ok(())
    }

    pub(super) fn finish(&self, workers: Vec<GroupWorker>, is_parallel: bool) -> Result<Groups> {
        let mut groupers = Vec::from_iter(workers.into_iter().filter_map(|worker| worker.grouper));
        if groupers.is_empty() {
            groupers.push(self.grouping.grouper(self.serde()).map_err(grouping_error)?);
        }
        self.grouping.clone().parallel(is_parallel).finish(groupers).map_err(grouping_error)
    }
}

fn convert<'a>(column: &keyfold_rows::Column<'a>) -> Column<'a> {
    use keyfold_rows::Column::{CodedTexts, Numbers, Texts, Values};
    match *column {
        Numbers { mantissas, scale, nulls } => Column::decimals(mantissas, scale).with_nulls(nulls),
        Texts { bytes, spans, nulls } => Column::texts(bytes, spans).with_nulls(nulls),
        CodedTexts { bytes, spans, codes, nulls } => {
            Column::coded_texts(bytes, spans, codes).with_nulls(nulls)
        }
        Values(values) => Column::values(values),
    }
}

pub(super) fn grouping_error(error: keyfold_group::Error) -> Error {
    match error {
        keyfold_group::Error::OverBudget(cause) => cause.into(),
        keyfold_group::Error::Interrupted(cause) => cause.into(),
        keyfold_group::Error::Spill(_) => Error::new(ErrorKind::Io, error),
        _ => Error::invalid(error),
    }
}
