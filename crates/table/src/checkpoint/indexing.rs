//! Gives a checkpoint's runs, and spills, their parts of the indexes that are wanted.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use keyfold_index::{Direction, KeyRange, Run};
use keyfold_runtime::check_cancelled;

use super::folder::Folder;
use super::lock::Lock;
use super::{NamedIndex, NamedRun};
use crate::indexes::{IndexDefinition, IndexRun, IndexWriter};
use crate::layers::TableLayers;
use crate::table_log::TableLog;
use crate::{Error, ErrorKind, Result};

/// Reading a run checks for cancellation after this many keys.
const KEYS_BETWEEN_CHECKS: usize = 4096;

/// The indexes that a table wants of its runs.
#[derive(Clone, Default)]
pub(crate) struct WantedIndexes {
    /// No two have the same fields.
    pub(crate) indexes: Vec<IndexDefinition>,
    /// Whether the parts of other indexes are deleted. Otherwise they last as long as their runs, since the process
    /// that wrote them may know of an index that this one has yet to hear of.
    pub(crate) drops_others: bool,
    /// How many bytes may be held to sort entries.
    pub(crate) memory: usize,
    pub(crate) build: Arc<IndexBuild>,
}

/// One checkpoint's work on indexes. If that is stopped or fails, the rows are published without the parts.
#[derive(Default)]
pub(crate) struct IndexBuild {
    is_stopped: AtomicBool,
    failure: OnceLock<Error>,
}

impl IndexBuild {
    /// Has it read no more of the runs that lack parts. A new run still gets its own.
    pub(crate) fn stop(&self) {
        self.is_stopped.store(true, Ordering::Relaxed);
    }

    pub(crate) fn failure(&self) -> Option<Error> {
        self.failure.get().cloned()
    }

    fn has_ended(&self) -> bool {
        self.is_stopped.load(Ordering::Relaxed) || self.failure.get().is_some()
    }

    /// The parts, or none if they could not be written.
    pub(super) fn or_none(&self, parts: Result<Vec<NamedIndex>>) -> Result<Vec<NamedIndex>> {
        match parts {
            Err(error) if !error.is_interruption() && error.kind() != ErrorKind::Damaged => {
                self.failure.get_or_init(|| error);
                Ok(Vec::new())
            }
            parts => parts,
        }
    }
}

impl WantedIndexes {
    /// Those that `run` has no part of.
    fn missing_from(&self, run: &NamedRun) -> Vec<IndexDefinition> {
        let is_missing = |index: &&IndexDefinition| !run.indexes.iter().any(|named| named.run.is_of(index));
        self.indexes.iter().filter(is_missing).cloned().collect()
    }

    fn keeps(&self, named: &NamedIndex) -> bool {
        !self.drops_others || self.indexes.iter().any(|index| named.run.is_of(index))
    }

    pub(crate) fn are_in(&self, runs: &[NamedRun]) -> bool {
        runs.iter()
            .all(|run| self.missing_from(run).is_empty() && run.indexes.iter().all(|named| self.keeps(named)))
    }

    /// For the rows of a new run.
    pub(super) fn writer(&self, source: &TableLog, folder: &Folder) -> IndexWriter {
        IndexWriter::new(&self.indexes, &source.budget, self.memory, folder.path())
    }

    /// Gives `run` the parts that it lacks, and takes those that are to be dropped.
    pub(super) fn complete(
        &self,
        source: &TableLog,
        folder: &Folder,
        lock: &Lock,
        run: &mut NamedRun,
    ) -> Result<()> {
        run.indexes.retain(|named| self.keeps(named));
        let missing = self.missing_from(run);
        if !missing.is_empty() && !self.build.has_ended() {
            let parts = self.build.or_none(self.index_run(&missing, source, folder, lock, run))?;
            run.indexes.extend(parts);
        }
        Ok(())
    }

    fn index_run(
        &self,
        indexes: &[IndexDefinition],
        source: &TableLog,
        folder: &Folder,
        lock: &Lock,
        run: &NamedRun,
    ) -> Result<Vec<NamedIndex>> {
        // A folder that cannot be written is found out before the run is read.
        drop(folder.scratch_file()?);
        let mut writer = IndexWriter::new(indexes, &source.budget, self.memory, folder.path());
        let layers = TableLayers::new([], [run.run.clone()]);
        let mut cursor = layers.cursor(&KeyRange::all(), Direction::Forward).read_once();
        for passed in 0.. {
            if passed % KEYS_BETWEEN_CHECKS == 0 {
                check_cancelled()?;
            }
            let Some((key, stored)) = cursor.next_entry().map_err(|cause| source.damage(cause))? else {
                break;
            };
            if self.build.has_ended() {
                return Ok(Vec::new());
            }
            writer.add(key, stored)?;
        }
        save(writer, folder, lock)
    }
}

/// Writes the parts as files that a manifest can list.
pub(super) fn save(writer: IndexWriter, folder: &Folder, lock: &Lock) -> Result<Vec<NamedIndex>> {
    let saved = writer.finish().map(|part| {
        let (id, index) = (fastrand::u64(..), part.index.clone());
        part.write(folder.draft_index(lock, id)?)?.publish()?;
        Ok(folder.open_index(id, index.fields(), None)?)
    });
    saved.collect()
}

/// Writes the parts as files that only this process sees.
pub(super) fn spill(writer: IndexWriter, folder: &Folder) -> Result<Vec<IndexRun>> {
    let spilled = writer.finish().map(|part| {
        let index = part.index.clone();
        Ok(IndexRun::new(index.fields(), Run::from_temp_file(part.write(folder.scratch_file()?)?)?))
    });
    spilled.collect()
}
