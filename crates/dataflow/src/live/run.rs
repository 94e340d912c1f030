//! One dataflow, from its first step until its journals have a gap or its plan is outdated.
//!
//! The first step loads each table as its journal found it, and those states may split a transaction. So the result is
//! first shown after the second, which like every later one takes all the tables to one state.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant, SystemTime};

use keyfold_rows::Value;
use keyfold_rows::sql::{Span, instant};
use keyfold_runtime::{Budget, Reservation};
use keyfold_table::{Changes, Error, ErrorKind, Journal, Result, Token};
use keyfold_view::OrderTerm;

use super::result::{ResultTable, ResultVersion};
use super::source::{PlannedQuery, QuerySource};
use crate::lower::Dataflow;
use crate::operator::{Step, TableChange};

/// What an operator takes with no rows, and what a query takes beside its operators.
const OPERATOR_BYTES: usize = 1 << 10;
const QUERY_BYTES: usize = 4 << 10;

pub(super) struct Run {
    dataflow: Dataflow,
    /// One for each of its tables.
    journals: Vec<Journal>,
    result: ResultTable,
    /// `None` before the first commit.
    shown: Option<Arc<ResultVersion>>,
    errors: i64,
    clock: QueryClock,
    _fixed: Reservation,
}

/// The instant of a query, which never goes back.
#[derive(Clone)]
pub(super) struct QueryClock {
    time: Duration,
    value: Value<'static>,
    moved: Instant,
}

pub(super) enum Progress {
    Idle,
    /// With its changes, if subscribers can be given those.
    Committed(Arc<ResultVersion>, Option<Changes>),
    /// A journal has lost some batches, and only a new run can go on.
    Gap,
}

impl QueryClock {
    pub(super) fn new() -> Self {
        Self { time: Duration::ZERO, value: Value::Null, moved: Instant::now() }
    }

    fn advance(&mut self) -> Result<()> {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        // Whole milliseconds, as in a query that runs once.
        self.time = self.time.max(Duration::from_millis(time.as_millis() as u64));
        let now = instant(SystemTime::UNIX_EPOCH + self.time, Span::empty()).map_err(Error::invalid)?;
        (self.value, self.moved) = (now.as_literal().cloned().unwrap_or_default(), Instant::now());
        Ok(())
    }
}

impl Run {
    /// Loads the tables. `waker` is woken when they change.
    pub(super) fn start(
        PlannedQuery { plan, tables }: PlannedQuery,
        shows_order: bool,
        clock: QueryClock,
        budget: &Budget,
        waker: &Waker,
    ) -> Result<Self> {
        let (names, mut fixed) = (plan.columns.clone(), budget.live_reservation());
        let dataflow = Dataflow::new(plan, budget)?;
        fixed.try_resize(QUERY_BYTES + dataflow.operators * OPERATOR_BYTES, "the live query")?;
        let (mut loads, mut journals) = (Vec::new(), Vec::new());
        for used in &dataflow.tables {
            let table = tables.get(&used.name).ok_or_else(|| dropped(&used.name))?;
            let (snapshot, journal) = table.journal(used.reads_stamps, waker.clone())?;
            loads.push(TableChange::Load(snapshot));
            journals.push(journal);
        }
        let result = ResultTable::new(&dataflow.root, names, shows_order, budget);
        let mut run = Self { dataflow, journals, result, shown: None, errors: 0, clock, _fixed: fixed };
        run.step(&loads, true).map(|()| run)
    }

    pub(super) fn clock(&self) -> &QueryClock {
        &self.clock
    }

    pub(super) fn field_order(&self) -> &[OrderTerm] {
        &self.result.field_order
    }

    pub(super) fn has_news(&self) -> bool {
        self.journals.iter().any(Journal::has_news)
    }

    /// When its instant should next move.
    pub(super) fn next_tick(&self) -> Option<Instant> {
        self.dataflow.tick.map(|tick| self.clock.moved + tick)
    }

    /// Takes in what its tables have published. If it `must_tick`, its instant moves whether or not that is due.
    pub(super) fn advance(
        &mut self,
        source: &mut dyn QuerySource,
        epoch: u64,
        must_tick: bool,
    ) -> Result<Progress> {
        let ticks = self.next_tick().is_some_and(|due| must_tick || due <= Instant::now());
        let tables = if self.shown.is_none() || self.has_news() {
            let Some(tables) = self.take_batches(source)? else { return Ok(Progress::Gap) };
            tables
        } else if ticks {
            self.journals.iter().map(|_| TableChange::Batches(Vec::new())).collect()
        } else {
            return Ok(Progress::Idle);
        };
        self.step(&tables, ticks)?;
        let position =
            Token::position_of_query(epoch, self.journals.iter().map(Journal::position), self.errors as u64);
        let (version, changes) = self.result.commit(position, self.shown.as_deref())?;
        self.shown = Some(Arc::clone(&version));
        Ok(Progress::Committed(version, changes))
    }

    fn take_batches(&mut self, source: &mut dyn QuerySource) -> Result<Option<Vec<TableChange>>> {
        let names = Vec::from_iter(self.dataflow.tables.iter().map(|table| table.name.as_str()));
        let ends = if names.len() > 1 { source.consistent_ends(&names)? } else { None };
        let batches = self.journals.iter_mut().enumerate().map(|(at, journal)| {
            let end = ends.as_ref().map(|ends| &ends[at]);
            if end.is_some_and(|end| end.log_id != journal.position().log_id) {
                return Err(dropped(names[at]));
            }
            Ok(journal.take(end)?.map(TableChange::Batches))
        });
        batches.collect()
    }

    fn step(&mut self, tables: &[TableChange], ticks: bool) -> Result<()> {
        if ticks {
            self.clock.advance()?;
        }
        let step = Step::new(tables, &self.clock.value);
        self.dataflow.with_stack(|root| {
            root.operator.step(&step, &mut |row, weight| self.result.change(row, weight))
        })?;
        self.errors += step.errors();
        Ok(())
    }
}

fn dropped(table: &str) -> Error {
    Error::new(ErrorKind::Dropped, format!("the table {table:?} was dropped"))
}
