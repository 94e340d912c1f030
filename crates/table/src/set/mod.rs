//! Several tables of one store, read at one state and written atomically.

mod commit;
mod locks;
mod patience;
mod reads;
mod snapshots;

use std::sync::Arc;

pub use commit::{Part, SetCommit};
use keyfold_log::{LogSet, Position};
pub use patience::Patience;
pub use reads::{Reads, RowDigest, ScanCondition};

use self::locks::Locks;
use crate::{Error, LiveTable, Result, Snapshot};

/// Some tables of one store, in a fixed order.
#[derive(Clone)]
pub struct TableSet {
    tables: Vec<LiveTable>,
    /// One table needs none.
    logs: Option<Arc<dyn LogSet>>,
}

impl TableSet {
    /// `logs` must be those of `tables`, in the same order, and have the same fence.
    pub fn new(tables: Vec<LiveTable>, logs: Arc<dyn LogSet>) -> Self {
        Self { tables, logs: Some(logs) }
    }

    /// A set of one table, or of none, which any store can have.
    pub fn of(table: Option<LiveTable>) -> Self {
        Self { tables: table.into_iter().collect(), logs: None }
    }

    /// A snapshot of each table, all as they were at one instant during this call. They hold all of a transaction or
    /// none of it.
    pub fn snapshots(&self) -> Result<Vec<Snapshot>> {
        Ok(self.snapshots_of_rows()?.into_iter().map(Snapshot::with_fixed_declaration).collect())
    }

    /// The positions of such snapshots, if the tables are there already. The logs must have consistent ends.
    pub fn shown_positions(&self) -> Result<Option<Vec<Position>>> {
        self.logs.as_deref().map_or(Ok(None), |logs| snapshots::shown_ends(&self.tables, logs))
    }

    fn snapshots_of_rows(&self) -> Result<Vec<Snapshot>> {
        match self.logs.as_deref() {
            None => snapshots::caught_up(&self.tables),
            Some(logs) if self.tables.iter().all(|table| table.abilities().consistent_ends) => {
                snapshots::at_one_instant(&self.tables, logs)
            }
            // The logs cannot say where they all end, so their writers are shut out for a moment.
            Some(logs) => self.persist(|| {
                let _locks = Locks::take(&self.tables, Some(logs))?;
                snapshots::caught_up(&self.tables)
            }),
        }
    }

    /// Shuts out the tables' other writers, and catches the tables up. While it waits long for one, it holds no other.
    pub fn begin(&self) -> Result<SetCommit<'_>> {
        if self.logs.is_none() {
            return self.lock();
        }
        // A table that is only read may be one that cannot be written. Any other failure is met again.
        self.tables.iter().for_each(|table| _ = table.prepare_to_write());
        self.persist(|| self.lock())
    }

    /// The same, or `None` if `patience` runs out first.
    pub fn try_begin(&self, patience: &mut Patience) -> Result<Option<SetCommit<'_>>> {
        patience.attempt(|| self.lock())
    }

    /// False if [`begin`](Self::begin) would [upgrade the store](LiveTable::prepare_to_judge_unlocked).
    pub fn is_upgraded(&self) -> bool {
        self.tables.iter().all(|table| table.log().is_upgraded())
    }

    /// Why a transaction would be refused now, if it would. This takes no lock.
    pub fn unlocked_refusal(&self, parts: &[&Part]) -> Result<Option<Error>> {
        Ok(SetCommit::new(&self.tables, Locks::None)?.refusal(parts))
    }

    fn lock(&self) -> Result<SetCommit<'_>> {
        SetCommit::new(&self.tables, Locks::take(&self.tables, self.logs.as_deref())?)
    }

    fn persist<T>(&self, attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let wait = |table: &LiveTable| table.wait_for_writers().and_then(|()| table.catch_up());
        patience::persist(attempt, || self.tables.iter().try_for_each(wait))
    }
}

impl std::fmt::Debug for TableSet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("TableSet").field(&self.tables).finish()
    }
}
