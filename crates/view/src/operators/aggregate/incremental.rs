//! Aggregating input that also retracts. Every group stays in memory, with state that can take a row away.

use keyfold_group::{Aggregator, Datum, GroupState, write_cell};
use keyfold_runtime::{Budget, MemoryMeter};
use keyfold_table::Result;
use smallvec::{SmallVec, smallvec};

use super::groups::{GroupId, GroupMap};
use crate::batch::WeightedBatch;
use crate::operator::{Arrival, Operator, Sink, StepOutcome, flush};
use crate::printed::{PrintedRows, put_value, rest};

/// So many groups are visited in one step.
const STEP_GROUPS: usize = 256;

pub(super) struct IncrementalAggregate {
    input: Box<dyn Operator>,
    totals: GroupTotals,
    phase: AggregatePhase,
    changed: PrintedRows,
}

#[derive(Clone, Copy)]
enum AggregatePhase {
    Reading,
    /// The input was reset, and the groups from this id on are still to be emptied.
    Forgetting(usize),
    /// The input has committed, and the touched groups from this one on are still to be told of.
    Committing(usize),
}

/// The groups, and what adds batches to them.
struct GroupTotals {
    key_columns: usize,
    aggregators: Vec<Aggregator>,
    /// The columns that an aggregator reads, each once.
    aggregated: Vec<usize>,
    groups: GroupMap,
    meter: MemoryMeter,
    /// The keys of a batch, or one group's row.
    buffer: Vec<u8>,
}

/// Neighbouring rows of a batch that have one key.
struct Stretch {
    hash: u32,
    key_end: usize,
    rows_end: usize,
}

impl IncrementalAggregate {
    pub(super) fn new(
        input: Box<dyn Operator>,
        key_columns: usize,
        aggregators: Vec<Aggregator>,
        mut meter: MemoryMeter,
    ) -> Result<Self> {
        let mut aggregated = Vec::from_iter(aggregators.iter().filter_map(Aggregator::column));
        aggregated.sort_unstable();
        aggregated.dedup();
        let mut groups = GroupMap::default();
        if key_columns == 0 {
            let only = groups.find_or_add(groups.hash(&[]), &[], &aggregators, &mut meter)?;
            groups.touch(only, &mut meter)?;
        }
        let totals = GroupTotals { key_columns, aggregators, aggregated, groups, meter, buffer: Vec::new() };
        Ok(Self { input, totals, phase: AggregatePhase::Reading, changed: PrintedRows::default() })
    }

    fn width(&self) -> usize {
        self.totals.key_columns + self.totals.aggregators.len()
    }

    /// Empties some groups. The next commit tells how what they are given meanwhile differs from their rows.
    fn forget(&mut self, first: usize) -> Result<StepOutcome> {
        let GroupTotals { aggregators, groups, meter, .. } = &mut self.totals;
        let end = groups.all.capacity().min(first + STEP_GROUPS);
        for id in first..end {
            if groups.all.contains(id) {
                let state = &mut groups.touch(id as GroupId, meter)?.state;
                let before = std::mem::replace(state, GroupState::new(aggregators)).heap_bytes();
                meter.recount(before, state.heap_bytes())?;
            }
        }
        let is_done = end == groups.all.capacity();
        self.phase = if is_done { AggregatePhase::Reading } else { AggregatePhase::Forgetting(end) };
        Ok(if is_done { StepOutcome::Idle } else { StepOutcome::Busy })
    }

    fn commit(&mut self, first: usize, sink: Sink<'_>) -> Result<StepOutcome> {
        let (mut next, width) = (first, self.width());
        while next < first + STEP_GROUPS
            && !self.changed.is_full()
            && let Some(&id) = self.totals.groups.touched.get(next)
        {
            self.totals.settle(id, &mut self.changed)?;
            next += 1;
        }
        flush(&mut self.changed, width, sink)?;
        let GroupTotals { groups, meter, buffer, .. } = &mut self.totals;
        if next < groups.touched.len() {
            self.phase = AggregatePhase::Committing(next);
            return Ok(StepOutcome::Busy);
        }
        let capacity = groups.touched.capacity();
        rest(&mut groups.touched);
        meter.release((capacity - groups.touched.capacity()) * size_of::<GroupId>());
        groups.shrink(meter);
        meter.trim();
        rest(buffer);
        self.changed.rest();
        self.phase = AggregatePhase::Reading;
        Ok(StepOutcome::Commit)
    }
}

impl Operator for IncrementalAggregate {
    fn step(&mut self, arrival: Arrival<'_>, sinks: &mut [Sink<'_>]) -> Result<StepOutcome> {
        match self.phase {
            AggregatePhase::Reading => {
                match self.input.step(arrival, &mut [&mut |batch| self.totals.add(batch)])? {
                    StepOutcome::Reset => self.forget(0),
                    StepOutcome::Commit => self.commit(0, sinks[0]),
                    progress => Ok(progress),
                }
            }
            AggregatePhase::Forgetting(first) => self.forget(first),
            AggregatePhase::Committing(first) => self.commit(first, sinks[0]),
        }
    }

    fn replay(&self, _: &Budget, sink: Sink<'_>) -> Result<()> {
        let mut rows = PrintedRows::default();
        for row in self.totals.groups.all.iter().filter_map(|(_, group)| group.row()) {
            rows.push(row, 1);
            if rows.is_full() {
                flush(&mut rows, self.width(), sink)?;
            }
        }
        flush(&mut rows, self.width(), sink)
    }
}

impl GroupTotals {
    #[inline]
    fn add(&mut self, batch: &WeightedBatch<'_>) -> Result<()> {
        let Self { key_columns, aggregators, aggregated, groups, meter, buffer: keys } = self;
        keys.clear();
        let mut stretches = SmallVec::<[Stretch; 128]>::new();
        for row in 0..batch.len {
            if let Some(last) = stretches.last_mut().filter(|_| batch.repeats(row, *key_columns)) {
                last.rows_end += 1;
            } else {
                let start = keys.len();
                batch.print(row, *key_columns, keys);
                stretches.push(Stretch {
                    hash: groups.hash(&keys[start..]),
                    key_end: keys.len(),
                    rows_end: row + 1,
                });
            }
        }
        groups.prefetch(stretches.iter().map(|stretch| stretch.hash));
        let mut values: SmallVec<[Datum<'_>; 4]> = smallvec![Datum::NULL; batch.width];
        let (values, mut key_start, mut first_row) = (&mut values[..], 0, 0);
        for &Stretch { hash, key_end, rows_end } in &stretches {
            let id = groups.find_or_add(hash, &keys[key_start..key_end], aggregators, meter)?;
            let state = &mut groups.touch(id, meter)?.state;
            for row in first_row..rows_end {
                aggregated.iter().for_each(|&column| values[column] = batch.value(row, column).into());
                state.update(aggregators, values, batch.enters(row), meter)?;
            }
            (key_start, first_row) = (key_end, rows_end);
        }
        Ok(())
    }

    /// Brings a touched group's row up to date, and adds the difference to `changed`.
    #[inline]
    fn settle(&mut self, id: GroupId, changed: &mut PrintedRows) -> Result<()> {
        let Self { key_columns, groups, meter, buffer: row, .. } = self;
        let group = &mut groups.all[id as usize];
        group.is_touched = false;
        if group.state.is_empty() && *key_columns > 0 {
            group.row().inspect(|old| changed.push(old, -1));
            groups.remove(id, meter);
            return Ok(());
        }
        row.clear();
        row.extend_from_slice(group.key());
        group.state.cells().for_each(|cell| put_value(row, |out| write_cell(out, &cell)));
        if group.row() != Some(row) {
            group.row().inspect(|old| changed.push(old, -1));
            changed.push(row, 1);
            group.set_row(row, meter)?;
        }
        Ok(())
    }
}
