//! Writes a run's part of some indexes.

use std::io::Write;
use std::path::Path;

use keyfold_index::RunBuilder;
use keyfold_runtime::{Budget, check_cancelled};

use super::sort::MeteredSorter;
use super::{IndexDefinition, IndexEntry};
use crate::Result;

/// It checks for cancellation after this many entries.
const ENTRIES_BETWEEN_CHECKS: u64 = 4096;

/// Takes the rows of one run, and sorts their entries for each index.
pub(crate) struct IndexWriter {
    sorters: Vec<(IndexDefinition, MeteredSorter)>,
    entry: IndexEntry,
}

impl IndexWriter {
    /// It holds about `memory` bytes, and spills the rest into `folder`.
    pub(crate) fn new(indexes: &[IndexDefinition], budget: &Budget, memory: usize, folder: &Path) -> Self {
        let each = memory.min(budget.free(keyfold_runtime::Share::Queries) / 4) / indexes.len().max(1);
        let sorters =
            indexes.iter().map(|index| (index.clone(), MeteredSorter::new(budget, each, folder.into())));
        Self { sorters: sorters.collect(), entry: IndexEntry::default() }
    }

    /// Takes a key of the run, and its [entry](crate::entry) unless it was removed.
    #[inline]
    pub(crate) fn add(&mut self, row_key: &[u8], stored: Option<&[u8]>) -> Result<()> {
        for (index, sorter) in &mut self.sorters {
            if let Some((key, value)) =
                stored.and_then(|stored| self.entry.of(index.extractor(), row_key, stored))
            {
                sorter.push(key, value)?;
            }
        }
        Ok(())
    }

    /// The parts, to be written one by one.
    pub(crate) fn finish(self) -> impl Iterator<Item = UnwrittenPart> {
        self.sorters.into_iter().map(|(index, sorter)| UnwrittenPart { index, sorter })
    }
}

pub(crate) struct UnwrittenPart {
    pub(crate) index: IndexDefinition,
    sorter: MeteredSorter,
}

impl UnwrittenPart {
    /// Writes it as a run.
    pub(crate) fn write<W: Write>(self, out: W) -> Result<W> {
        let ((mut entries, _memory), mut builder) = (self.sorter.finish()?, RunBuilder::for_scans(out));
        while let Some((key, value)) = entries.next_entry()? {
            builder.push(key, value)?;
            if builder.len().is_multiple_of(ENTRIES_BETWEEN_CHECKS) {
                check_cancelled()?;
            }
        }
        Ok(builder.finish()?)
    }
}
