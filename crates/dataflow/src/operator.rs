//! What every operator does, and what it is given.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use keyfold_rows::sql::{Span, instant};
use keyfold_rows::{Filter, Value};
use keyfold_runtime::Wait;
use keyfold_table::{Error, JournalBatch, Result, Snapshot};
use keyfold_wire::Reader;

use crate::state::State;
pub(crate) use crate::state::inconsistent;

const ROWS_BETWEEN_CHECKS: u32 = 1024;

/// Takes a row and its weight.
pub(crate) type Emit<'a> = &'a mut dyn FnMut(&[Value<'_>], i64) -> Result<()>;

/// An operator and its inputs.
///
/// It retracts only rows that it has given, and retracts a row before it gives another with the same identity. So its
/// output is a proper relation after each row, and not only after each step.
pub(crate) trait Operator: Send {
    /// Steps its inputs, and gives `emit` the changes to its output. The first step gives all its rows.
    fn step(&mut self, step: &Step<'_>, emit: Emit<'_>) -> Result<()>;

    /// Its inputs and its states, always in the same order. Stored views keep those in files, so a change to what they
    /// hold must raise `STATE_VERSION`.
    fn parts(&mut self) -> (Vec<&mut Input>, Vec<&mut State>);

    /// Appends whatever else it keeps from one step to the next.
    fn save(&self, _out: &mut Vec<u8>) {}

    /// Has a new operator go on from the step after which another of the same plan [saved](Self::save) itself.
    fn restore(&mut self, _saved: &mut Reader<'_>) -> Result<()> {
        Ok(())
    }
}

pub(crate) type Input = Box<dyn Operator>;

/// One of the queries that share a dataflow. A row that is only one member's has its number in a hidden column.
pub(crate) type MemberId = i64;

/// The member whose number is at `place` in `row`. With no place, the row is every member's.
#[inline]
pub(crate) fn member_of(row: &[Value<'_>], place: Option<usize>) -> Option<MemberId> {
    row[place?].as_number()?.as_i64()
}

/// A member that comes or goes.
pub(crate) struct MemberChange {
    pub(crate) id: MemberId,
    /// One for each scan of the plan.
    pub(crate) filters: Arc<[Filter]>,
    pub(crate) weight: i64,
}

/// What one table gives a step.
pub(crate) enum TableInput {
    /// The table as the operators have it, or are to load it in their first step.
    Snapshot(Snapshot),
    /// What has happened to it since the last step.
    Batches(Vec<JournalBatch>),
    /// The table now, and a set of keys that has all whose rows may have changed. The scans must keep copies.
    Keys(Snapshot, State),
}

/// One move of a dataflow to a later state of its tables, or else to one member more or less.
pub(crate) struct Step<'a> {
    pub(crate) tables: &'a [TableInput],
    pub(crate) member: Option<&'a MemberChange>,
    /// The value of `now()`.
    pub(crate) now: &'a Value<'static>,
    /// The change in how many rows are left out because a condition on them failed, of one member or of all.
    errors: RefCell<HashMap<Option<MemberId>, i64>>,
    rows: Cell<u32>,
    /// A long step counts as a wait, so that its pool starts another thread for other queries.
    wait: RefCell<Wait<fn() -> String>>,
}

impl<'a> Step<'a> {
    pub(crate) fn new(
        tables: &'a [TableInput],
        member: Option<&'a MemberChange>,
        now: &'a Value<'static>,
    ) -> Self {
        let wait = RefCell::new(Wait::new((|| "a step of the live query".into()) as _));
        Self { tables, member, now, errors: RefCell::default(), rows: Cell::new(0), wait }
    }

    #[cold]
    pub(crate) fn count_errors(&self, member: Option<MemberId>, weight: i64) {
        *self.errors.borrow_mut().entry(member).or_default() += weight;
    }

    pub(crate) fn into_errors(self) -> HashMap<Option<MemberId>, i64> {
        self.errors.into_inner()
    }

    /// Call it for each row of a loop that may be long.
    #[inline]
    pub(crate) fn check_cancelled(&self) -> Result<()> {
        self.rows.set((self.rows.get() + 1) % ROWS_BETWEEN_CHECKS);
        if self.rows.get() == 0 {
            self.wait.borrow_mut().slice()?;
        }
        Ok(())
    }
}

/// The value of `now()` at `time` since 1970.
pub(crate) fn value_of_now(time: Duration) -> Result<Value<'static>> {
    let now = instant(SystemTime::UNIX_EPOCH + time, Span::empty()).map_err(Error::invalid)?;
    Ok(now.as_literal().cloned().unwrap_or_default())
}
