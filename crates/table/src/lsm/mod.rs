//! A table's LSM tree: its layers, and when the recent ones move to disk.
//!
//! ```text
//! load      takes the writes of a batch that has outgrown memory, until the batch ends
//! memtable  takes the writes
//! frozen    the memtable before, on its way into a checkpoint
//! spills    private runs, for when memory is full and no checkpoint can be made yet
//! base      the checkpoint
//! ```

mod index_set;
mod indexes;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keyfold_index::{Map, Run};
use keyfold_log::Position;

use self::index_set::IndexSet;
use crate::checkpoint::{self, Checkpoint, CheckpointJob, LEAST_FOR_COLUMNS, Lock, Merge, PendingCheckpoint};
use crate::gaps::{GapFinder, Gaps};
use crate::layers::{StoredRun, TableLayers};
use crate::load::Load;
use crate::memory::Usage;
use crate::memtable::Memtable;
use crate::table_log::TableLog;
use crate::{Result, entry};

/// While the budget for writes is far exceeded, whoever fills a memtable to this size spills it before going on.
const STALLED_MEMTABLE: usize = 256 << 10;

/// Fewer unsaved bytes than this are not worth a checkpoint: the log gives them again in about a millisecond.
const WORTH_SAVING: usize = 64 << 10;

/// A query reads fields from whole rows some fifty times slower than from columns, so it gains by a checkpoint once one
/// byte in so many is stored by row.
const MOST_BY_ROW: u64 = 200;

/// The wait after finding that another process is writing a checkpoint. Meanwhile a full memtable spills.
const DELAY_WHEN_BUSY: Duration = Duration::from_millis(250);

/// The wait after the disk has refused a checkpoint or a spill. Each attempt takes room that the log may need.
const DELAY_WHEN_REFUSED: Duration = Duration::from_secs(10);

pub(crate) struct Lsm {
    source: Arc<TableLog>,
    memory: usize,
    load: Option<Load>,
    /// Whether the fold has looked a key up since the last spill, which a load cannot do.
    was_read: bool,
    memtable: Memtable,
    frozen: Option<Memtable>,
    spills: Vec<Run>,
    base: Option<Checkpoint>,
    /// All but `memtable`.
    lower: TableLayers,
    indexes: IndexSet,
    gaps: GapFinder,
    /// The bytes of log folded since the last checkpoint began.
    unsaved: usize,
    /// Whether the last checkpoint was made in haste, and may have rows that belong in columns.
    is_unsettled: bool,
    /// Whether this process has begun any checkpoint.
    has_saved: bool,
    /// See [`Usage::churn`].
    churn: u64,
    saving: Option<Saving>,
    save_after: Option<Instant>,
    spill_after: Option<Instant>,
    /// The runs of the last checkpoint that was damaged. It may still be there, as in a read-only folder.
    suspects: Vec<u64>,
}

/// A checkpoint that is under way, or that is another process's and ahead of the fold. It replaces all that was
/// frozen or spilled when it began.
struct Saving {
    pending: Arc<PendingCheckpoint>,
    /// The memory of the frozen memtable, which the job holds even if a spill has taken its place.
    frozen_bytes: usize,
    spills: usize,
    unsaved: usize,
    was_unsettled: bool,
}

impl Lsm {
    pub(crate) fn new(source: Arc<TableLog>, memory: usize, base: Option<Checkpoint>) -> Self {
        let (frozen, spills, lower) = Default::default();
        let mut lsm = Self {
            memtable: Memtable::new(&source.memory, base.is_some(), &[]),
            indexes: IndexSet::new(memory),
            gaps: GapFinder::new(base.as_ref().map(|base| base.gaps.clone()).unwrap_or_default()),
            source,
            memory,
            load: None,
            was_read: false,
            frozen,
            spills,
            base,
            lower,
            unsaved: 0,
            is_unsettled: false,
            has_saved: false,
            churn: 0,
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
        self.saving.take().inspect(|saving| saving.pending.abandon());
        if let Some(folder) = &self.source.checkpoints {
            folder.discard();
        }
        let suspects = match self.base.as_ref().filter(|_| self.source.is_damaged()) {
            Some(base) => base.runs.iter().map(|named| named.id).collect(),
            None => std::mem::take(&mut self.suspects),
        };
        self.churn += self.memtable.heap_bytes() as u64;
        (self.frozen, self.spills, self.base) = Default::default();
        self.relayer();
        let indexes = self.indexes.definitions().to_vec();
        *self =
            Self { suspects, churn: self.churn, ..Self::new(Arc::clone(&self.source), self.memory, None) };
        self.set_indexes(&indexes);
    }

    fn runs(&self) -> Vec<StoredRun> {
        let base = self.base.iter().flat_map(|base| &base.runs).map(|named| named.run.clone());
        self.spills.iter().cloned().map(StoredRun::from).chain(base).collect()
    }

    fn maps(&self) -> Vec<Map> {
        self.memtables().map(|memtable| memtable.rows().snapshot()).collect()
    }

    /// Those that have keys, newest first.
    fn memtables(&self) -> impl Iterator<Item = &Memtable> {
        Some(&self.memtable).filter(|memtable| !memtable.rows().is_empty()).into_iter().chain(&self.frozen)
    }

    fn frozen_rows(&self) -> Option<Map> {
        self.frozen.as_ref().map(|frozen| frozen.rows().snapshot())
    }

    fn new_memtable(&self) -> Memtable {
        Memtable::new(&self.source.memory, true, self.indexes.distinct())
    }

    fn relayer(&mut self) {
        let lower = TableLayers::new(self.frozen_rows(), self.runs());
        let before = std::mem::replace(&mut self.lower, lower);
        self.churn += before.maps().iter().map(|frozen| frozen.heap_bytes() as u64).sum::<u64>();
        for run in before.runs().filter(|run| !self.lower.runs().any(|kept| kept.file().ptr_eq(run.file()))) {
            self.churn += run.file().size();
            self.source.memory.retire(run.file());
        }
        self.relayer_indexes();
    }

    pub(crate) fn gaps(&self) -> &Gaps {
        self.gaps.gaps()
    }

    /// All of it, as it is now.
    pub(crate) fn layers(&self) -> TableLayers {
        self.lower.with_maps(self.maps())
    }

    #[inline]
    pub(crate) fn get(&mut self, key: &[u8]) -> Result<Option<Cow<'_, [u8]>>> {
        self.was_read = true;
        self.end_load();
        match self.memtable.rows().entry(key) {
            Some(stored) => Ok(stored.map(Cow::Borrowed)),
            None => self.lower.get(key).map_err(|cause| self.source.damage(cause)),
        }
    }

    #[inline]
    pub(crate) fn put(&mut self, key: &[u8], head: &[u8], value: &[u8]) -> Result<()> {
        self.unsaved += key.len() + head.len() + value.len();
        self.churn += self.indexes.pinned_per_write() + value.len() as u64;
        self.gaps.see(key, entry::is_row(head));
        match &mut self.load {
            Some(load) => Ok(load.filling.push(key, &[head, value])?),
            None => Ok(self.memtable.put(key, &[head, value])?),
        }
    }

    pub(crate) fn remove(&mut self, key: &[u8]) -> Result<()> {
        self.unsaved += key.len() + 1;
        self.churn += self.indexes.pinned_per_write();
        if self.source.checkpoints.is_some() {
            self.gaps.see(key, false);
        }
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
        if position.is_some() && self.gaps.has_samples() {
            self.end_load();
            let layers = self.layers();
            self.gaps.search(&layers).map_err(|cause| self.source.damage(cause)).ok();
        }
        let is_changed = self.source.checkpoints.is_some() && self.flush_if_full(position, keyless_records);
        self.record_usage();
        is_changed
    }

    fn flush_if_full(&mut self, position: Option<&Position>, keyless_records: u64) -> bool {
        let (is_requested, must_stall) =
            (self.source.memory.take_flush_request(), self.source.memory.must_stall());
        let most = if must_stall { STALLED_MEMTABLE.min(self.memory / 2) } else { self.memory / 2 };
        if let Some(load) = self.load.as_mut().filter(|_| position.is_none()) {
            let held = self.saving.as_ref().map_or(0, |saving| saving.spills);
            let is_full = load.filling.bytes() > if is_requested { 0 } else { most };
            if !is_full || load.turn(&self.source, &mut self.spills, held) {
                return false;
            }
        }
        self.end_load();
        let installed = position.is_some_and(|position| self.install(position));
        let is_full = self.memtable.heap_bytes() > most || (is_requested && !self.memtable.rows().is_empty());
        let may_spill = is_full && has_come(self.spill_after);
        match position {
            Some(position) if self.may_save() && !(must_stall && may_spill) => {
                let is_due = is_full
                    || !self.spills.is_empty()
                    || self.unsaved > self.memory
                    || self.rows_slow_queries()
                    || self.indexes_need_checkpoint();
                if is_due {
                    let merge =
                        if self.source.memory.take_scanned() { Merge::BySize } else { Merge::Quickly };
                    self.begin(position, keyless_records, merge, None);
                }
                installed
            }
            _ if may_spill => {
                let spilled = self.spill();
                let was_read = std::mem::take(&mut self.was_read);
                self.load = (spilled && position.is_none() && !was_read).then(Load::default);
                spilled || installed
            }
            _ => installed,
        }
    }

    /// True if the table is being queried, and enough of it is stored by row to take much of a query's time.
    fn rows_slow_queries(&self) -> bool {
        if !self.source.memory.was_scanned() {
            return false;
        }
        let in_columns: u64 = self.lower.columns().iter().map(|run| run.entry_bytes()).sum();
        let in_rows: u64 = self.lower.rows().runs().iter().map(Run::size).sum();
        let most = (in_columns / MOST_BY_ROW).max(2 * LEAST_FOR_COLUMNS as u64);
        // Another process may have left runs of rows. If one checkpoint does not convert them, they do not suit columns.
        (in_rows > most && (self.is_unsettled || !self.has_saved) && self.source.log.is_upgraded())
            || (in_columns > 0 && self.unsaved as u64 > most)
    }

    fn record_usage(&self) {
        self.source.memory.record(Usage {
            memtable: self.memtable.heap_bytes(),
            frozen: self.saving.as_ref().map_or(0, |saving| saving.frozen_bytes),
            load: self.load.as_ref().map_or(0, Load::bytes),
            can_flush: self.source.checkpoints.is_some() && has_come(self.spill_after),
            churn: self.churn,
        });
    }

    /// See [`Usage::churn`].
    pub(crate) fn churn(&self) -> u64 {
        self.churn
    }

    fn may_save(&self) -> bool {
        self.saving.is_none() && has_come(self.save_after)
    }

    /// Whether it holds writes that no checkpoint has, finished or under way, or that one stored in haste.
    pub(crate) fn has_unsaved(&self) -> bool {
        self.unsaved > 0 || self.is_unsettled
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
        let is_worthwhile =
            self.unsaved >= WORTH_SAVING || self.is_unsettled || (self.source.abilities.partitions && moved);
        if is_worthwhile && self.may_save() {
            self.begin(position, keyless_records, merge, None);
        }
    }

    /// Lets the next checkpoint start without the delay that follows a failure.
    pub(crate) fn end_delay(&mut self) {
        self.save_after = None;
    }

    /// The checkpoint that is being written.
    pub(crate) fn pending_checkpoint(&self) -> Option<Arc<PendingCheckpoint>> {
        let pending = &self.saving.as_ref()?.pending;
        pending.outcome().is_none().then(|| Arc::clone(pending))
    }

    /// Starts a checkpoint, where the table has checkpoints at all. None may be pending.
    pub(crate) fn begin(
        &mut self,
        position: &Position,
        keyless_records: u64,
        merge: Merge,
        lock: Option<Lock>,
    ) -> Option<Arc<PendingCheckpoint>> {
        self.source.checkpoints.as_ref()?;
        self.has_saved = true;
        let was_unsettled = std::mem::replace(&mut self.is_unsettled, merge == Merge::Quickly);
        self.thaw();
        let fresh = self.new_memtable();
        let frozen = std::mem::replace(&mut self.memtable, fresh);
        self.frozen = Some(frozen).filter(|frozen| !frozen.rows().is_empty());
        self.relayer();
        let indexes = self.wanted_in_checkpoint(merge);
        let pending = PendingCheckpoint::start(CheckpointJob {
            source: Arc::clone(&self.source),
            base: self.base.clone(),
            suspects: self.suspects.clone(),
            map: self.frozen_rows(),
            spills: self.spills.clone(),
            position: position.clone(),
            keyless_records,
            gaps: self.gaps().clone(),
            merge,
            least_for_columns: LEAST_FOR_COLUMNS.min(self.memory / 4) as u64,
            indexes,
            lock,
        });
        self.saving = Some(Saving {
            pending: Arc::clone(&pending),
            frozen_bytes: self.frozen.as_ref().map_or(0, Memtable::heap_bytes),
            spills: self.spills.len(),
            was_unsettled,
            unsaved: std::mem::take(&mut self.unsaved)
                + self.saving.take().map_or(0, |saving| saving.unsaved),
        });
        self.record_usage();
        Some(pending)
    }

    /// Puts a finished checkpoint in place of the layers that it replaces, once the fold has reached it.
    fn install(&mut self, position: &Position) -> bool {
        let Some(outcome) = self.saving.as_ref().and_then(|saving| saving.pending.outcome()) else {
            return false;
        };
        let is_ahead = matches!(&outcome, Ok(Some(checkpoint)) if !position.covers(&checkpoint.position));
        let Some(saving) = self.saving.take_if(|_| !is_ahead) else { return false };
        self.note_index_outcome(outcome.as_ref().err());
        if let Ok(Some(checkpoint)) = outcome {
            self.frozen = None;
            self.spills.truncate(self.spills.len() - saving.spills);
            self.base = Some(checkpoint);
            self.relayer();
            return true;
        }
        self.unsaved += saving.unsaved;
        self.is_unsettled |= saving.was_unsettled;
        self.thaw();
        self.save_after =
            Some(Instant::now() + if outcome.is_ok() { DELAY_WHEN_BUSY } else { DELAY_WHEN_REFUSED });
        false
    }

    /// Makes one memtable of the two again, so that layers do not pile up while checkpoints fail.
    fn thaw(&mut self) {
        let Some(frozen) = self.frozen.take() else { return };
        let newer = std::mem::replace(&mut self.memtable, frozen);
        self.relayer();
        self.memtable.absorb(&newer);
    }

    /// On a full or read-only disk the changes stay in memory.
    fn spill(&mut self) -> bool {
        let free = self.spills.len() - self.saving.as_ref().map_or(0, |saving| saving.spills);
        let spill = checkpoint::spill(&self.source, self.maps(), &self.spills[..free], self.indexes.wanted());
        let Ok((run, parts, merged)) = spill else {
            self.spill_after = Some(Instant::now() + DELAY_WHEN_REFUSED);
            return false;
        };
        self.indexes.add_spill(run.clone(), parts);
        self.spills.splice(..merged, [run]);
        self.churn += self.memtable.heap_bytes() as u64;
        (self.memtable, self.frozen) = (self.new_memtable(), None);
        self.relayer();
        true
    }
}

fn has_come(time: Option<Instant>) -> bool {
    time.is_none_or(|time| Instant::now() >= time)
}
