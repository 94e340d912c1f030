//! From BEGIN to COMMIT: one snapshot, and writes that are kept until the end. This is snapshot isolation.
//!
//! Nobody knows which tables a transaction will go on to name, so its first statement takes a snapshot of as many as
//! it can. For one that was left out, it moves to a later snapshot, if no table that it has used differs there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use keyfold_formats::quoted;
use keyfold_log::MAX_LOGS_IN_SET;
use keyfold_runtime::{CancelToken, Reservation, check_cancelled};
use keyfold_table::{Error, ErrorKind, Result, Scan, Snapshot};
use keyfold_view::PendingWrites;

use super::pinned::{self, PinnedTable, PinnedTables, pin, pin_with_views};
use super::run::Run;
use super::savepoints::{Savepoints, Undo};
use crate::LocalStore;
use crate::materialized::ViewRows;
use crate::names::table_names;

/// How long a transaction waits for tables that it has not named. One that is stuck or far behind is then left out.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Transaction {
    pub(super) began: SystemTime,
    pub(super) is_read_only: bool,
    /// Whether it has run a CREATE, an ALTER or a DROP.
    pub(super) has_defined: bool,
    tables: PinnedTables,
    /// Those of them that a statement has named.
    used: BTreeSet<String>,
    /// The names that may have had a table in the snapshot, once that has been taken.
    existed: Option<BTreeSet<String>>,
    /// For the pending writes.
    memory: Reservation,
    pub(super) savepoints: Savepoints,
}

impl Transaction {
    pub(super) fn begin(run: &Run<'_>) -> Self {
        Self {
            began: run.now,
            is_read_only: false,
            has_defined: false,
            tables: PinnedTables::new(),
            used: BTreeSet::new(),
            existed: None,
            memory: run.store.budget().live_reservation(),
            savepoints: Savepoints::default(),
        }
    }

    pub(super) fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        self.tables.values().filter_map(|table| table.rows.as_ref())
    }

    pub(super) fn written_tables(&self) -> impl Iterator<Item = &str> {
        self.tables.values().filter(|table| !table.writes.is_empty()).map(|table| &*table.name)
    }

    pub(super) fn pending_bytes(&self) -> usize {
        self.memory.bytes()
    }

    /// Those of `names` that exist, as this transaction sees them.
    pub(super) fn tables(&mut self, run: &Run<'_>, names: &BTreeSet<String>) -> Result<PinnedTables> {
        let is_left_out = |existed: &BTreeSet<_>| {
            names.iter().any(|name| existed.contains(name) && !self.tables.contains_key(name))
        };
        if self.existed.as_ref().is_none_or(is_left_out) {
            self.move_on(run, names)?;
        }
        let newer = names.iter().filter(|name| !self.tables.contains_key(*name)).cloned().collect();
        for (name, mut table) in pin(run, &newer)? {
            if table.rows.as_ref().map_or(Ok(0), |rows| rows.count(&Scan::all().at_most(1)))? > 0 {
                table.rows = None;
            }
            self.tables.insert(name, table);
        }
        let named = names.iter().filter_map(|name| Some((name.clone(), self.tables.get(name)?.clone())));
        let named = PinnedTables::from_iter(named);
        self.used.extend(named.keys().cloned());
        keyfold_log::check_set_size(self.used.len())?;
        Ok(named)
    }

    /// Takes a snapshot that has `names`, and in which the tables that it has used are as it saw them.
    fn move_on(&mut self, run: &Run<'_>, names: &BTreeSet<String>) -> Result<()> {
        let needed = &self.used | names;
        let wanted = with_others(run.store, &needed)?;
        let widest =
            (wanted != needed).then(|| CancelToken::child_with_timeout(PATIENCE).run(|| pin(run, &wanted)));
        let mut later = match widest {
            Some(Ok(tables)) => tables,
            _ => check_cancelled().map_err(Error::from).and_then(|()| pin(run, &needed))?,
        };
        for name in &self.used {
            let Some(seen) = self.tables.remove(name) else { continue };
            // Without a role, topics are never at one instant, so there is none to lose.
            if run.store.takes_conditions()
                && !later.get(name).is_some_and(|table| is_unchanged(&seen, table))
            {
                let message = format!(
                    "nothing was written: this statement names a table that the transaction's snapshot lacks, and \
                     {name:?} has changed since that was taken. Start again, and name both in the first statement"
                );
                return Err(Error::new(ErrorKind::ConditionFailed, message));
            }
            later.insert(name.clone(), seen);
        }
        self.tables = later;
        self.existed = Some(table_names(&**run.store.logs())?.into_iter().collect());
        // One of these that is missing was made just now, so it must not be taken for one that is empty.
        match &self.existed {
            Some(existed)
                if names.iter().any(|name| existed.contains(name) && !self.tables.contains_key(name)) =>
            {
                Err(Error::new(
                    ErrorKind::ConditionFailed,
                    "nothing was written: a table was made or dropped meanwhile",
                ))
            }
            _ => Ok(()),
        }
    }

    /// The materialized `views` over `tables`, unless what is stored differs from what this transaction would compute.
    pub(super) fn views(
        run: &Run<'_>,
        tables: &PinnedTables,
        views: &BTreeSet<String>,
    ) -> Result<BTreeMap<String, ViewRows>> {
        if views.is_empty() {
            return Ok(BTreeMap::new());
        }
        let (latest, mut views) = pin_with_views(run, &tables.keys().cloned().collect(), views)?;
        let is_as_stored = |name: &String| {
            tables.get(name).zip(latest.get(name)).is_some_and(|(seen, later)| {
                let can_expire = seen.rows.as_ref().is_some_and(|rows| rows.expired_until().is_some());
                seen.writes.is_empty() && is_unchanged(seen, later) && !can_expire
            })
        };
        views.retain(|_, view| !view.reads_clock && view.plan.tables.iter().all(is_as_stored));
        Ok(views)
    }

    /// Adds a statement's writes, which take `bytes` of the budget.
    pub(super) fn write(&mut self, table: &str, writes: PendingWrites, bytes: usize) {
        let Some(table) = self.tables.get_mut(table) else { return };
        let (pending, mut freed) = (Arc::make_mut(&mut table.writes), 0);
        let mut replaced = self.savepoints.record(&table.name, table.position.log_id);
        for (key, value) in writes {
            let old = pending.insert(key.clone(), value);
            match &mut replaced {
                Some(replaced) => replaced.push((key, old)),
                None => freed += old.map_or(0, |old| pending_len(key.len(), old.as_deref())),
            }
        }
        self.memory.resize((self.memory.bytes() + bytes).saturating_sub(freed));
    }

    /// Forgets the writes since the savepoint `name`, and gives its number.
    pub(super) fn roll_back_to(&mut self, name: &str) -> Result<u64> {
        let (number, undos) = self.savepoints.unwind(name)?;
        for Undo { table, log_id, replaced } in undos {
            // A table that has been dropped since took its pending writes with it.
            let Some(table) = self.tables.get_mut(&table).filter(|it| it.position.log_id == log_id) else {
                continue;
            };
            let (pending, mut freed) = (Arc::make_mut(&mut table.writes), 0);
            for (key, old) in replaced {
                let key_len = key.len();
                let undone = match old {
                    Some(old) => pending.insert(key, old),
                    None => pending.remove(&key),
                };
                freed += undone.map_or(0, |value| pending_len(key_len, value.as_deref()));
            }
            self.memory.resize(self.memory.bytes().saturating_sub(freed));
        }
        Ok(number)
    }

    /// The table `name`, if a statement has named it already.
    pub(super) fn in_use(&self, name: &str) -> Option<&PinnedTable> {
        self.tables.get(name).filter(|_| self.used.contains(name))
    }

    /// The same if it may be written.
    pub(super) fn writable(&self, name: &str) -> Option<&PinnedTable> {
        self.in_use(name).filter(|_| !self.is_read_only)
    }

    pub(super) fn pending(&self, table: &str) -> Option<&PendingWrites> {
        self.tables.get(table).map(|table| &*table.writes)
    }

    /// This transaction has made or dropped the table `name`, so what it knew of that name is void.
    pub(super) fn forget(&mut self, name: &str) {
        self.tables.remove(name);
        self.used.remove(name);
        self.existed.iter_mut().for_each(|existed| _ = existed.remove(name));
    }

    /// This transaction has changed the columns of the table `name`, and reads it by those from now on.
    pub(super) fn redeclare(&mut self, run: &Run<'_>, name: &str) -> Result<()> {
        if !self.tables.contains_key(name) {
            return Ok(());
        }
        let latest = pin(run, &[name.into()].into())?.remove(name);
        let Some(seen) = self.tables.remove(name) else { return Ok(()) };
        match latest.filter(|table| is_unchanged(&seen, table)) {
            Some(table) => _ = self.tables.insert(name.into(), PinnedTable { writes: seen.writes, ..table }),
            None if self.used.contains(name) => {
                let message = format!(
                    "the table {name:?} was altered, but the transaction cannot go on, since others have written rows \
                     that its snapshot lacks"
                );
                return Err(Error::new(ErrorKind::ConditionFailed, message));
            }
            None => {}
        }
        Ok(())
    }

    pub(super) fn commit(self, run: &Run<'_>) -> Result<()> {
        let written = Vec::from_iter(self.tables.into_values().filter(|table| !table.writes.is_empty()));
        pinned::commit(run.store, written.iter().cloned(), true).map_err(|error| {
            if error.kind() != ErrorKind::ConditionFailed {
                return error;
            }
            // The row may have been put back as it was, and then is not found.
            let cause = conflict(run, &written).ok().flatten();
            let cause =
                cause.unwrap_or_else(|| "another writer changed one of its rows or tables first".into());
            Error::new(error.kind(), format!("nothing was written: {cause}. Run the transaction again"))
        })
    }
}

/// What has changed in the `written` tables, so that their writes cannot be committed.
fn conflict(run: &Run<'_>, written: &[PinnedTable]) -> Result<Option<String>> {
    let latest = pin(run, &written.iter().map(|table| table.name.clone()).collect())?;
    for seen in written {
        let name = &seen.name;
        let table = latest.get(name).filter(|table| table.position.log_id == seen.position.log_id);
        let Some(table) = table else { return Ok(Some(format!("the table {name:?} was dropped"))) };
        let now = PinnedTable { writes: Arc::clone(&seen.writes), ..table.clone() };
        if let Some((row, _)) =
            seen.conditions()?.into_iter().zip(now.conditions()?).find(|(then, now)| then != now)
        {
            return Ok(Some(format!(
                "another writer changed the row {} of the table {name:?} first",
                quoted(&row.key)
            )));
        }
    }
    Ok(None)
}

/// The memory that a pending write counts for: itself, its condition, and its copy in the commit.
pub(super) fn pending_len(key_len: usize, value: Option<&[u8]>) -> usize {
    192 + 3 * key_len + 2 * value.map_or(0, <[u8]>::len)
}

fn is_unchanged(seen: &PinnedTable, later: &PinnedTable) -> bool {
    let (one, other) = (&seen.position, &later.position);
    seen.rows.is_some() && one.log_id == other.log_id && one.covers(other) && other.covers(one)
}

/// `needed` and other tables, those that are open first, up to the most that a snapshot may have. A topic that is not
/// open may be large and another program's, so it is left out.
fn with_others(store: &LocalStore, needed: &BTreeSet<String>) -> Result<BTreeSet<String>> {
    let others = table_names(&**store.logs())?.into_iter().filter(|name| !needed.contains(name));
    let (open, mut closed): (Vec<_>, Vec<_>) =
        others.partition(|name| store.table(name).is_ok_and(|table| table.has_fold()));
    let room = MAX_LOGS_IN_SET.saturating_sub(needed.len());
    // Otherwise a transaction in a store of thousands would open tables by the alphabet.
    if store.logs().abilities().shared_logs || open.len() + closed.len() > room {
        closed.clear();
    }
    Ok(needed.iter().cloned().chain(open.into_iter().chain(closed).take(room)).collect())
}
