//! Optimistic, serializable transactions.
//!
//! A transaction reads a snapshot, notes what it saw, and keeps its writes to itself. Its commit is one [`Commit`],
//! whose conditions are those reads. So a store holds nothing for it but the snapshot.
//!
//! It need not name its tables first. To read another, it takes a new snapshot of them all, on condition that what it
//! has read so far is the same there. So all its reads are of one state, and one that writes nothing has nothing to check.

mod backend;
mod blocking;
mod conflict;
mod rows;
mod workspace;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use backend::{AsyncRows, AsyncSnapshot, AsyncStore, Pending};
pub use blocking::Transaction;
use bytes::Bytes;
use keyfold_log::{Position, Write, check_name};
use keyfold_table::{Error, ErrorKind, Part, Reads, Result, Row, Rows, Scan};
pub use rows::TransactionRows;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::conflict::Conflict;
use self::rows::{Repeated, ScanProgress, writes_within};
use self::workspace::{KEYS_TOGETHER, MOST_RECHECKED, Workspace, changed};
use crate::{Commit, Positions, Typed};

/// A [`Transaction`] for async code, with the same calls.
pub struct AsyncTransaction {
    store: Arc<dyn AsyncStore>,
    snapshot: Option<Box<dyn AsyncSnapshot>>,
    tables: BTreeMap<String, Workspace>,
    conflict: Conflict,
}

impl AsyncTransaction {
    /// Starts one on `store`, as [`Store::begin`](crate::Store::begin) does.
    pub async fn begin(store: Arc<dyn AsyncStore>, tables: &[&str]) -> Result<Self> {
        let mut transaction =
            Self { store, snapshot: None, tables: BTreeMap::new(), conflict: Conflict::default() };
        transaction.include(tables).await?;
        Ok(transaction)
    }

    /// Runs `work` on `store`, as [`Store::try_transaction`](crate::Store::try_transaction) does.
    pub async fn run<T, E: From<Error>>(
        store: Arc<dyn AsyncStore>,
        mut work: impl AsyncFnMut(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut transaction = Self::begin(store, &[]).await?;
        loop {
            let outcome = work(&mut transaction).await;
            if transaction.end_attempt(outcome.is_ok()).await? {
                return outcome;
            }
        }
    }

    /// Commits if the attempt succeeded. After a conflict it returns false, and starts again with a snapshot of all the
    /// tables that were read, so that no read of them can fail in the same way.
    async fn end_attempt(&mut self, has_succeeded: bool) -> Result<bool> {
        let outcome = if has_succeeded { self.store_writes().await.map(drop) } else { Ok(()) };
        if self.conflict.check().is_ok() {
            return outcome.map(|()| true);
        }
        let tables = std::mem::take(&mut self.tables);
        let read: Vec<_> =
            tables.iter().filter(|(_, it)| it.is_in_snapshot).map(|(name, _)| &**name).collect();
        self.snapshot = None;
        *self = Self::begin(Arc::clone(&self.store), &read).await?;
        Ok(false)
    }

    /// See [`Transaction::get`].
    pub async fn get(&mut self, table: &str, key: impl AsRef<[u8]>) -> Result<Option<Bytes>> {
        Ok(self.get_many(table, &[key]).await?.pop().flatten())
    }

    /// See [`Transaction::get_typed`].
    pub async fn get_typed<T: DeserializeOwned>(
        &mut self,
        table: &str,
        key: impl AsRef<[u8]>,
    ) -> Result<Option<T>> {
        let key = key.as_ref();
        self.get(table, key).await?.map(|value| Typed::decode(key, &value)).transpose()
    }

    /// See [`Transaction::get_many`].
    pub async fn get_many(&mut self, table: &str, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Option<Bytes>>> {
        let keys: Vec<_> = keys.iter().map(AsRef::as_ref).collect();
        let writes = &self.workspace(table)?.writes;
        let unwritten: Vec<_> = keys.iter().copied().filter(|key| !writes.contains_key(*key)).collect();
        let mut stored = self.read_rows(table, &unwritten).await?.into_iter();
        let writes = &self.tables[table].writes;
        let value = |key: &&[u8]| writes.get(*key).cloned().unwrap_or_else(|| Some(stored.next()??.value));
        Ok(keys.iter().map(value).collect())
    }

    /// See [`Transaction::scan`].
    pub async fn scan(&mut self, table: &str, scan: impl Into<Scan>) -> Result<TransactionRows> {
        let mut scan = scan.into();
        self.include(&[table]).await?;
        if let Some(snapshot) = self.snapshot_of(table).filter(|_| scan.filter.has_sql()) {
            // The commit checks the same rows only if names and `now()` are settled once.
            scan = self.conflict.note(snapshot.bind(table, &scan).await)?;
        }
        let writes = writes_within(&scan, &self.workspace(table)?.writes);
        let progress = ScanProgress::new(&scan, &writes);
        let stored = match self.snapshot_of(table) {
            Some(snapshot) => {
                // Its own rows are selected and ordered here, and that must be as the table would do it.
                let bound = (!writes.is_empty() && scan.has_fields()).then(|| snapshot.bind(table, &scan));
                let stored = self.conflict.note(snapshot.scan(table, progress.scan()).await)?;
                if let Some(bound) = bound {
                    scan = self.conflict.note(bound.await)?;
                }
                stored
            }
            None => Box::new(Rows::from_pairs([("", ""); 0])),
        };
        for (key, value) in writes.iter().filter(|_| scan.filter.can_fail()) {
            value.as_ref().map(|value| scan.filter.try_matches(key, value)).transpose()?;
        }
        self.workspace(table)?.scans.push(progress.clone());
        Ok(TransactionRows::new(scan, stored, progress, writes, self.conflict.clone()))
    }

    /// See [`Transaction::put`].
    pub fn put(&mut self, table: &str, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        self.write(table, key.as_ref(), Some(value.as_ref()))
    }

    /// See [`Transaction::put_typed`].
    pub fn put_typed<T: Serialize>(&mut self, table: &str, key: impl AsRef<[u8]>, value: &T) -> Result<()> {
        self.put(table, key, Typed::encode(value)?)
    }

    /// See [`Transaction::delete`].
    pub fn delete(&mut self, table: &str, key: impl AsRef<[u8]>) -> Result<()> {
        self.write(table, key.as_ref(), None)
    }

    /// See [`Transaction::commit`].
    pub async fn commit(mut self) -> Result<Positions> {
        self.store_writes().await
    }

    fn write(&mut self, table: &str, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        Write { key, value, ..Write::default() }.check_limits()?;
        let writes = &mut self.workspace(table)?.writes;
        writes.insert(Bytes::copy_from_slice(key), value.map(Bytes::copy_from_slice));
        Ok(())
    }

    fn workspace(&mut self, table: &str) -> Result<&mut Workspace> {
        self.conflict.check()?;
        if !self.tables.contains_key(table) {
            check_name(table)?;
            keyfold_log::check_set_size(self.tables.len() + 1)?;
        }
        Ok(self.tables.entry(table.into()).or_default())
    }

    /// The snapshot, if `table` exists in it.
    fn snapshot_of(&self, table: &str) -> Option<&dyn AsyncSnapshot> {
        self.snapshot.as_deref().filter(|snapshot| snapshot.position(table).is_some())
    }

    fn position(&self, table: &str) -> Option<&Position> {
        self.snapshot.as_ref()?.position(table)
    }

    /// Reads `keys` from the snapshot, and notes their versions.
    async fn read_rows(&mut self, table: &str, keys: &[&[u8]]) -> Result<Vec<Option<Row>>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        self.include(&[table]).await?;
        self.read_included(table, keys).await
    }

    async fn read_included(&mut self, table: &str, keys: &[&[u8]]) -> Result<Vec<Option<Row>>> {
        let rows = match self.snapshot_of(table) {
            Some(snapshot) => self.conflict.note(snapshot.get_many(table, keys).await)?,
            None => vec![None; keys.len()],
        };
        let versions =
            keys.iter().zip(&rows).map(|(key, row)| (key.to_vec(), row.as_ref().map(|row| row.version)));
        self.workspace(table)?.versions.extend(versions);
        Ok(rows)
    }

    /// Notes the version that each written row has in the snapshot, so that of two transactions that write it the
    /// second fails.
    async fn read_written_rows(&mut self) -> Result<()> {
        let in_snapshot = self.tables.iter().filter(|(_, workspace)| workspace.is_in_snapshot);
        let unread: Vec<_> =
            in_snapshot.map(|(name, workspace)| (name.clone(), workspace.unread_keys())).collect();
        for (table, keys) in &unread {
            for keys in keys.chunks(KEYS_TOGETHER) {
                self.read_included(table, &Vec::from_iter(keys.iter().map(Bytes::as_ref))).await?;
            }
        }
        Ok(())
    }

    /// Moves to a snapshot that has `tables` too, unless this one has them.
    async fn include(&mut self, tables: &[&str]) -> Result<()> {
        let mut has_all = true;
        for table in tables {
            has_all &= self.workspace(table)?.is_in_snapshot;
        }
        if has_all {
            return Ok(());
        }
        self.read_written_rows().await?;
        let taken = self.later_snapshot(tables).await;
        match self.conflict.note(taken) {
            Ok(next) => self.snapshot = Some(next),
            Err(error) if error.kind() != ErrorKind::ConditionFailed => return Err(error),
            Err(_) => {}
        }
        // After a conflict too, so that the next attempt names them.
        for (_, workspace) in self.tables.iter_mut().filter(|(name, _)| tables.contains(&&***name)) {
            workspace.is_in_snapshot = true;
        }
        self.conflict.check()
    }

    /// A snapshot that has `tables` too, and in which all that has been read is the same. Open scans go on in it.
    async fn later_snapshot(&self, tables: &[&str]) -> Result<Box<dyn AsyncSnapshot>> {
        let (mut wanted, mut unchecked, mut room) = (BTreeMap::new(), Vec::new(), MOST_RECHECKED);
        for (name, workspace) in
            self.tables.iter().filter(|(name, it)| it.is_in_snapshot || tables.contains(&&***name))
        {
            let reads = workspace.reads_to_recheck(self.position(name), &mut room).unwrap_or_else(|| {
                unchecked.push((name, workspace));
                Reads { position: self.position(name).cloned(), ..Reads::default() }
            });
            wanted.insert(name.clone(), reads);
        }
        let (later, mut scans) = (self.store.snapshot(wanted).await?, Vec::new());
        // Even at the same position, rows may have expired.
        for (name, workspace) in unchecked {
            if later.position(name).is_some() {
                scans.push((name, workspace.repeat_reads(name, &*later).await?));
            }
        }
        for (name, scans) in scans {
            if !scans.into_iter().all(Repeated::take_over) {
                return Err(changed(name));
            }
        }
        Ok(later)
    }

    async fn store_writes(&mut self) -> Result<Positions> {
        self.conflict.check()?;
        if self.tables.values().all(|workspace| workspace.writes.is_empty()) {
            return Ok(Positions::new());
        }
        self.read_written_rows().await?;
        let part = |(name, workspace): (&String, &Workspace)| {
            let part = Part { reads: workspace.reads(self.position(name)), batch: workspace.batch() };
            (!part.reads.is_empty() || !part.batch.is_empty()).then(|| (name.clone(), part))
        };
        let commit = Commit { parts: self.tables.iter().filter_map(part).collect() };
        self.snapshot = None;
        self.conflict.note(self.store.commit(commit).await)
    }
}

impl std::fmt::Debug for AsyncTransaction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Transaction").field("tables", &self.tables.keys()).finish_non_exhaustive()
    }
}
