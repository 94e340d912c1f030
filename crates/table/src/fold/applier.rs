//! Applies one record at a time to a table's layers.

use std::sync::Arc;

use keyfold_log::{MAX_KEY_LEN, Record, partition_of};

use super::deadlines::Deadlines;
use super::net_changes::ChangeRecorder;
use super::staged::{RowWrite, StagedWrites};
use crate::checkpoint::Checkpoint;
use crate::entry::{self, Candidate, EXPIRED};
use crate::eviction::EVICTED;
use crate::lsm::Lsm;
use crate::table_log::TableLog;
use crate::{Result, Snapshot};

/// Who hears of the records that are applied.
#[derive(Clone, Copy)]
pub(super) enum Listeners<'a> {
    None,
    /// It has the table at the start of the batch, if changes should be packed as they come.
    Some(Option<&'a Snapshot>),
}

/// The part of a fold that records change.
pub(super) struct Applier {
    pub(super) source: Arc<TableLog>,
    pub(super) lsm: Lsm,
    pub(super) recorder: ChangeRecorder,
    staged: StagedWrites,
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
            recorder: ChangeRecorder::default(),
            staged: StagedWrites::default(),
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
        self.staged.clear();
        self.lsm.clear();
        self.source.start_next_build();
        self.keyless_records = 0;
        self.placement = Some(self.source.log.settings().partitions.unwrap_or(1));
    }

    /// Frees the room that is kept from one batch for the next.
    pub(super) fn free_buffers(&mut self) {
        (self.recorder, self.staged, self.scratch) = Default::default();
    }

    /// Call [`flush`](Self::flush) after the last record of a poll.
    #[inline]
    pub(super) fn apply(&mut self, record: &Record<'_>, listeners: Listeners<'_>) -> Result<()> {
        let Some((key, value)) = self.source.effect(record)? else {
            self.keyless_records += u64::from(record.key.is_none());
            return Ok(());
        };
        if key.len() > MAX_KEY_LEN {
            let cause = format!("its key is {} bytes long, and the limit is {MAX_KEY_LEN}", key.len());
            return Err(self.source.unreadable(record, cause));
        }
        let is_tombstone_with = |header| value.is_none() && record.headers.get(header).is_some();
        let Record { partition, offset, timestamp, .. } = *record;
        let is_kept = value.is_some() || (self.source.keeps_tombstones && !is_tombstone_with(EVICTED));
        let is_expiry = matches!(listeners, Listeners::Some(_)) && is_tombstone_with(EXPIRED);
        let write = RowWrite {
            key: &*key,
            value: value.as_deref(),
            partition,
            offset,
            timestamp,
            is_kept,
            is_expiry,
        };
        match listeners {
            Listeners::None => self.recorder.give_up(),
            Listeners::Some(before) => {
                if self.staged.try_push(&write) {
                    return Ok(());
                }
                self.flush(listeners)?;
                if self.staged.try_push(&write) {
                    return Ok(());
                }
                self.recorder.record(std::iter::once(write), before);
            }
        }
        self.write(write)
    }

    /// Applies the records that have been held back.
    pub(super) fn flush(&mut self, listeners: Listeners<'_>) -> Result<()> {
        let (Listeners::Some(before), false) = (listeners, self.staged.is_empty()) else { return Ok(()) };
        let mut staged = std::mem::take(&mut self.staged);
        self.recorder.record(staged.iter(), before);
        staged.iter().try_for_each(|write| self.write(write))?;
        staged.clear();
        self.staged = staged;
        Ok(())
    }

    #[inline(always)]
    fn write(&mut self, write: RowWrite<&[u8]>) -> Result<()> {
        let RowWrite { key, value, partition, offset, timestamp, is_kept, .. } = write;
        self.timestamp = timestamp;
        if value.is_some() {
            self.deadlines.add(timestamp, key);
        }
        let candidate = is_kept.then_some(Candidate { partition, offset, timestamp, value });
        let home = |count| if count == 1 { 0 } else { partition_of(key, count) };
        self.placement = self.placement.filter(|&count| home(count) == partition);
        let stored = if self.placement.is_none() { self.lsm.get(key)? } else { None };
        self.scratch.clear();
        let mut tail = &[][..];
        match (
            stored
                .as_deref()
                .filter(|stored| entry::candidates(stored).any(|other| other.partition != partition)),
            candidate,
        ) {
            (Some(contested), _) => {
                self.recorder.stop_packing();
                entry::put_merged(&mut self.scratch, contested, partition, candidate);
            }
            (None, Some(candidate)) => {
                candidate.put_head(&mut self.scratch, false);
                tail = candidate.value.unwrap_or_default();
            }
            (None, None) => return self.lsm.remove(key),
        }
        self.lsm.put(key, &self.scratch, tail)
    }
}
