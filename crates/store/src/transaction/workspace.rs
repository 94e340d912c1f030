//! What a transaction has read from one table, and what it will write there.

use std::sync::Arc;

use bytes::Bytes;
use keyfold_log::{Batch, Position, Write};
use keyfold_table::{Condition, Reads};

use super::rows::{OwnWrites, ScanProgress};
use crate::codec::Encode;

/// The most bytes of conditions that go with a request for a snapshot, over all tables.
pub(super) const MOST_RECHECKED: usize = 128 << 10;

#[derive(Default)]
pub(super) struct Workspace {
    pub(super) is_in_snapshot: bool,
    /// The version of each row that was asked for, or `None` if it was absent.
    pub(super) versions: foldhash::HashMap<Vec<u8>, Option<u64>>,
    pub(super) scans: Vec<ScanProgress>,
    /// Shared with the scans that are open, which do not see later writes.
    pub(super) writes: Arc<OwnWrites>,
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
        // An open scan goes on in the old snapshot.
        if self.scans.iter().any(ScanProgress::is_open) {
            return None;
        }
        let (reads, mut bytes) = (self.reads(position), Vec::new());
        reads.put(&mut bytes);
        *room = room.checked_sub(bytes.len())?;
        Some(reads)
    }

    /// The keys that it writes and has not read.
    pub(super) fn unread_keys(&self) -> Vec<Bytes> {
        self.writes.keys().filter(|key| !self.versions.contains_key(&key[..])).cloned().collect()
    }

    pub(super) fn batch(&self) -> Batch {
        let mut batch = Batch::new();
        for (key, value) in &*self.writes {
            batch.push(Write { key, value: value.as_deref(), ..Write::default() });
        }
        batch
    }
}
