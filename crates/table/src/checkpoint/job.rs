//! Writes one checkpoint.
//!
//! A process's recent layers hold the last write of every key that changed since its own checkpoint. So they
//! complete any later checkpoint too, and processes that share a folder build on each other's work.

use std::sync::Arc;

use keyfold_index::{Map, Run, RunBuilder, WriteBuffer};
use keyfold_log::Position;
use keyfold_runtime::{check_cancelled, uncancelled};

use super::folder::Folder;
use super::indexing::{self, WantedIndexes};
use super::lock::Lock;
use super::plan::{Merge, plan, runs_to_merge};
use super::write::{RunKind, write_run};
use super::{Checkpoint, NamedRun};
use crate::gaps::Gaps;
use crate::indexes::IndexRun;
use crate::layers::{StoredRun, TableLayers};
use crate::table_log::TableLog;
use crate::{Error, Result};

/// During a load, spills are left alone until this many have gathered: nothing reads them, and the next checkpoint
/// merges them all.
const LOAD_FAN_IN: usize = 64;

pub(crate) struct CheckpointJob {
    pub(crate) source: Arc<TableLog>,
    pub(crate) base: Option<Checkpoint>,
    /// The ids of runs that may be damaged.
    pub(crate) suspects: Vec<u64>,
    /// The changes from `base` to `position`, newest first: the map, then the spills.
    pub(crate) map: Option<Map>,
    pub(crate) spills: Vec<Run>,
    pub(crate) position: Position,
    pub(crate) keyless_records: u64,
    pub(crate) gaps: Gaps,
    pub(crate) merge: Merge,
    /// The fewest bytes that are stored by column.
    pub(crate) least_for_columns: u64,
    pub(crate) indexes: WantedIndexes,
    /// The folder's lock, if the caller has waited for it. The job itself never waits.
    pub(crate) lock: Option<Lock>,
}

impl CheckpointJob {
    /// A checkpoint at or past the job's position, or `None` if another process is writing one.
    pub(crate) fn run(mut self) -> Result<Option<Checkpoint>> {
        let Some(folder) = &self.source.checkpoints else { return Ok(None) };
        check_cancelled()?;
        let Some(lock) = self.lock.take().map_or_else(|| folder.try_lock(), |lock| Ok(Some(lock)))? else {
            return Ok(None);
        };
        let own_runs = self.base.as_ref().map_or(&[][..], |base| &base.runs);
        let found = folder.load(own_runs).ok().flatten().filter(|found| self.can_build_on(found));
        let (mut runs, merge) = match found {
            Some(found) if found.position.covers(&self.position) && !self.improves_on(&found) => {
                let is_complete = self.indexes.are_in(&found.runs);
                return if is_complete { Ok(found) } else { self.publish(folder, &lock, found) }.map(Some);
            }
            // With no base, the recent layers are the whole table, and need nothing beneath them.
            Some(found) if self.base.is_some() && self.position.covers(&found.position) => {
                (found.runs, self.merge)
            }
            _ if own_runs.is_empty() => (Vec::new(), self.merge),
            // Our own runs may have lost their names by now, so all is written anew.
            _ => (own_runs.to_vec(), Merge::All),
        };
        let spills = self.spills.iter().cloned().map(StoredRun::from);
        let recent = TableLayers::new(self.map.clone(), spills.clone());
        let older: Vec<_> = runs.iter().map(|named| named.run.clone()).collect();
        let is_upgraded = self.source.log.is_upgraded();
        let least_for_columns = is_upgraded.then_some(self.least_for_columns);
        let plan =
            plan(&recent, &older, merge, least_for_columns).map_err(|cause| self.source.damage(cause))?;
        let is_bottom = plan.merged == runs.len();
        let inputs: Vec<_> = spills.chain(runs.drain(..plan.merged).map(|named| named.run)).collect();
        if self.map.is_some() || !inputs.is_empty() {
            let id = fastrand::u64(..);
            let layers = TableLayers::new(self.map.clone(), inputs);
            let (draft, mut entries) =
                (folder.draft_run(&lock, id)?, self.indexes.writer(&self.source, folder));
            let kind = RunKind { is_bottom, is_columnar: plan.is_columnar };
            let draft =
                write_run(&self.source, &layers, kind, draft, |key, stored| entries.add(key, stored))?;
            let indexes = self.indexes.build.or_none(indexing::save(entries, folder, &lock))?;
            draft.publish()?;
            runs.insert(0, NamedRun { indexes, ..folder.open_run(id, None, plan.is_columnar)? });
        }
        let (position, keyless_records) = (self.position.clone(), self.keyless_records);
        let gaps = if is_upgraded { self.gaps.clone() } else { Gaps::default() };
        self.publish(folder, &lock, Checkpoint { position, keyless_records, runs, gaps }).map(Some)
    }

    /// Publishes `checkpoint`, once each of its runs has the indexes that are wanted.
    fn publish(&self, folder: &Folder, lock: &Lock, mut checkpoint: Checkpoint) -> Result<Checkpoint> {
        checkpoint
            .runs
            .iter_mut()
            .try_for_each(|run| self.indexes.complete(&self.source, folder, lock, run))?;
        folder.publish(lock, &checkpoint)?;
        Ok(checkpoint)
    }

    /// Comparing offsets is not enough: a process that was paused may have left a checkpoint of a history that has
    /// since been rewritten, or one that lacks a delete which the log has forgotten.
    fn can_build_on(&self, found: &Checkpoint) -> bool {
        let base = self.base.as_ref().map(|base| &base.position);
        found.position.log_id == self.position.log_id
            && base.is_none_or(|base| found.position.covers(base))
            && !found.runs.iter().any(|named| self.suspects.contains(&named.id))
            && (base == Some(&found.position) || self.source.resumes_from(&found.position))
    }

    /// True if a checkpoint at the same offsets is worth replacing: to merge its runs, or because the log may soon
    /// refuse to resume from its older position.
    fn improves_on(&self, found: &Checkpoint) -> bool {
        let has_only_to_merge = self.merge != Merge::Quickly && self.map.is_none() && self.spills.is_empty();
        self.position.covers(&found.position)
            && (self.merge == Merge::All || has_only_to_merge || self.position != found.position)
    }
}

/// Moves `maps` out of memory when no checkpoint can be made, into a run that only this process sees.
/// Returns it, its parts of `indexes`, and how many of `spills` went into it.
pub(crate) fn spill(
    source: &TableLog,
    maps: Vec<Map>,
    spills: &[Run],
    indexes: &WantedIndexes,
) -> Result<(Run, Vec<IndexRun>, usize)> {
    let merged =
        runs_to_merge(maps.iter().map(|map| map.heap_bytes() as u64).sum(), spills.iter().map(Run::size));
    let layers = TableLayers::new(maps, spills[..merged].iter().cloned().map(StoredRun::from));
    let folder = folder_of(source)?;
    let (file, mut entries) = (folder.scratch_file()?, indexes.writer(source, folder));
    // The thread that folds may be that of a caller who has given up.
    uncancelled(|| {
        let file =
            write_run(source, &layers, RunKind::default(), file, |key, stored| entries.add(key, stored))?;
        Ok((Run::from_temp_file(file)?, indexing::spill(entries, folder)?, merged))
    })
}

/// Like [`spill`], for the buffer of a load. Its rows are indexed once, by the checkpoint that follows.
pub(crate) fn spill_buffer(
    source: &TableLog,
    buffer: &mut WriteBuffer,
    spills: &[Run],
) -> Result<(Run, usize)> {
    let mut builder = RunBuilder::new(folder_of(source)?.scratch_file()?);
    for (key, entry) in buffer.sorted() {
        builder.push(key, Some(entry).filter(|entry| !entry.is_empty()))?;
    }
    let run = Run::from_temp_file(builder.finish()?)?;
    let merged = runs_to_merge(run.size(), spills.iter().map(Run::size));
    if merged + 1 < LOAD_FAN_IN {
        return Ok((run, 0));
    }
    let layers = TableLayers::new([], [&[run], &spills[..merged]].concat().into_iter().map(StoredRun::from));
    let file =
        write_run(source, &layers, RunKind::default(), folder_of(source)?.scratch_file()?, |_, _| Ok(()))?;
    Ok((Run::from_temp_file(file)?, merged))
}

fn folder_of(source: &TableLog) -> Result<&Folder> {
    source.checkpoints.as_ref().ok_or_else(|| Error::invalid("the table lives in memory"))
}
