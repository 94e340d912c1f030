//! The table of a shortcut, and whether it is still declared as it was.

use std::sync::Arc;

use keyfold_rows::DeclaredFields;
use keyfold_rows::sql::ast::Ident;
use keyfold_table::{LiveTable, Result, Snapshot};

use crate::LocalTable;
use crate::sql::local::run::Run;

/// Why a shortcut was not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missed {
    /// The statement must be run this time.
    Once,
    /// Its table has changed its columns, or is another one by now.
    ForGood,
}

pub(super) struct PlannedTable {
    pub(super) name: String,
    local: Arc<LocalTable>,
    declared: Arc<DeclaredFields>,
    generation: u64,
}

impl PlannedTable {
    /// The table that is spelled just as `name`. Call this before planning, so that a change meanwhile is noticed.
    pub(super) fn find(run: &Run<'_>, name: &Ident) -> Result<Option<Self>> {
        // On Kafka only a broker knows whether a table is current.
        if run.store.logs().abilities().shared_logs {
            return Ok(None);
        }
        let local = run.store.table(&name.value)?;
        let Some(live) = local.live_if_any()? else { return Ok(None) };
        // From here on it takes up changes to its declaration unasked, and learns of a drop.
        live.follow()?;
        let (generation, declared) = (live.generation(), live.snapshot()?.declared());
        Ok(Some(Self { name: name.value.clone(), local, declared, generation }))
    }

    /// Its fold and its latest rows.
    pub(super) fn latest(&self) -> Result<(LiveTable, Snapshot), Missed> {
        let live =
            self.local.opened().filter(|live| live.generation() == self.generation).ok_or(Missed::ForGood)?;
        let rows = live.snapshot().ok().filter(|rows| self.declares(rows)).ok_or(Missed::ForGood)?;
        Ok((live, rows))
    }

    pub(super) fn declares(&self, rows: &Snapshot) -> bool {
        Arc::ptr_eq(&rows.declared(), &self.declared)
    }
}

impl std::fmt::Debug for PlannedTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("PlannedTable").field(&self.name).finish()
    }
}
