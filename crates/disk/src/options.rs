//! How a store is opened, and what it tells its user.

use std::fmt;
use std::sync::Arc;

use keyfold_log::{Clock, Error, Files};

/// How to open a [`DiskStore`](crate::DiskStore).
#[derive(Clone, Default)]
pub struct Options {
    /// Stamps records, and ages tombstones and history.
    pub clock: Clock,
    /// Makes every change to a file.
    pub files: Files,
    /// Called, on any thread, with what a user would want to be told.
    pub on_notice: Option<Arc<dyn Fn(Notice) + Send + Sync>>,
    /// Sizes, which tests make small.
    pub tuning: Tuning,
}

impl Options {
    pub(crate) fn tell(&self, notice: Notice) {
        if let Some(tell) = &self.on_notice {
            tell(notice);
        }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options").field("tuning", &self.tuning).finish_non_exhaustive()
    }
}

/// Sizes and scheduling. Handles to one store need not agree on them.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// A frame takes no more records once it has this many bytes.
    pub frame_bytes: usize,
    /// The size of a small log's segments. A log compacts unasked from four times this, and spares this much.
    pub segment_bytes: u64,
    /// How many keys compaction holds in memory before it spills.
    pub compaction_keys: usize,
    /// Whether unasked compaction runs on the background pool, or in the append that makes it due.
    pub compact_in_background: bool,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            frame_bytes: 256 << 10,
            segment_bytes: 4 << 20,
            compaction_keys: 400_000,
            compact_in_background: true,
        }
    }
}

/// Something that is no call's result, but that a user would want to be told.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Notice {
    /// A call has waited a second for a lock, and goes on waiting.
    Waiting {
        /// The id of the process that holds the lock, where known.
        process: Option<u32>,
        /// What that process is doing.
        activity: String,
    },
    /// Compaction that nobody asked for failed. It is tried again when the log has grown.
    CompactionFailed {
        /// The log's name.
        table: String,
        /// Why.
        error: Error,
    },
}

/// Completes "waiting for".
pub(crate) fn busy_process(process: Option<u32>, activity: &str) -> String {
    match process {
        Some(id) => format!("process {id}, which is {activity}"),
        None => format!("a process that is {activity}"),
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Waiting { process, activity } => {
                write!(f, "waiting for {}", busy_process(*process, activity))
            }
            Self::CompactionFailed { table, error } => {
                write!(f, "could not compact the table {table:?}: {error}")
            }
        }
    }
}
