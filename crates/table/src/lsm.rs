//! The layers of a table, and when recent ones move to disk.
//!
//! ```text
//! load     takes the writes of a batch that has outgrown memory, until the batch ends
//! map      takes the writes
//! frozen   the map before, on its way into a checkpoint
//! spills   private runs, for when memory is full and no checkpoint can be made yet
//! base     the checkpoint
//! ```

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};

use keyfold_index::{Direction, KeyRange, Layers, Map, Run};
use keyfold_log::Position;

use crate::checkpoint::{self, Checkpoint, Job, Merge};
use crate::event_count::EventCount;
use crate::load::Load;
use crate::table_log::TableLog;
use crate::{Error, Result, catch_panic};

/// The least of the log that is worth a checkpoint: less is read again in about a millisecond.
const WORTH_SAVING: usize = 64 << 10;

/// The wait after finding that another process is writing a checkpoint. Meanwhile a full map spills.
const DELAY_WHEN_BUSY: Duration = Duration::from_millis(250);

/// The wait after the disk has refused a checkpoint or a spill. Each attempt takes room that the log may need.
const DELAY_WHEN_REFUSED: Duration = Duration::from_secs(10);

/// Tells how a checkpoint went, to one who waits for it without the fold's lock.
pub(crate) type Report = Receiver<Result<()>>;

pub(crate) struct Lsm {
    source: Arc<TableLog>,
    bell: Arc<EventCount>,
    memory: usize,
    load: Option<Load>,
    /// Whether the fold has looked a key up since the last spill, which a load cannot do.
    was_read: bool,
    memtable: Map,
    frozen: Option<Map>,
    spills: Vec<Run>,
    base: Option<Checkpoint>,
    /// All but `map`.
    lower: Layers,
    /// The bytes of log folded since the last checkpoint began.
    unsaved: usize,
    saving: Option<Saving>,
    save_after: Option<Instant>,
    spill_after: Option<Instant>,
    /// The runs of the last checkpoint that was damaged. It may still be there, as in a read-only folder.
    suspects: Vec<u64>,
}

/// A checkpoint that is under way. It stands for all that was frozen or spilled when it began.
struct Saving {
    outcome: Receiver<Result<Option<Checkpoint>>>,
    /// Another process's checkpoint, which is of use once the fold gets that far.
    ahead: Option<Checkpoint>,
    spills: usize,
    bytes: usize,
}

impl Lsm {
    pub(crate) fn new(
        source: Arc<TableLog>,
        bell: Arc<EventCount>,
        memory: usize,
        base: Option<Checkpoint>,
    ) -> Self {
        let memtable = if base.is_some() { Map::with_filter() } else { Map::new() };
        let (frozen, spills, lower) = Default::default();
        let mut lsm = Self {
            source,
            bell,
            memory,
            load: None,
            was_read: false,
            memtable,
            frozen,
            spills,
            base,
            lower,
            unsaved: 0,
            saving: None,
            save_after: None,
            spill_after: None,
            suspects: Vec::new(),
        };
        lsm.relayer();
        lsm
    }

    /// Forgets all, and the checkpoint too.
    pub(crate) fn clear(&mut self) {
        // A job that is left running would publish what is being forgotten.
        self.saving.take().map(|saving| saving.outcome.recv());
        if let Some(folder) = &self.source.checkpoints {
            folder.discard();
        }
        let suspects = match self.base.as_ref().filter(|_| self.source.is_damaged()) {
            Some(base) => base.runs.iter().map(|named| named.id).collect(),
            None => std::mem::take(&mut self.suspects),
        };
        *self = Self {
            suspects,
            ..Self::new(Arc::clone(&self.source), Arc::clone(&self.bell), self.memory, None)
        };
    }

    fn runs(&self) -> Vec<Run> {
        let base = self.base.iter().flat_map(|base| &base.runs).map(|named| &named.run);
        self.spills.iter().chain(base).cloned().collect()
    }

    fn maps(&self) -> Vec<Map> {
        let map = (!self.memtable.is_empty()).then(|| self.memtable.snapshot());
        map.into_iter().chain(self.frozen.iter().cloned()).collect()
    }

    fn relayer(&mut self) {
        self.lower = Layers::new(self.frozen.clone(), self.runs());
    }

    /// All of it, as it is now.
    pub(crate) fn layers(&self) -> Layers {
        self.lower.with_maps(self.maps())
    }

    #[inline]
    pub(crate) fn get(&mut self, key: &[u8]) -> Result<Option<&[u8]>> {
        self.was_read = true;
        self.end_load();
        match self.memtable.entry(key) {
            Some(stored) => Ok(stored),
            None => self.lower.get(key).map_err(|cause| self.source.damage(cause)),
        }
    }

    #[inline]
    pub(crate) fn put(&mut self, key: &[u8], head: &[u8], value: &[u8]) -> Result<()> {
        self.unsaved += key.len() + head.len() + value.len();
        match &mut self.load {
            Some(load) => Ok(load.filling.push(key, &[head, value])?),
            None => Ok(self.memtable.put_parts(key, &[head, value])?),
        }
    }

    pub(crate) fn remove(&mut self, key: &[u8]) -> Result<()> {
        self.unsaved += key.len() + 1;
        if let Some(load) = &mut self.load {
            load.filling.push(key, &[])?;
        } else if self.source.checkpoints.is_some() {
            self.memtable.mark_removed(key)?;
        } else {
            self.memtable.remove(key);
        }
        Ok(())
    }

    /// Keeps memory in bounds. `position` is `None` inside a batch, where no checkpoint may fall.
    /// Returns whether the layers changed.
    pub(crate) fn maintain(&mut self, position: Option<&Position>, keyless_records: u64) -> bool {
        if self.source.checkpoints.is_none() {
            return false;
        }
        if let Some(load) = self.load.as_mut().filter(|_| position.is_none()) {
            let held = self.saving.as_ref().map_or(0, |saving| saving.spills);
            if load.filling.bytes() <= self.memory / 2 || load.turn(&self.source, &mut self.spills, held) {
                return false;
            }
        }
        self.end_load();
        let installed = position.is_some_and(|position| self.install(position, false));
        let is_full = self.memtable.heap_bytes() > self.memory / 2;
        match position {
            Some(position) if self.may_save() => {
                if is_full || !self.spills.is_empty() || self.unsaved > self.memory {
                    self.begin(position, keyless_records, Merge::BySize);
                }
                installed
            }
            _ if is_full && has_come(self.spill_after) => {
                let spilled = self.spill();
                let was_read = std::mem::take(&mut self.was_read);
                self.load = (spilled && position.is_none() && !was_read).then(Load::default);
                spilled || installed
            }
            _ => installed,
        }
    }

    fn may_save(&self) -> bool {
        self.saving.is_none() && has_come(self.save_after)
    }

    /// Whether it holds writes that no checkpoint has, finished or under way.
    pub(crate) fn has_unsaved(&self) -> bool {
        self.unsaved > 0
    }

    #[inline]
    fn end_load(&mut self) {
        if let Some(load) = self.load.take() {
            load.end(&mut self.spills, &mut self.memtable);
            self.relayer();
        }
    }

    /// Starts a checkpoint if the next process to open the table would gain by it.
    pub(crate) fn save_if_worthwhile(&mut self, position: &Position, keyless_records: u64, merge: Merge) {
        // Reading a remote log again is slow however little there is, and its positions age.
        let moved = self.base.as_ref().is_none_or(|base| base.position != *position);
        let is_worthwhile = self.unsaved >= WORTH_SAVING || (self.source.abilities.partitions && moved);
        if is_worthwhile && self.may_save() {
            self.begin(position, keyless_records, merge);
        }
    }

    /// Starts a checkpoint of one run, where the table has checkpoints at all.
    pub(crate) fn compact(&mut self, position: &Position, keyless_records: u64) -> Option<Report> {
        self.install(position, true);
        self.begin(position, keyless_records, Merge::All)
    }

    /// Finishes with a checkpoint that is as recent as is worthwhile. Failing costs the next open some time.
    pub(crate) fn close(&mut self, position: Option<&Position>, keyless_records: u64) {
        if let Some(position) = position {
            self.install(position, true);
            self.save_after = None;
            self.save_if_worthwhile(position, keyless_records, Merge::BySize);
        }
        self.saving.take().map(|saving| saving.outcome.recv());
    }

    fn begin(&mut self, position: &Position, keyless_records: u64, merge: Merge) -> Option<Report> {
        self.source.checkpoints.as_ref()?;
        self.thaw();
        self.frozen =
            Some(std::mem::replace(&mut self.memtable, Map::with_filter())).filter(|map| !map.is_empty());
        self.relayer();
        let job = Job {
            source: Arc::clone(&self.source),
            base: self.base.clone(),
            suspects: self.suspects.clone(),
            map: self.frozen.clone(),
            spills: self.spills.clone(),
            position: position.clone(),
            keyless_records,
            merge,
        };
        let ((sender, outcome), (reporter, report)) = (mpsc::channel(), mpsc::channel());
        let bell = Arc::clone(&self.bell);
        // If the thread cannot start, the sender is dropped, which reads as a checkpoint not written.
        let _ = std::thread::Builder::new().name("keyfold-checkpoint".into()).spawn(move || {
            let outcome = catch_panic("the checkpoint", || job.run());
            let summary = outcome.as_ref().map(drop).map_err(Error::clone);
            let _ = (sender.send(outcome), reporter.send(summary));
            bell.ring();
        });
        let bytes = std::mem::take(&mut self.unsaved) + self.saving.take().map_or(0, |saving| saving.bytes);
        self.saving = Some(Saving { outcome, ahead: None, spills: self.spills.len(), bytes });
        Some(report)
    }

    /// Puts a finished checkpoint in place of the layers that it stands for.
    fn install(&mut self, position: &Position, wait: bool) -> bool {
        let Some(mut saving) = self.saving.take() else { return false };
        let outcome = match saving.ahead.take() {
            Some(ahead) => Ok(Ok(Some(ahead))),
            None if wait => saving.outcome.recv().map_err(TryRecvError::from),
            None => saving.outcome.try_recv(),
        };
        match outcome {
            Ok(Ok(Some(checkpoint))) if position.covers(&checkpoint.position) => {
                self.frozen = None;
                self.spills.truncate(self.spills.len() - saving.spills);
                self.base = Some(checkpoint);
                self.relayer();
                return true;
            }
            Ok(Ok(Some(ahead))) => self.saving = Some(Saving { ahead: Some(ahead), ..saving }),
            Err(TryRecvError::Empty) => self.saving = Some(saving),
            unwritten => {
                self.unsaved += saving.bytes;
                self.thaw();
                let delay =
                    if matches!(unwritten, Ok(Ok(None))) { DELAY_WHEN_BUSY } else { DELAY_WHEN_REFUSED };
                self.save_after = Some(Instant::now() + delay);
            }
        }
        false
    }

    /// Makes one map of the two again, so that layers do not pile up while checkpoints fail.
    fn thaw(&mut self) {
        let Some(frozen) = self.frozen.take() else { return };
        let newer = std::mem::replace(&mut self.memtable, frozen);
        self.relayer();
        let mut cursor = newer.cursor(&KeyRange::all(), Direction::Forward);
        while let Some((key, stored)) = cursor.next_entry() {
            let written = match stored {
                Some(stored) => self.memtable.put(key, stored),
                None => self.memtable.mark_removed(key),
            };
            written.expect("it came from a map");
        }
    }

    /// On a full or read-only disk the changes stay in memory.
    fn spill(&mut self) -> bool {
        let free = self.spills.len() - self.saving.as_ref().map_or(0, |saving| saving.spills);
        let Ok((run, merged)) = checkpoint::spill(&self.source, self.maps(), &self.spills[..free]) else {
            self.spill_after = Some(Instant::now() + DELAY_WHEN_REFUSED);
            return false;
        };
        self.spills.splice(..merged, [run]);
        (self.memtable, self.frozen) = (Map::with_filter(), None);
        self.relayer();
        true
    }
}

fn has_come(time: Option<Instant>) -> bool {
    time.is_none_or(|time| Instant::now() >= time)
}
