//! Deletes expired rows from the log. Readers pass over them anyway, so this only frees their space.
//!
//! The log is nearly in order of time, so a second follower that trails the table by the `ttl` meets each write
//! just as it falls due. The cost is one look-up for each write, whatever the table's size.

use std::collections::VecDeque;
use std::path::PathBuf;

use keyfold_log::{Batch, Follower, Headers, Position, Step, Write};
use keyfold_runtime::check_cancelled;
use keyfold_wire::{Reader, frame};

use crate::entry::EXPIRED;
use crate::table_log::{self, NO_HORIZON, TableLog};
use crate::{Error, Expiry, Result, Row, Snapshot};

/// A write stamped this far in the future comes from a wrong clock, and must not hold up those after it.
const FAR_AHEAD_MS: i64 = 60_000;

const BOOKMARK_VERSION: u8 = 1;

/// A write that may have outlived the `ttl`.
pub(crate) struct DueWrite {
    key: Vec<u8>,
    version: u64,
    timestamp: i64,
}

pub(crate) struct Sweeper {
    /// It is dropped between sweeps, with `pending`, where both are cheap to get again.
    follower: Option<Box<dyn Follower>>,
    /// Writes that the follower has given, and that were not due yet.
    pending: VecDeque<DueWrite>,
    /// Where a new follower starts, to read `pending` again.
    restart: Option<Position>,
    /// Whether a batch of several polls has been read since `restart`. A compacted log is one such batch.
    is_restart_far: bool,
    /// The timestamp of the first write that was pending when the last sweep ended.
    next_due: Option<i64>,
    /// Every write before this has been dealt with.
    swept: Option<Position>,
    /// The earliest timestamp among the writes that were passed over for being stamped in the future. `swept`
    /// stays before them, to be read from again once that is due.
    postponed: Option<i64>,
}

impl Sweeper {
    pub(crate) fn new(source: &TableLog) -> Result<Self> {
        if !source.horizon.is_in_use() {
            let name = source.log.name();
            return Err(Error::invalid(format!("rows of {name:?} never expire: the table is without a ttl")));
        }
        let swept = read_bookmark(source);
        Ok(Self {
            follower: None,
            pending: VecDeque::new(),
            restart: swept.clone(),
            is_restart_far: false,
            next_due: None,
            swept,
            postponed: None,
        })
    }

    /// Gives `delete` the writes that are due under `expiry`.
    pub(crate) fn sweep(
        &mut self,
        source: &TableLog,
        expiry: Expiry,
        mut delete: impl FnMut(&[DueWrite]) -> Result<()>,
    ) -> Result<()> {
        let now = source.clock.now_ms();
        let horizon = expiry.horizon(now).unwrap_or(NO_HORIZON);
        let before = self.swept.clone();
        if self.postponed.take_if(|earliest| *earliest <= horizon).is_some() {
            (self.follower, self.restart) = (None, before.clone());
            self.pending.clear();
        } else if self.next_due.is_some_and(|next| next > horizon) {
            return Ok(());
        }
        let mut follower = self.follower.take().map_or_else(|| source.follow(self.restart.as_ref()), Ok)?;
        loop {
            let due = self.pending.iter().take_while(|write| write.timestamp <= horizon).count();
            if due > 0 {
                delete(&self.pending.make_contiguous()[..due])?;
            }
            self.pending.drain(..due);
            if !self.pending.is_empty() || !self.read_on(&mut *follower, horizon, now)? {
                break;
            }
        }
        self.next_due = self.pending.front().map(|write| write.timestamp);
        if source.abilities.shared_logs || (self.is_restart_far && !self.pending.is_empty()) {
            self.follower = Some(follower);
        } else {
            if self.pending.is_empty() {
                self.restart = Some(follower.position().clone());
            }
            self.pending = VecDeque::new();
        }
        if self.swept != before {
            self.write_bookmark(source);
        }
        Ok(())
    }

    /// Reads writes until there are enough to share a sync, or one that is not due. False at the log's end.
    fn read_on(&mut self, follower: &mut dyn Follower, horizon: i64, now: i64) -> Result<bool> {
        self.is_restart_far &= self.restart.as_ref() == Some(follower.position());
        self.restart = Some(follower.position().clone());
        if self.postponed.is_none() {
            self.swept.clone_from(&self.restart);
        }
        let future = now.saturating_add(FAR_AHEAD_MS);
        while self.pending.len() < 10_000 && self.pending.back().is_none_or(|last| last.timestamp <= horizon)
        {
            check_cancelled()?;
            let step = table_log::poll(follower, |record| {
                if let (Some(key), Some(_)) = (record.key, record.value) {
                    let (version, timestamp) = (record.offset, record.timestamp);
                    if timestamp > future {
                        self.postponed = Some(timestamp.min(self.postponed.unwrap_or(i64::MAX)));
                    } else {
                        self.pending.push_back(DueWrite { key: key.to_vec(), version, timestamp });
                    }
                }
                Ok(())
            })?;
            match step {
                Step::Idle => break,
                Step::More => self.is_restart_far = true,
                Step::Reset(_) => {
                    self.pending.clear();
                    self.restart = Some(follower.position().clone());
                    (self.swept, self.postponed) = (self.restart.clone(), None);
                }
                _ => {}
            }
        }
        Ok(!self.pending.is_empty())
    }

    /// Without its bookmark the next sweeper only has more to read, so a failure is not reported.
    fn write_bookmark(&self, source: &TableLog) {
        if let (Some(path), Some(swept)) = (bookmark_path(source), &self.swept) {
            let mut bytes = vec![BOOKMARK_VERSION];
            frame::put(&mut bytes, |out| swept.encode(out));
            let _ = source.log.files().replace(&path, &bytes);
        }
    }
}

fn bookmark_path(source: &TableLog) -> Option<PathBuf> {
    Some(source.log.cache_dir()?.join("swept"))
}

fn read_bookmark(source: &TableLog) -> Option<Position> {
    let bytes = std::fs::read(bookmark_path(source)?).ok()?;
    let payload = frame::read(&mut Reader::new(bytes.strip_prefix(&[BOOKMARK_VERSION])?)).ok()?;
    Position::decode(&mut Reader::new(payload)).ok()
}

/// Deletes for those of `due` that are still the last write of their key.
pub(crate) fn tombstones(snapshot: &Snapshot, due: &[DueWrite]) -> Result<Batch> {
    let mut header = Vec::new();
    Headers::pack(&mut header, EXPIRED, b"");
    let (snapshot, mut batch) = (snapshot.with_horizon(NO_HORIZON), Batch::new());
    for write in due {
        // A directory that is restored from a backup gives the same versions to later writes.
        let is_same = |row: Row<_>| row.version == write.version && row.timestamp == write.timestamp;
        if snapshot.get(&write.key)?.is_some_and(is_same) {
            batch.push(Write { key: &write.key, headers: Headers(&header), ..Write::default() });
        }
    }
    Ok(batch)
}
