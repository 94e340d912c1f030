//! What every operator does, and what it is given.

use std::cell::Cell;

use keyfold_rows::Value;
use keyfold_runtime::check_cancelled;
use keyfold_table::{Error, ErrorKind, JournalBatch, Result, Snapshot};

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
}

pub(crate) type Input = Box<dyn Operator>;

/// What has happened to one table since the last step.
pub(crate) enum TableChange {
    /// There was no last step.
    Load(Snapshot),
    Batches(Vec<JournalBatch>),
}

/// One move of a query from a state of its tables to a later one.
pub(crate) struct Step<'a> {
    pub(crate) tables: &'a [TableChange],
    /// The value of `now()`.
    pub(crate) now: &'a Value<'static>,
    /// The change in how many rows are left out because a condition on them failed.
    errors: Cell<i64>,
    rows: Cell<u32>,
}

impl<'a> Step<'a> {
    pub(crate) fn new(tables: &'a [TableChange], now: &'a Value<'static>) -> Self {
        Self { tables, now, errors: Cell::new(0), rows: Cell::new(0) }
    }

    pub(crate) fn count_errors(&self, weight: i64) {
        self.errors.set(self.errors.get() + weight);
    }

    pub(crate) fn errors(&self) -> i64 {
        self.errors.get()
    }

    /// Call it for each row of a loop that may be long.
    #[inline]
    pub(crate) fn check_cancelled(&self) -> Result<()> {
        self.rows.set((self.rows.get() + 1) % ROWS_BETWEEN_CHECKS);
        Ok(if self.rows.get() == 0 { check_cancelled() } else { Ok(()) }?)
    }
}

/// The failure of an operator whose input has broken the rule of [`Operator`].
#[cold]
pub(crate) fn inconsistent() -> Error {
    Error::new(ErrorKind::Io, "the live query's state does not fit its tables: start the query again")
}
