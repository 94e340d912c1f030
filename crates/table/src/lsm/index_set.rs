//! The indexes that a table wants, and the parts of them that its runs have.

use std::time::Instant;

use keyfold_index::Run;

use crate::Error;
use crate::checkpoint::WantedIndexes;
use crate::indexes::{IndexDefinition, IndexRun};
use crate::memory::PINNED_BYTES_PER_WRITE;

pub(super) struct IndexSet {
    pub(super) definitions: Vec<IndexDefinition>,
    pub(super) wanted: WantedIndexes,
    /// The spills that have parts. Those of a load have none.
    pub(super) spilled: Vec<(Run, Vec<IndexRun>)>,
    /// The parts of each spill and each run of the checkpoint, newest first.
    pub(super) of_runs: Vec<Vec<IndexRun>>,
    /// Whether the checkpoint lacks a part, or has one that is to be dropped.
    pub(super) is_checkpoint_due: bool,
    /// Until then, runs that lack parts are left so.
    pub(super) build_after: Option<Instant>,
    /// Why the last checkpoint or its parts failed, if they did.
    pub(super) failure: Option<Error>,
}

impl IndexSet {
    /// For a table that keeps `memory` bytes of changes.
    pub(super) fn new(memory: usize) -> Self {
        let (definitions, spilled, of_runs) = Default::default();
        let wanted = WantedIndexes { memory, ..WantedIndexes::default() };
        Self {
            definitions,
            wanted,
            spilled,
            of_runs,
            is_checkpoint_due: false,
            build_after: None,
            failure: None,
        }
    }

    pub(super) fn definitions(&self) -> &[IndexDefinition] {
        &self.definitions
    }

    pub(super) fn wanted(&self) -> &WantedIndexes {
        &self.wanted
    }

    /// One definition for each list of fields.
    pub(super) fn distinct(&self) -> &[IndexDefinition] {
        &self.wanted.indexes
    }

    /// A write may copy a page of rows, and two of each index.
    #[inline]
    pub(super) fn pinned_per_write(&self) -> u64 {
        PINNED_BYTES_PER_WRITE * (1 + 2 * self.distinct().len() as u64)
    }

    pub(super) fn add_spill(&mut self, run: Run, parts: Vec<IndexRun>) {
        self.spilled.push((run, parts));
    }
}
