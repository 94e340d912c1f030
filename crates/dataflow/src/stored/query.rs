//! The dataflow of a stored view, which can be stepped to any later snapshots of its tables.

use std::collections::BTreeMap;
use std::time::Duration;

use keyfold_log::{Position, next_timestamp};
use keyfold_runtime::Budget;
use keyfold_table::{Error, JournalBatch, Result, Snapshot};
use keyfold_wire::{Reader, varint};

use super::checkpoint::{Checkpoint, WriteRun};
use super::input::Input;
use super::plan::StoredPlan;
use super::result::StoredResult;
use crate::lower::Dataflow;
use crate::operator::{Step, TableInput, inconsistent, value_of_now};
use crate::shape::ResultShape;
use crate::state::State;

/// The tables at one state.
pub(super) struct Sources<'a> {
    pub(super) snapshots: &'a BTreeMap<String, Snapshot>,
    /// What the journals held, for those that have one.
    pub(super) journaled: BTreeMap<String, (Position, Vec<JournalBatch>)>,
    /// In milliseconds since 1970.
    pub(super) now: i64,
}

pub(super) struct StoredQuery {
    pub(super) dataflow: Dataflow,
    shape: ResultShape,
    /// One for each table of the dataflow.
    inputs: Vec<Input>,
    pub(super) result: StoredResult,
    /// The instant of the last step, if there has been one.
    pub(super) now: Option<i64>,
    /// How many rows are left out because a condition on them cannot be evaluated.
    pub(super) errors: i64,
}

impl StoredQuery {
    pub(super) fn new(plan: &StoredPlan, budget: &Budget) -> Result<Self> {
        let mut dataflow = Dataflow::new(&plan.template, budget)?;
        // A table has no order but that of its keys.
        dataflow.root.order.clear();
        let shape = ResultShape::new(&dataflow.root, plan.template.plan.columns.clone(), false);
        let inputs = dataflow.tables.iter().map(|_| Input::new(budget)).collect();
        Ok(Self { dataflow, shape, inputs, result: StoredResult::new(budget), now: None, errors: 0 })
    }

    /// Whether none of its tables has been written since its last step.
    pub(super) fn is_at(&self, sources: &Sources<'_>) -> bool {
        let mut inputs = self.dataflow.tables.iter().zip(&self.inputs);
        inputs.all(|(table, input)| sources.snapshots.get(&table.name).is_some_and(|rows| input.is_at(rows)))
    }

    /// Returns false if it cannot be told what has changed. After that or an error, it is of no more use.
    pub(super) fn step(&mut self, sources: &Sources<'_>) -> Result<bool> {
        let mut inputs = Vec::new();
        for (table, input) in self.dataflow.tables.iter().zip(&mut self.inputs) {
            let snapshot = sources.snapshots.get(&table.name).ok_or_else(|| Error::dropped(&table.name))?;
            let next = match self.now {
                None => Some(input.load(snapshot)?),
                Some(_) => input.follow(snapshot, sources.journaled.get(&table.name))?,
            };
            let Some(next) = next else { return Ok(false) };
            inputs.push(next);
        }
        let is_unchanged = |input: &TableInput| matches!(input, TableInput::Keys(_, keys) if keys.is_empty());
        let is_idle = self.now.is_some() && self.dataflow.tick.is_none() && inputs.iter().all(is_unchanged);
        let now = *self.now.insert(next_timestamp(self.now.unwrap_or(i64::MIN), sources.now));
        if is_idle {
            return Ok(true);
        }
        let now = value_of_now(Duration::from_millis(now.max(0).unsigned_abs()))?;
        let (step, Self { dataflow, shape, result, .. }) = (Step::new(&inputs, None, &now), &mut *self);
        dataflow.with_stack(|root| {
            root.operator.step(&step, &mut |row, weight| {
                let (key, _, value) = shape.write(row, weight > 0);
                result.change(key, value, weight)
            })
        })?;
        self.errors += step.into_errors().values().sum::<i64>();
        Ok(true)
    }

    /// Call it only while its result equals its log, which ends at `logged`.
    pub(super) fn save(&mut self, logged: Position, write: WriteRun<'_>) -> Result<Checkpoint> {
        let (mut fields, mut states) = (Vec::new(), Vec::new());
        [self.now.unwrap_or_default(), self.errors]
            .into_iter()
            .for_each(|it| varint::put_signed(&mut fields, it));
        self.inputs.iter().for_each(|input| input.save(&mut fields));
        self.dataflow.for_each_operator(|operator| {
            operator.save(&mut fields);
            Ok(())
        })?;
        self.for_each_state(|state| state.save(&mut *write).map(|saved| states.push(saved)))?;
        Ok(Checkpoint { logged, fields, states })
    }

    /// Has a new one go on from `checkpoint`, and gives the position of its log there.
    pub(super) fn restore(&mut self, Checkpoint { logged, fields, states }: Checkpoint) -> Result<Position> {
        let (mut fields, mut states) = (Reader::new(&fields), states.into_iter());
        (self.now, self.errors) = (Some(fields.signed_varint()?), fields.signed_varint()?);
        self.inputs.iter_mut().try_for_each(|input| input.restore(&mut fields))?;
        self.dataflow.for_each_operator(|operator| operator.restore(&mut fields))?;
        self.for_each_state(|state| {
            states.next().map(|saved| state.restore(saved)).ok_or_else(inconsistent)
        })?;
        fields.finish()?;
        self.result.note_log(false);
        states.next().map_or(Ok(logged), |_| Err(inconsistent()))
    }

    fn for_each_state(&mut self, mut visit: impl FnMut(&mut State) -> Result<()>) -> Result<()> {
        visit(&mut self.result.rows)?;
        self.inputs.iter_mut().try_for_each(|input| visit(&mut input.by_time))?;
        self.dataflow.for_each_operator(|operator| operator.parts().1.into_iter().try_for_each(&mut visit))
    }
}
