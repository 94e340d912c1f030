//! Keeps a log's last segment open for its readers, who look at what follows the mark at every catch-up.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::file_cache::{Cached, OpenFiles};

/// A log that has been asked for its end so often is likely to be asked again. Before that, keeping its last segment
/// open would only start the file cache's timer.
const LOOKS_BEFORE_KEEPING: u32 = 8;

#[derive(Default)]
pub(crate) struct LastSegment {
    kept: Cached<Arc<KeptSegment>>,
    /// How often it has been asked for, up to [`LOOKS_BEFORE_KEEPING`].
    looks: AtomicU32,
}

/// Readers share it, so none may lock it.
pub(crate) struct KeptSegment {
    start: u64,
    pub(crate) file: File,
    pub(crate) path: PathBuf,
}

impl OpenFiles for Arc<KeptSegment> {
    const DESCRIPTORS: usize = 1;
}

impl LastSegment {
    /// The segment `start`, which is at `path`, unless it cannot be opened or is not yet worth keeping open.
    pub(crate) fn get(&self, start: u64, path: impl Fn() -> PathBuf) -> Option<Arc<KeptSegment>> {
        if self.looks.load(Ordering::Relaxed) < LOOKS_BEFORE_KEEPING {
            self.looks.fetch_add(1, Ordering::Relaxed);
            return None;
        }
        let open = || {
            let path = path();
            File::open(&path).map(|file| Arc::new(KeptSegment { start, file, path }))
        };
        let mut kept = self.kept.get_or_open(open).ok()?;
        if kept.start != start {
            *kept = open().ok()?;
        }
        Some(kept.clone())
    }
}
