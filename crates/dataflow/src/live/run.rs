//! One dataflow, from its first step until a journal has a gap.
//!
//! The first step loads each table as its journal found it, and those states may split a transaction. So results are
//! first shown after the second, which like every later one takes all the tables to one state.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant, SystemTime};

use foldhash::HashMap;
use keyfold_log::Position;
use keyfold_rows::{Filter, Value};
use keyfold_runtime::{Budget, Reservation};
use keyfold_table::{Error, Journal, JournalOptions, LiveTable, Result, Token};
use smallvec::SmallVec;

use super::context::PlanContext;
use super::result::{ResultCommit, ResultTable};
use crate::lower::Dataflow;
use crate::operator::{MemberChange, MemberId, Step, TableInput, inconsistent, member_of, value_of_now};
use crate::shape::ResultShape;
use crate::template::Template;

/// What an operator takes with no rows.
const OPERATOR_BYTES: usize = 1 << 10;

pub(super) struct Run {
    dataflow: Dataflow,
    /// One for each of its tables.
    journals: Vec<Journal>,
    /// The tables as the journals found them, until the first step.
    first_inputs: Option<Vec<TableInput>>,
    /// Whether its tables have been at one state.
    is_consistent: bool,
    pub(super) shape: ResultShape,
    members: HashMap<MemberId, Member>,
    /// The members that have something to commit.
    touched: Vec<MemberId>,
    /// The errors of rows that are every member's.
    shared_errors: i64,
    /// See [`PlanContext::errors`].
    inherited_errors: u64,
    pub(super) clock: QueryClock,
    fixed: Reservation,
}

struct Member {
    filters: Arc<[Filter]>,
    result: ResultTable,
    errors: i64,
    is_touched: bool,
}

/// The instant of a query, which never goes back.
#[derive(Clone)]
pub(super) struct QueryClock {
    time: Duration,
    value: Value<'static>,
    moved: Instant,
}

impl QueryClock {
    pub(super) fn new() -> Self {
        Self { time: Duration::ZERO, value: Value::Null, moved: Instant::now() }
    }

    fn advance(&mut self) -> Result<()> {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        // Whole milliseconds, as in a query that runs once.
        self.time = self.time.max(Duration::from_millis(time.as_millis() as u64));
        (self.value, self.moved) = (value_of_now(self.time)?, Instant::now());
        Ok(())
    }
}

impl Member {
    fn touch(&mut self, id: MemberId, touched: &mut Vec<MemberId>) {
        if !std::mem::replace(&mut self.is_touched, true) {
            touched.push(id);
        }
    }
}

impl Run {
    /// One with no members yet. `waker` is woken when its tables change.
    pub(super) fn new(
        template: &Template,
        tables: &BTreeMap<String, LiveTable>,
        shows_order: bool,
        mut clock: QueryClock,
        budget: &Budget,
        waker: &Waker,
    ) -> Result<Self> {
        let (dataflow, mut fixed) = (Dataflow::new(template, budget)?, budget.live_reservation());
        fixed.try_resize(dataflow.operators * OPERATOR_BYTES, "the live query")?;
        let (mut inputs, mut journals) = (Vec::new(), Vec::new());
        for used in &dataflow.tables {
            let table = tables.get(&used.name).ok_or_else(|| Error::dropped(&used.name))?;
            // A member that comes later is loaded from the state that the others are at.
            let options = JournalOptions { stamps: used.reads_stamps, snapshots: template.is_shared() };
            let (snapshot, journal) = table.journal(options, waker.clone())?;
            inputs.push(TableInput::Snapshot(snapshot));
            journals.push(journal);
        }
        clock.advance()?;
        let shape = ResultShape::new(&dataflow.root, template.plan.columns.clone(), shows_order);
        let (members, touched, shared_errors, is_consistent) = Default::default();
        let first_inputs = Some(inputs);
        Ok(Self {
            dataflow,
            journals,
            first_inputs,
            is_consistent,
            shape,
            members,
            touched,
            shared_errors,
            inherited_errors: 0,
            clock,
            fixed,
        })
    }

    pub(super) fn has_news(&self) -> bool {
        self.first_inputs.is_none() && self.journals.iter().any(Journal::has_news)
    }

    /// When its instant should next move.
    pub(super) fn next_tick(&self) -> Option<Instant> {
        self.dataflow.tick.filter(|_| self.first_inputs.is_none()).map(|tick| self.clock.moved + tick)
    }

    /// Where its tables are, for a member that has no errors.
    pub(super) fn position(&self, epoch: u64) -> Position {
        // Another plan of the same query may have its tables in another order.
        let mut positions = SmallVec::<[_; 8]>::from_iter(self.journals.iter().map(Journal::position));
        positions.sort_unstable_by_key(|position| position.log_id);
        Token::position_of_query(epoch, positions, 0)
    }

    pub(super) fn has_member(&self, id: MemberId) -> bool {
        self.members.contains_key(&id)
    }

    /// Loads the rows of a new member. A template that is not shared has just one.
    pub(super) fn add_member(&mut self, id: MemberId, filters: Arc<[Filter]>) -> Result<()> {
        let result = ResultTable::new(self.fixed.budget());
        self.members
            .insert(id, Member { filters: Arc::clone(&filters), result, errors: 0, is_touched: false });
        self.touch(id);
        self.change_member(MemberChange { id, filters, weight: 1 })
    }

    /// Retracts the rows of a member, if it has been added.
    pub(super) fn remove_member(&mut self, id: MemberId) -> Result<()> {
        let Some(Member { filters, .. }) = self.members.remove(&id) else { return Ok(()) };
        self.change_member(MemberChange { id, filters, weight: -1 })
    }

    fn change_member(&mut self, change: MemberChange) -> Result<()> {
        let current = |journal: &Journal| journal.snapshot().cloned().map(TableInput::Snapshot);
        let inputs = self.first_inputs.take().or_else(|| self.journals.iter().map(current).collect());
        self.step(&inputs.ok_or_else(inconsistent)?, Some(&change))
    }

    /// Has `member` commit, whether or not its rows change.
    pub(super) fn touch(&mut self, id: MemberId) {
        self.members.get_mut(&id).into_iter().for_each(|member| member.touch(id, &mut self.touched));
    }

    pub(super) fn inherit_errors(&mut self, errors: u64) {
        if std::mem::replace(&mut self.inherited_errors, errors) != errors {
            self.members.iter_mut().for_each(|(&id, member)| member.touch(id, &mut self.touched));
        }
    }

    /// Takes in what its tables have published, and returns false if a journal has a gap. If it `must_tick`, its instant
    /// moves whether or not that is due.
    pub(super) fn advance(&mut self, context: &mut dyn PlanContext, must_tick: bool) -> Result<bool> {
        // With no member yet, it has not loaded its tables.
        if self.first_inputs.is_some() {
            return Ok(true);
        }
        let ticks = self.next_tick().is_some_and(|due| must_tick || due <= Instant::now());
        let inputs = if !self.is_consistent || self.has_news() {
            let Some(inputs) = self.take_batches(context)? else { return Ok(false) };
            inputs
        } else if ticks {
            self.journals.iter().map(|_| TableInput::Batches(Vec::new())).collect()
        } else {
            return Ok(true);
        };
        if ticks {
            self.clock.advance()?;
        }
        self.is_consistent = true;
        self.step(&inputs, None).map(|()| true)
    }

    /// The commits of the members that have been touched.
    pub(super) fn commit(&mut self, position: &Position) -> Result<Vec<(MemberId, ResultCommit)>> {
        let commits = self.touched.drain(..).filter_map(|id| {
            let Member { result, errors, is_touched, .. } = self.members.get_mut(&id)?;
            let proof = (*errors + self.shared_errors) as u64 + self.inherited_errors;
            let position = Position { proof, ..position.clone() };
            *is_touched = false;
            Some(result.commit(&self.shape, position).map(|commit| (id, commit)))
        });
        commits.collect()
    }

    fn take_batches(&mut self, context: &mut dyn PlanContext) -> Result<Option<Vec<TableInput>>> {
        let names = Vec::from_iter(self.dataflow.tables.iter().map(|table| table.name.as_str()));
        let ends = if names.len() > 1 { context.consistent_ends(&names)? } else { None };
        let batches = self.journals.iter_mut().enumerate().map(|(at, journal)| {
            let end = ends.as_ref().map(|ends| &ends[at]);
            if end.is_some_and(|end| end.log_id != journal.position().log_id) {
                return Err(Error::dropped(names[at]));
            }
            Ok(journal.take(end)?.map(TableInput::Batches))
        });
        batches.collect()
    }

    fn step(&mut self, inputs: &[TableInput], change: Option<&MemberChange>) -> Result<()> {
        let Self { dataflow, shape, members, touched, shared_errors, clock, .. } = self;
        let (step, sole) = (
            Step::new(inputs, change, &clock.value),
            dataflow.root.member.is_none().then(|| members.keys().next().copied()).flatten(),
        );
        dataflow.with_stack(|root| {
            root.operator.step(&step, &mut |row, weight| {
                let id = member_of(row, root.member).or(sole);
                // The rows of a member that has left have nowhere to go.
                let Some((id, member)) = id.and_then(|id| Some((id, members.get_mut(&id)?))) else {
                    return Ok(());
                };
                member.touch(id, touched);
                member.result.change(shape, row, weight)
            })
        })?;
        for (id, errors) in step.into_errors().into_iter().filter(|(_, errors)| *errors != 0) {
            match id {
                Some(id) => members.get_mut(&id).into_iter().for_each(|member| {
                    member.errors += errors;
                    member.touch(id, touched);
                }),
                None => {
                    *shared_errors += errors;
                    members.iter_mut().for_each(|(&id, member)| member.touch(id, touched));
                }
            }
        }
        Ok(())
    }
}
