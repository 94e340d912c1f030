//! Applies one record at a time to a table's layers.

use std::borrow::Cow;
use std::sync::Arc;

use keyfold_log::{MAX_KEY_LEN, Record, partition_of};

use super::deadlines::Deadlines;
use crate::checkpoint::Checkpoint;
use crate::entry::{self, Candidate, EXPIRED};
use crate::eviction::EVICTED;
use crate::lsm::Lsm;
use crate::table_log::TableLog;
use crate::touched_keys::{MAX_BATCH_BYTES, TouchedKeys};
use crate::watch::{Cause, Change, Changes, ChangesBuilder};
use crate::{Result, Row, Snapshot};

/// The part of a fold that records change.
pub(super) struct Applier {
    pub(super) source: Arc<TableLog>,
    pub(super) lsm: Lsm,
    pub(super) touched: TouchedKeys,
    pub(super) deadlines: Deadlines,
    pub(super) keyless_records: u64,
    /// A count of partitions, if every record so far is in the one that Kafka's default partitioner chooses among so
    /// many. Otherwise a key may be in two partitions, and each write must look for the other.
    placement: Option<u32>,
    /// The timestamp of the last record.
    pub(super) timestamp: i64,
    scratch: Vec<u8>,
}

impl Applier {
    pub(super) fn new(source: Arc<TableLog>, memory: usize, base: Option<Checkpoint>) -> Self {
        Self {
            touched: TouchedKeys::default(),
            deadlines: Deadlines::new(&source.budget),
            keyless_records: base.as_ref().map_or(0, |base| base.keyless_records),
            placement: match &base {
                Some(base) => (base.position.offsets.len() <= 1).then_some(1),
                None => Some(source.log.settings().partitions.unwrap_or(1)),
            },
            timestamp: i64::MIN,
            scratch: Vec::new(),
            lsm: Lsm::new(Arc::clone(&source), memory, base),
            source,
        }
    }

    /// Forgets every record.
    pub(super) fn clear(&mut self) {
        self.lsm.clear();
        self.source.start_next_build();
        self.keyless_records = 0;
        self.placement = Some(self.source.log.settings().partitions.unwrap_or(1));
    }

    /// Frees the room that is kept from one batch for the next.
    pub(super) fn free_buffers(&mut self) {
        (self.touched, self.scratch) = Default::default();
    }

    #[inline]
    pub(super) fn apply(&mut self, record: &Record<'_>, has_subscribers: bool) -> Result<()> {
        let Some((key, value)) = self.source.effect(record)? else {
            self.keyless_records += u64::from(record.key.is_none());
            return Ok(());
        };
        if key.len() > MAX_KEY_LEN {
            let cause = format!("its key is {} bytes long, and the limit is {MAX_KEY_LEN}", key.len());
            return Err(self.source.unreadable(record, cause));
        }
        let is_tombstone_with = |header| value.is_none() && record.headers.get(header).is_some();
        if has_subscribers {
            self.touched.add(&key, is_tombstone_with(EXPIRED));
        } else {
            self.touched.give_up();
        }
        let Record { partition, offset, timestamp, .. } = *record;
        self.timestamp = timestamp;
        if value.is_some() {
            self.deadlines.add(timestamp, &key);
        }
        let is_kept = value.is_some() || (self.source.keeps_tombstones && !is_tombstone_with(EVICTED));
        let candidate =
            is_kept.then_some(Candidate { partition, offset, timestamp, value: value.as_deref() });
        let home = |count| if count == 1 { 0 } else { partition_of(&key, count) };
        self.placement = self.placement.filter(|&count| home(count) == partition);
        let stored = if self.placement.is_none() { self.lsm.get(&key)? } else { None };
        self.scratch.clear();
        let mut tail = &[][..];
        match (
            stored
                .as_deref()
                .filter(|stored| entry::candidates(stored).any(|other| other.partition != partition)),
            candidate,
        ) {
            (Some(contested), _) => entry::put_merged(&mut self.scratch, contested, partition, candidate),
            (None, Some(candidate)) => {
                candidate.put_head(&mut self.scratch, false);
                tail = candidate.value.unwrap_or_default();
            }
            (None, None) => return self.lsm.remove(&key),
        }
        self.lsm.put(&key, &self.scratch, tail)
    }
}

/// What the keys in `touched` became. `None` if they are not all known, or the changes are too large to hold.
/// `value` makes what a change holds of a row.
pub(super) fn net_changes(
    touched: &TouchedKeys,
    before: &Snapshot,
    after: &Snapshot,
    value: impl Fn(Row<Cow<'_, [u8]>>) -> Cow<'_, [u8]>,
) -> Result<Option<Changes>> {
    let Some(keys) = touched.complete() else { return Ok(None) };
    let mut changes = ChangesBuilder::default();
    for (key, expired) in keys {
        let [old, new] = [before.get(key)?, after.get(key)?].map(|row| row.map(&value));
        if let Some(change) = Change::between(key, old.as_deref(), new.as_deref()) {
            changes.push(Change { cause: expired.then_some(Cause::Expired), ..change });
        }
        if changes.byte_len() > MAX_BATCH_BYTES {
            return Ok(None);
        }
    }
    Ok(Some(changes.finish()))
}
