//! The records of a log in memory, and their compaction.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use keyfold_wire::{Reader, varint};

use super::live_bytes::LiveBytes;
use crate::{
    Batch, Position, Record, Reset, Result, Settings, Span, Write, next_timestamp, partition_of, random_id,
};

/// Unasked compaction leaves this many recent bytes alone, so that live followers see each batch by itself.
const RECENT_BYTES: usize = 4 << 20;

/// One batch, or the compacted part.
pub(super) struct Chunk {
    pub(super) records: Vec<u8>,
    /// Its `proof` counts the batches so far.
    pub(super) end: Position,
    timestamp: i64,
    /// See [`Follower::transaction`](crate::Follower::transaction).
    pub(super) transaction: Vec<Span>,
}

impl Chunk {
    fn size(&self) -> usize {
        size_of::<Self>() + self.records.len()
    }

    pub(super) fn spans_after(&self, start: &Position) -> impl Iterator<Item = Span> {
        let log_id = self.end.log_id;
        (0..)
            .zip(&self.end.offsets)
            .map(move |(partition, &end)| Span { log_id, partition, offsets: start.offset(partition)..end })
            .filter(|span| !span.offsets.is_empty())
    }
}

#[inline]
pub(super) fn decode_record<'a>(reader: &mut Reader<'a>) -> Option<Record<'a>> {
    let (partition, offset) = (reader.varint_as().ok()?, reader.varint().ok()?);
    let timestamp = i64::from_le_bytes(reader.array().ok()?);
    let Write { key, value, headers, .. } = Write::decode(reader).ok()?;
    Some(Record { partition, offset, timestamp, key: Some(key), value, headers })
}

fn encode_record(record: Record<'_>, out: &mut Vec<u8>) {
    let Record { partition, offset, timestamp, key, value, headers } = record;
    varint::put(out, partition.into());
    varint::put(out, offset);
    out.extend_from_slice(&timestamp.to_le_bytes());
    Write { key: key.unwrap_or_default(), value, headers, partition: None }.encode(out);
}

pub(super) struct History {
    chunks: Vec<Arc<Chunk>>,
    pub(super) end: Position,
    /// Just past the last purged tombstone of each partition.
    purged: Position,
    pub(super) size: usize,
    compact_at_size: usize,
    live: LiveBytes,
}

impl History {
    pub(super) fn new(partitions: u32) -> Self {
        let mut end = Position {
            log_id: u128::from(random_id()) << 64 | u128::from(random_id()),
            ..Position::default()
        };
        end.set_offset(partitions - 1, 0);
        let (chunks, size, live) = Default::default();
        Self { chunks, purged: end.clone(), end, size, compact_at_size: 2 * RECENT_BYTES, live }
    }

    pub(super) fn start(&self) -> Position {
        let offsets = self.end.offsets.iter().map(|_| 0).collect();
        Position { log_id: self.end.log_id, offsets, proof: 0 }
    }

    /// What `batch` would add, unless it is empty.
    pub(super) fn next_chunk(&self, batch: &Batch, now: i64) -> Result<Option<Chunk>> {
        if batch.is_empty() {
            return Ok(None);
        }
        let timestamp = self.chunks.last().map_or(now, |last| next_timestamp(last.timestamp, now));
        let mut end = self.end.clone();
        let count = end.offsets.len() as u32;
        batch.check_partitions(count)?;
        let mut records = Vec::with_capacity(batch.as_bytes().len() + 12 * batch.len());
        for Write { key, value, headers, partition } in batch.iter() {
            let partition =
                partition.unwrap_or_else(|| if count == 1 { 0 } else { partition_of(key, count) });
            let next = &mut end.offsets[partition as usize];
            let record = Record { partition, offset: *next, timestamp, key: Some(key), value, headers };
            encode_record(record, &mut records);
            *next += 1;
        }
        end.proof += 1;
        Ok(Some(Chunk { records, end, timestamp, transaction: Vec::new() }))
    }

    pub(super) fn push(&mut self, chunk: Chunk) {
        let (mut reader, mut rest) = (Reader::new(&chunk.records), chunk.records.len());
        while let Some(Record { partition, key, value, .. }) = decode_record(&mut reader) {
            let bytes = std::mem::replace(&mut rest, reader.rest().len()) - rest;
            self.live.record(partition, key.unwrap_or_default(), value.map_or(0, |_| bytes));
        }
        self.end = chunk.end.clone();
        self.size += chunk.size();
        self.chunks.push(Arc::new(chunk));
    }

    /// The chunk that holds what follows `position`.
    pub(super) fn chunk_after(&self, position: &Position) -> Result<Option<Arc<Chunk>>, Reset> {
        if !self.end.covers(position) || position.proof > self.end.proof {
            return Err(Reset::OtherHistory);
        }
        if position.proof > 0 && !position.covers(&self.purged) {
            return Err(Reset::MissedRecords);
        }
        // Each chunk but the first is one batch.
        let behind = (self.end.proof - position.proof) as usize;
        Ok(self.chunks.get(self.chunks.len().saturating_sub(behind)).cloned())
    }

    /// Compacts if the log has doubled since the last time, and about half of it has been overwritten or deleted.
    pub(super) fn compact_if_due(&mut self, settings: &Settings, now: i64) {
        if self.size >= self.compact_at_size.max(2 * self.live.estimate()) {
            self.compact(settings, now, RECENT_BYTES);
        }
    }

    pub(super) fn compact(&mut self, settings: &Settings, now: i64, spared_bytes: usize) {
        let (mut history, mut aged) = (settings.history_retention(now), 0);
        for (index, chunk) in self.chunks.iter().enumerate() {
            if history.has_passed(chunk.timestamp, Duration::ZERO) {
                aged = index + 1;
            }
        }
        let (mut count, mut spared) = (self.chunks.len(), 0);
        while count > 0 && (spared < spared_bytes || count > aged) {
            count -= 1;
            spared += self.chunks[count].size();
        }
        let old: Vec<_> = self.chunks.drain(..count).collect();
        let Some(last) = old.last() else { return };
        let all = || {
            old.iter().flat_map(|chunk| {
                let mut reader = Reader::new(&chunk.records);
                std::iter::from_fn(move || decode_record(&mut reader))
            })
        };
        let (mut latest, mut survives) = (HashMap::default(), Vec::new());
        let (mut tombstones, mut purge_end) = (settings.tombstone_retention(now), 0);
        for (index, record) in all().enumerate() {
            if tombstones.has_passed(record.timestamp, Duration::ZERO) {
                purge_end = index + 1;
            }
            survives.push(true);
            if let Some(earlier) = latest.insert((record.partition, record.key), index) {
                survives[earlier] = false;
            }
        }
        let (mut records, mut tombstones) = (Vec::new(), settings.tombstone_retention(now));
        for (index, mut record) in all().enumerate() {
            // Between partitions, timestamps decide which record wins.
            if self.end.offsets.len() == 1 {
                record.timestamp = tombstones.lasting_timestamp(&record);
            }
            if !survives[index] {
                continue;
            }
            if record.value.is_none() && index < purge_end {
                let purged = self.purged.offset(record.partition).max(record.offset + 1);
                self.purged.set_offset(record.partition, purged);
            } else {
                encode_record(record, &mut records);
            }
        }
        records.shrink_to_fit();
        let compacted =
            Chunk { records, end: last.end.clone(), timestamp: last.timestamp, transaction: Vec::new() };
        self.size = spared + compacted.size();
        self.compact_at_size = 2 * self.size.max(RECENT_BYTES);
        self.chunks.insert(0, Arc::new(compacted));
    }
}
