//! The writes of one statement, gathered apart from its table so that its queries do not read them.

use bytes::Bytes;
use keyfold_formats::quoted;
use keyfold_log::Write;
use keyfold_runtime::{Budget, Reservation, check_cancelled};
use keyfold_table::{Error, ErrorKind, Result};
use keyfold_view::PendingWrites;

use super::pinned::PinnedTable;
use super::transaction::pending_len;

/// The budget is asked for this much at a time.
const RESERVED_TOGETHER: usize = 16 << 10;

pub(super) struct Changes {
    pub(super) table: PinnedTable,
    pub(super) writes: PendingWrites,
    /// How many rows the statement has inserted, updated or deleted.
    pub(super) count: u64,
    /// Those rows, if it has a RETURNING.
    pub(super) affected: Option<Vec<(Bytes, Bytes)>>,
    pub(super) notes: Vec<String>,
    /// What `writes` count for.
    pub(super) pending_bytes: usize,
    /// That, and whatever else the statement keeps.
    kept_bytes: usize,
    pub(super) memory: Reservation,
}

impl Changes {
    pub(super) fn new(table: PinnedTable, budget: &Budget, keeps_rows: bool) -> Self {
        Self {
            table,
            writes: PendingWrites::new(),
            count: 0,
            affected: keeps_rows.then(Vec::new),
            notes: Vec::new(),
            pending_bytes: 0,
            kept_bytes: 0,
            memory: budget.live_reservation(),
        }
    }

    /// Counts `bytes` more against the budget, or refuses the statement.
    pub(super) fn keep(&mut self, bytes: usize) -> Result<()> {
        self.kept_bytes += bytes;
        if self.kept_bytes > self.memory.bytes() {
            check_cancelled()?;
            self.memory
                .try_resize(self.kept_bytes + RESERVED_TOGETHER, "keeping the uncommitted writes")
                .map_err(|refusal| {
                    Error::from(refusal)
                        .followed_by(". Nothing was written: commit fewer rows at a time, or use import")
                })?;
        }
        Ok(())
    }

    /// Whether there is a row `key`, once the writes so far are made.
    pub(super) fn has(&self, key: &[u8]) -> Result<bool> {
        self.writes.get(key).map_or_else(|| Ok(self.table.get(key)?.is_some()), |value| Ok(value.is_some()))
    }

    pub(super) fn write(&mut self, key: Bytes, value: Option<Bytes>) -> Result<()> {
        Write { key: &key, value: value.as_deref(), ..Write::default() }.check_limits()?;
        let len = pending_len(key.len(), value.as_deref());
        self.keep(len)?;
        self.pending_bytes += len;
        self.writes.insert(key, value);
        Ok(())
    }

    /// Writes a row that counts as inserted or updated.
    pub(super) fn put(&mut self, key: Bytes, value: Bytes) -> Result<()> {
        self.count += 1;
        self.affected.iter_mut().for_each(|rows| rows.push((key.clone(), value.clone())));
        self.write(key, Some(value))
    }

    /// Deletes a row, unless the statement has done so already.
    pub(super) fn delete(&mut self, key: Bytes) -> Result<()> {
        if self.writes.contains_key(&key) {
            return Ok(());
        }
        if let Some(rows) = &mut self.affected {
            let value = Bytes::from(self.table.get(&key)?.unwrap_or_default().into_owned());
            let len = value.len();
            rows.push((key.clone(), value));
            self.keep(len)?;
        }
        self.count += 1;
        self.write(key, None)
    }

    pub(super) fn duplicate(&self, key: &[u8]) -> Error {
        let message =
            format!("duplicate key: the table {:?} has a row {} already", self.table.name, quoted(key));
        Error::new(ErrorKind::AlreadyExists, message)
    }
}
