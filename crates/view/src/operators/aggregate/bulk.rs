//! The aggregate of input that only adds rows. It is an operator of a plan, or the whole of a [`Query`](crate::Query).

use std::sync::Arc;

use keyfold_group::{Aggregator, Grouping, Groups, Sort};
use keyfold_message::Message;
use keyfold_runtime::Share;
use keyfold_table::{Error, Result};

use super::columns::GroupColumns;
use super::gather::{Gathering, GroupWorker, grouping_error};
use crate::Origin;
use crate::execution::Execution;
use crate::key_filter::KeyFilter;
use crate::operator::{Arrival, Operator, Sink, StepOutcome};
use crate::turns::{AllCores, SpillPermit};

/// What a thread needs beside its grouper: a batch of the input, and the buffers of a spill.
const THREAD_BYTES: usize = 256 << 10;
/// Fewer rows are finished on one thread.
const PARALLEL_ROWS: usize = 8192;

pub(crate) struct BulkAggregate {
    /// Until it has been read.
    input: Option<Box<dyn Operator>>,
    gathering: Gathering,
    width: usize,
    workers: Vec<GroupWorker>,
    result: Option<GroupColumns>,
    state_bytes: (usize, usize),
}

/// The result of a [`Query`](crate::Query).
pub(crate) struct Grouped {
    pub(crate) groups: Groups,
    pub(crate) notes: Vec<Message>,
    /// The error that follows the last row.
    pub(crate) complaint: Option<Error>,
    /// These let the query have spilled runs. They are kept until the result is within the budget.
    pub(crate) cores: Option<AllCores>,
    pub(crate) _permit: Option<SpillPermit>,
}

impl BulkAggregate {
    pub(super) fn new(
        input: Box<dyn Operator>,
        key_columns: usize,
        aggregators: Vec<Aggregator>,
        origins: Vec<Origin>,
        execution: &Execution,
    ) -> Self {
        let width = key_columns + aggregators.len();
        let gathering = Gathering::new(key_columns, aggregators, origins, execution);
        Self { input: Some(input), gathering, width, workers: Vec::new(), result: None, state_bytes: (0, 0) }
    }

    /// Has [`into_groups`](Self::into_groups) give them in `order`, if there is one, and only the first `limit`.
    pub(crate) fn arrange(&mut self, order: Option<Vec<Sort>>, limit: Option<u64>) {
        let ordered = order.into_iter().fold(self.gathering.grouping.clone(), Grouping::order_by);
        self.gathering.grouping = limit.map(saturating).into_iter().fold(ordered, Grouping::limit);
    }

    /// Reads the whole input, whose columns have these `names`, in place of any step. A sum may be an error in its cell.
    pub(crate) fn into_groups(self, names: &[String], memory: Option<u64>) -> Result<Grouped> {
        let (mut input, mut gathering) = (self.input.expect("the input is read once"), self.gathering);
        let most_threads = input.bulk_threads().unwrap_or(1);
        let (cores, mut permit) = ((most_threads > 1).then(AllCores::try_take).flatten(), None);
        let grouping = memory.map(saturating).into_iter().fold(gathering.grouping, Grouping::memory);
        (gathering.grouping, gathering.origins) = (grouping.parallel(cores.is_some()), None);
        let threads = gathering.grouping.threads().min(most_threads);
        let _buffers =
            gathering.execution.budget.reserve(Share::Queries, threads * THREAD_BYTES, "the query")?;
        let mut workers = Vec::new();
        loop {
            if workers.is_empty() {
                let groupers = gathering.grouping.groupers((0..threads).map(|_| gathering.serde()));
                let worker = |grouper| GroupWorker { grouper: Some(grouper), ..GroupWorker::default() };
                workers.extend(groupers.map_err(grouping_error)?.into_iter().map(worker));
            }
            match gathering.feed(&mut *input, &mut workers)? {
                StepOutcome::Commit => break,
                StepOutcome::Reset => workers.clear(),
                _ if cores.is_some() || permit.is_some() => {}
                _ => {
                    permit = gathering.execution.progress.has_spilled().then(SpillPermit::take).transpose()?
                }
            }
        }
        let complaint = workers.iter().filter_map(|worker| worker.unsummable.as_ref()).min().map(|first| {
            let field = &names[first.column];
            first.to_error(field, input.why_text(field))
        });
        let notes = input.notes()?;
        drop(input);
        let groups = gathering.finish(workers, cores.is_some())?;
        Ok(Grouped { groups, notes, complaint, cores, _permit: permit })
    }

    /// Takes one step of the input, and says whether that was the last.
    fn read(&mut self, threads: usize) -> Result<bool> {
        let Self { input: Some(input), gathering, workers, .. } = self else { return Ok(true) };
        if workers.is_empty() {
            // The other half is left for the rest of the plan, which may also have spent the whole.
            let memory = gathering.execution.budget.limit(Share::Queries) / 2 / threads;
            gathering.grouping = gathering.grouping.clone().memory(memory).overdraw();
            workers.resize_with(threads, GroupWorker::default);
        }
        if gathering.feed(&mut **input, workers)? != StepOutcome::Commit {
            return Ok(false);
        }
        self.input = None;
        let is_large = workers.iter().map(|worker| worker.rows).sum::<usize>() >= PARALLEL_ROWS;
        let threads = if is_large { threads } else { 1 };
        let groups = gathering.finish(std::mem::take(workers), threads > 1)?;
        let (held, mapped) = (groups.heap_bytes(), groups.mapped_bytes());
        let result = GroupColumns::new(groups, self.width, threads, &gathering.execution.budget)?;
        (self.state_bytes, self.result) = ((held, mapped + result.spooled_bytes), Some(result));
        Ok(true)
    }
}

impl Operator for BulkAggregate {
    fn step(&mut self, _: Arrival<'_>, sinks: &mut [Sink<'_>]) -> Result<StepOutcome> {
        if !self.read(sinks.len())? || self.result.as_mut().map_or(Ok(false), |result| result.give(sinks))? {
            return Ok(StepOutcome::Busy);
        }
        self.result = None;
        Ok(StepOutcome::Commit)
    }

    fn bulk_threads(&self) -> Option<usize> {
        self.input.as_ref().map_or(Some(1), |input| input.bulk_threads())
    }

    fn narrow(&mut self, column: usize, keys: &Arc<KeyFilter>) {
        if let Some(input) = self.input.as_mut().filter(|_| column < self.gathering.key_columns) {
            input.narrow(column, keys);
        }
    }

    fn state_bytes(&self) -> (usize, usize) {
        self.state_bytes
    }
}

fn saturating(number: u64) -> usize {
    usize::try_from(number).unwrap_or(usize::MAX)
}
