//! Aggregating input that only adds rows: vectorised, on every core, and spilling past what the budget grants.

use std::sync::Arc;

use keyfold_group::{Aggregator, Column, Grouper, Grouping, Groups, RowSerde, Sort};
use keyfold_message::Message;
use keyfold_runtime::{Budget, Share};
use keyfold_table::{Error, Result};
use smallvec::SmallVec;

use super::finished::{FinishedGroups, grouping_error};
use super::unsummable::Unsummable;
use crate::batch::{BatchLayout, WeightedBatch};
use crate::operator::{Arrival, Operator, Sink, StepOutcome};
use crate::operators::OutputNode;
use crate::turns::{AllCores, SpillPermit};

/// What a thread needs beside its grouper: a batch of the input, and the buffers of a spill.
const THREAD_BYTES: usize = 256 << 10;

pub(crate) struct BulkAggregate {
    /// Until it has been read.
    input: Option<Box<dyn Operator>>,
    names: Vec<String>,
    key_columns: usize,
    width: usize,
    /// The columns that must hold numbers.
    summed: Vec<usize>,
    grouping: Grouping,
    budget: Budget,
    output: Option<Arc<OutputNode>>,
    result: Option<FinishedGroups>,
    notes: Vec<Message>,
    /// The error that follows the last row.
    complaint: Option<Error>,
}

/// One thread's share of the input.
struct GroupWorker {
    grouper: Grouper<RowSerde>,
    /// The one in the earliest row.
    unsummable: Option<Unsummable>,
}

/// What lets a query have spilled runs. It is kept until the result is within the budget.
#[derive(Default)]
struct Turn {
    cores: Option<AllCores>,
    permit: Option<SpillPermit>,
}

impl BulkAggregate {
    pub(super) fn new(
        input: Box<dyn Operator>,
        names: Vec<String>,
        key_columns: usize,
        aggregators: Vec<Aggregator>,
        memory: Option<u64>,
        budget: Budget,
    ) -> Self {
        let summed = aggregators.iter().filter_map(|aggregator| match aggregator {
            Aggregator::Of(function, column) => function.is_summing().then_some(*column),
            _ => None,
        });
        let (summed, width) = (summed.collect(), key_columns + aggregators.len());
        let grouping = Grouping::new(aggregators).unordered().budget(budget.clone());
        let grouping = memory.map(saturating).into_iter().fold(grouping, Grouping::memory);
        let (output, result, notes, complaint) = Default::default();
        Self {
            input: Some(input),
            names,
            key_columns,
            width,
            summed,
            grouping,
            budget,
            output,
            result,
            notes,
            complaint,
        }
    }

    /// Has it give its rows in `order`, if there is one, and only the first `limit`.
    pub(crate) fn arrange(&mut self, order: Option<Vec<Sort>>, limit: Option<u64>) {
        let ordered = order.into_iter().fold(self.grouping.clone(), Grouping::order_by);
        self.grouping = limit.map(saturating).into_iter().fold(ordered, Grouping::limit);
    }

    /// Has it give its rows as [pairs](OutputNode::write_pair), which it prints on every core.
    pub(crate) fn print_as(&mut self, output: Arc<OutputNode>) {
        self.output = Some(output);
    }

    /// The groups as values rather than batches, and the notes.
    pub(crate) fn into_values(mut self) -> Result<(Groups, Vec<Message>)> {
        self.group(&mut Turn::default()).map(|groups| (groups, self.notes))
    }

    fn group(&mut self, turn: &mut Turn) -> Result<Groups> {
        let mut input = self.input.take().expect("the input is read once");
        let most_threads = input.bulk_threads().unwrap_or(1);
        turn.cores = (most_threads > 1).then(AllCores::try_take).flatten();
        let grouping = self.grouping.clone().parallel(turn.cores.is_some());
        let threads = grouping.threads().min(most_threads);
        let _buffers = self.budget.reserve(Share::Queries, threads * THREAD_BYTES, "the query")?;
        let mut workers = Vec::new();
        loop {
            if workers.is_empty() {
                let serdes = (0..threads).map(|_| RowSerde::new(self.key_columns, usize::MAX));
                let groupers = grouping.groupers(serdes).map_err(grouping_error)?;
                workers.extend(groupers.into_iter().map(|grouper| GroupWorker { grouper, unsummable: None }));
            }
            match self.feed(&mut *input, &mut workers)? {
                StepOutcome::Commit => break,
                StepOutcome::Reset => workers.clear(),
                _ if turn.cores.is_some() || turn.permit.is_some() => {}
                _ => turn.permit = workers[0].grouper.has_spilled().then(SpillPermit::take).transpose()?,
            }
        }
        let (groupers, firsts): (_, Vec<_>) =
            workers.into_iter().map(|worker| (worker.grouper, worker.unsummable)).unzip();
        self.notes = input.notes()?;
        self.complaint = firsts.into_iter().flatten().min().map(|first| {
            let field = &self.names[first.column];
            first.to_error(field, input.why_text(field))
        });
        drop(input);
        grouping.finish(groupers).map_err(grouping_error)
    }

    fn feed(&self, input: &mut dyn Operator, workers: &mut [GroupWorker]) -> Result<StepOutcome> {
        let (key_columns, summed) = (self.key_columns, &self.summed[..]);
        let adders = workers
            .iter_mut()
            .map(|worker| move |batch: &WeightedBatch<'_>| worker.add(batch, key_columns, summed));
        let mut adders = Vec::from_iter(adders);
        input.step(Arrival::Nothing, &mut Vec::from_iter(adders.iter_mut().map(|add| add as Sink<'_>)))
    }
}

impl Operator for BulkAggregate {
    /// The first step reads the whole input.
    fn step(&mut self, _: Arrival<'_>, sinks: &mut [Sink<'_>]) -> Result<StepOutcome> {
        if self.input.is_some() {
            let mut turn = Turn::default();
            let groups = self.group(&mut turn)?;
            self.result =
                Some(FinishedGroups::new(groups, self.output.take(), &self.budget, turn.cores.as_ref())?);
        }
        let Some(result) = &mut self.result else {
            return self.complaint.take().map_or(Ok(StepOutcome::Commit), Err);
        };
        match result.next_batch()? {
            Some(rows) => sinks[0](&WeightedBatch::of_printed(&rows, self.width))?,
            None => self.result = None,
        }
        Ok(StepOutcome::Busy)
    }

    fn notes(&self) -> Result<Vec<Message>> {
        Ok(self.notes.clone())
    }
}

impl GroupWorker {
    fn add(&mut self, batch: &WeightedBatch<'_>, key_columns: usize, summed: &[usize]) -> Result<()> {
        let BatchLayout::Columns(columns, name) = batch.layout else {
            unreachable!("bulk input is in typed columns")
        };
        if let Some(found) = Unsummable::find(batch.len, columns, summed, name) {
            self.unsummable = self.unsummable.take().into_iter().chain([found]).min();
        }
        let columns: SmallVec<[_; 8]> = columns.iter().map(convert).collect();
        self.grouper.add_columns(batch.len, &columns[..key_columns], &columns).map_err(grouping_error)
    }
}

pub(super) fn convert<'a>(column: &keyfold_rows::Column<'a>) -> Column<'a> {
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

fn saturating(number: u64) -> usize {
    usize::try_from(number).unwrap_or(usize::MAX)
}
