//! Checkpoints: the table at one position, as a few runs on disk. The log can always rebuild them.

mod column_writer;
mod folder;
mod indexing;
mod job;
mod lock;
mod manifest;
mod pending;
mod plan;
mod write;

pub(crate) use folder::Folder;
pub(crate) use indexing::WantedIndexes;
pub(crate) use job::{CheckpointJob, spill, spill_buffer};
use keyfold_log::Position;
pub(crate) use lock::Lock;
pub(crate) use pending::PendingCheckpoint;
pub(crate) use plan::{LEAST_FOR_COLUMNS, Merge};

use crate::gaps::Gaps;
use crate::indexes::IndexRun;
use crate::layers::StoredRun;

/// The table at `position`.
#[derive(Clone)]
pub(crate) struct Checkpoint {
    pub(crate) position: Position,
    pub(crate) keyless_records: u64,
    pub(crate) gaps: Gaps,
    /// Newest first.
    pub(crate) runs: Vec<NamedRun>,
}

/// A run, and the number that names its file.
#[derive(Clone)]
pub(crate) struct NamedRun {
    pub(crate) id: u64,
    pub(crate) run: StoredRun,
    pub(crate) indexes: Vec<NamedIndex>,
}

/// A run's part of an index, and the number that names its file.
#[derive(Clone)]
pub(crate) struct NamedIndex {
    pub(crate) id: u64,
    pub(crate) run: IndexRun,
}
