//! Which layers have their parts of which indexes.
//!
//! A memtable keeps its own, a spill gets its parts as it is written, and a checkpoint gives its runs what they lack.

use std::time::{Duration, Instant};

use keyfold_index::Run;

use super::{Lsm, has_come};
use crate::checkpoint::{Merge, WantedIndexes};
use crate::indexes::{IndexDefinition, IndexPart, IndexRun, IndexState, IndexStatus, ReadyIndex};
use crate::memtable::Memtable;
use crate::{Error, ErrorKind, Result};

/// The wait after a build has failed or been put off. Each attempt reads the table, and may fill the disk.
const BUILD_DELAY: Duration = Duration::from_secs(60);

impl Lsm {
    /// Returns false if they are the ones that it has.
    pub(crate) fn set_indexes(&mut self, definitions: &[IndexDefinition]) -> bool {
        if self.indexes.definitions == definitions {
            return false;
        }
        let is_among = |index: &IndexDefinition, others: &[IndexDefinition]| {
            others.iter().any(|other| other.fields() == index.fields())
        };
        let wanted = &mut self.indexes.wanted;
        if wanted.indexes.iter().any(|index| !is_among(index, definitions)) {
            wanted.drops_others = true;
            wanted.build.stop();
        }
        let firsts =
            definitions.iter().enumerate().filter(|(at, index)| !is_among(index, &definitions[..*at]));
        wanted.indexes = firsts.map(|(_, index)| index.clone()).collect();
        (self.indexes.definitions, self.indexes.build_after) = (definitions.into(), None);
        self.churn += self.memtables().map(|memtable| memtable.heap_bytes() as u64).sum::<u64>();
        for memtable in std::iter::once(&mut self.memtable).chain(&mut self.frozen) {
            memtable.set_indexes(&self.source.memory, &self.indexes.wanted.indexes);
        }
        self.relayer_indexes();
        self.record_usage();
        true
    }

    /// Has the next checkpoint start without delay, if the indexes need one, and drop the parts of other indexes.
    pub(crate) fn hasten_indexes(&mut self) {
        (self.indexes.wanted.drops_others, self.indexes.failure) = (true, None);
        self.indexes.build_after = None;
        self.end_delay();
        self.relayer_indexes();
    }

    /// Call it whenever the runs, or what is wanted of them, have changed.
    pub(super) fn relayer_indexes(&mut self) {
        let (indexes, spills) = (&mut self.indexes, &self.spills);
        indexes.spilled.retain(|(run, _)| spills.iter().any(|spill| spill.ptr_eq(run)));
        let of_spill = |spill: &Run| {
            let spilled = indexes.spilled.iter().find(|(run, _)| run.ptr_eq(spill));
            spilled.map(|(_, parts)| parts.clone()).unwrap_or_default()
        };
        let base = self.base.as_ref().map_or(&[][..], |base| &base.runs);
        let of_base = base.iter().map(|named| named.indexes.iter().map(|index| index.run.clone()).collect());
        let of_runs = spills.iter().map(of_spill).chain(of_base).collect();
        for part in std::mem::replace(&mut indexes.of_runs, of_runs).iter().flatten() {
            if !indexes.of_runs.iter().flatten().any(|kept| kept.file().ptr_eq(part.file())) {
                self.churn += part.file().size();
                self.source.memory.retire(part.file());
            }
        }
        indexes.is_checkpoint_due = !indexes.wanted.are_in(base);
        // A checkpoint that is under way may have been started with the indexes of before.
        indexes.wanted.drops_others &= indexes.is_checkpoint_due || self.saving.is_some();
    }

    pub(super) fn indexes_need_checkpoint(&self) -> bool {
        self.indexes.is_checkpoint_due && has_come(self.indexes.build_after) && self.source.log.is_upgraded()
    }

    /// Ends a build that is under way, and starts no other for a while.
    pub(crate) fn put_off_index_build(&mut self) {
        self.indexes.wanted.build.stop();
        self.indexes.build_after = Some(Instant::now() + BUILD_DELAY);
    }

    /// Call it when a checkpoint has ended, with its error if it failed.
    pub(super) fn note_index_outcome(&mut self, error: Option<&Error>) {
        if let Some(failure) = self.indexes.wanted.build.failure() {
            self.indexes.failure = Some(failure);
            self.put_off_index_build();
        } else if error.is_some() || has_come(self.indexes.build_after) {
            self.indexes.failure = error.cloned();
        }
    }

    pub(super) fn wanted_in_checkpoint(&mut self, merge: Merge) -> WantedIndexes {
        self.indexes.wanted.build = Default::default();
        if !has_come(self.indexes.build_after) {
            self.indexes.wanted.build.stop();
        }
        let mut wanted = self.indexes.wanted.clone();
        if !wanted.indexes.is_empty() && !self.source.log.is_upgraded() {
            wanted.indexes.clear();
        }
        WantedIndexes { drops_others: wanted.drops_others || merge == Merge::All, ..wanted }
    }

    pub(crate) fn needs_backfill(&self) -> bool {
        self.memtable.needs_backfill() || self.frozen.as_ref().is_some_and(Memtable::needs_backfill)
    }

    /// See [`Memtable::backfill`].
    pub(crate) fn backfill(&mut self, until: Instant) {
        std::iter::once(&mut self.memtable)
            .chain(&mut self.frozen)
            .for_each(|memtable| memtable.backfill(until));
        self.record_usage();
    }

    /// The part that each layer has of `index`, if every layer has one.
    fn parts(&self, index: &IndexDefinition) -> Option<Vec<IndexPart>> {
        let of_run = |parts: &Vec<IndexRun>| Some(parts.iter().find(|part| part.is_of(index))?.part.clone());
        let of_memtables = self.memtables().map(|memtable| memtable.part(index));
        of_memtables.chain(self.indexes.of_runs.iter().map(of_run)).collect()
    }

    /// Those that go with [`layers`](Self::layers).
    pub(crate) fn ready_indexes(&self) -> Vec<ReadyIndex> {
        let ready = |index: &IndexDefinition| {
            Some(ReadyIndex { parts: self.parts(index)?, definition: index.clone() })
        };
        self.indexes.distinct().iter().filter_map(ready).collect()
    }

    pub(crate) fn index_statuses(&self) -> Vec<IndexStatus> {
        let status = |index: &IndexDefinition| {
            let files = self.indexes.of_runs.iter().flatten().filter(|part| part.is_of(index));
            let state = match (self.parts(index), self.index_failure()) {
                (Some(_), _) => IndexState::Ready,
                (None, Some(failure)) => IndexState::Failed(failure),
                (None, None) => IndexState::Building,
            };
            IndexStatus {
                definition: index.clone(),
                state,
                bytes: files.map(|part| part.file().size()).sum(),
            }
        };
        self.indexes.definitions.iter().map(status).collect()
    }

    /// Why the runs do not get the parts that are wanted, if they wait for any.
    fn index_failure(&self) -> Option<Error> {
        if self.indexes.is_checkpoint_due && !self.source.log.is_upgraded() {
            let message = "the store has an earlier format, which holds no indexes; any write upgrades it";
            return Some(Error::new(ErrorKind::Unsupported, message));
        }
        self.indexes.failure.clone().filter(|_| self.indexes.is_checkpoint_due || !self.spills.is_empty())
    }

    /// Whether nothing is left to build or to drop.
    pub(crate) fn has_built_indexes(&self) -> Result<bool> {
        let is_dropping = self.indexes.wanted.drops_others && self.saving.is_some();
        let is_ready = self.indexes.distinct().iter().all(|index| self.parts(index).is_some());
        let is_built = is_ready && !is_dropping && !self.indexes.is_checkpoint_due;
        self.index_failure().filter(|_| !is_built).map_or(Ok(is_built), Err)
    }
}
