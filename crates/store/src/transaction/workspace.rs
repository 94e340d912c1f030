//! What a transaction has read from one table, and what it will write there.

use bytes::Bytes;
use keyfold_log::{Batch, Position, Write};
use keyfold_table::{Condition, Error, ErrorKind, Reads, Result};

use super::backend::AsyncSnapshot;
use super::rows::{OwnWrites, Repeated, ScanProgress};
use crate::codec::Encode;

/// The most bytes of conditions that go with a request for a snapshot, over all tables.
pub(super) const MOST_RECHECKED: usize = 128 << 10;

/// The most keys in one request of the transaction's own.
pub(super) const KEYS_TOGETHER: usize = 1024;

#[derive(Default)]
pub(super) struct Workspace {
    pub(super) is_in_snapshot: bool,
    /// The version of each row that was asked for, or `None` if it was absent.
    pub(super) versions: foldhash::HashMap<Vec<u8>, Option<u64>>,
    pub(super) scans: Vec<ScanProgress>,
    pub(super) writes: OwnWrites,
}

impl Workspace {
    /// What must still hold. The snapshot has the table at `position`.
    pub(super) fn reads(&self, position: Option<&Position>) -> Reads {
        let rows =
            self.versions.iter().map(|(key, &version)| Condition { key: key.clone(), version }).collect();
        let mut reads = Reads {
            position: None,
            rows,
            scans: self.scans.iter().filter_map(ScanProgress::condition).collect(),
        };
        reads.position = position.filter(|_| !reads.is_empty()).cloned();
        reads
    }

    /// The same, to be checked in a later snapshot, if that is enough to move to it and they fit in `room`.
    pub(super) fn reads_to_recheck(&self, position: Option<&Position>, room: &mut usize) -> Option<Reads> {
        // An open scan must itself move to the later snapshot.
        if self.scans.iter().any(ScanProgress::is_open) {
            return None;
        }
        let (reads, mut bytes) = (self.reads(position), Vec::new());
        reads.put(&mut bytes);
        *room = room.checked_sub(bytes.len())?;
        Some(reads)
    }

    /// Makes its reads of `table` again in `later`, and fails unless they give the same.
    pub(super) async fn repeat_reads(&self, table: &str, later: &dyn AsyncSnapshot) -> Result<Vec<Repeated>> {
        let keys = Vec::from_iter(self.versions.keys().map(Vec::as_slice));
        for keys in keys.chunks(KEYS_TOGETHER) {
            let rows = later.get_many(table, keys).await?;
            if keys.iter().zip(rows).any(|(key, row)| self.versions[*key] != row.map(|row| row.version)) {
                return Err(changed(table));
            }
        }
        let mut scans = Vec::new();
        for progress in &self.scans {
            let rows = later.scan(table, progress.scan()).await?;
            let repeated = progress.repeat(rows).await?.ok_or_else(|| changed(table))?;
            scans.extend(repeated.if_open());
        }
        Ok(scans)
    }

    /// The keys that it writes and has not read.
    pub(super) fn unread_keys(&self) -> Vec<Bytes> {
        self.writes.keys().filter(|key| !self.versions.contains_key(&key[..])).cloned().collect()
    }

    pub(super) fn batch(&self) -> Batch {
        let mut batch = Batch::new();
        for (key, value) in &self.writes {
            batch.push(Write { key, value: value.as_deref(), ..Write::default() });
        }
        batch
    }
}

pub(super) fn changed(table: &str) -> Error {
    let message = format!("nothing was written: what was read of the table {table:?} has changed");
    Error::new(ErrorKind::ConditionFailed, message)
}
