//! Changes a running fold's indexes.

use std::time::{Duration, Instant};

use super::Fold;
use crate::{IndexDefinition, IndexStatus, Result};

/// A writer may wait this long for the fold's lock while a memtable is indexed.
const BACKFILL_SLICE: Duration = Duration::from_micros(500);

impl Fold {
    /// Returns false if they are the ones that it has.
    pub(crate) fn set_indexes(&mut self, indexes: &[IndexDefinition]) -> bool {
        let is_changed = self.applier.lsm.set_indexes(indexes);
        if is_changed {
            self.show_indexes();
        }
        is_changed
    }

    /// Indexes a slice of the rows that the memtables had before an index. Returns true if more are left.
    pub(crate) fn backfill_indexes(&mut self) -> bool {
        if !self.applier.lsm.needs_backfill() {
            return false;
        }
        self.applier.lsm.backfill(Instant::now() + BACKFILL_SLICE);
        let is_unfinished = self.applier.lsm.needs_backfill();
        if !is_unfinished {
            self.show_indexes();
            self.applier.source.events.notify();
        }
        is_unfinished
    }

    /// Inside a batch, that is left to its commit.
    fn show_indexes(&mut self) {
        if self.can_show() {
            self.show();
        }
    }

    fn can_show(&self) -> bool {
        self.check_running().is_ok() && self.is_whole() && !self.applier.source.is_damaged()
    }

    pub(crate) fn put_off_index_build(&mut self) {
        self.applier.lsm.put_off_index_build();
    }

    pub(crate) fn hasten_indexes(&mut self) {
        self.applier.lsm.hasten_indexes();
    }

    /// Whether nothing is left to build or to drop, and readers have all the indexes.
    pub(crate) fn has_built_indexes(&self) -> Result<bool> {
        Ok(self.can_show() && self.applier.lsm.has_built_indexes()?)
    }

    pub(crate) fn index_statuses(&self) -> Vec<IndexStatus> {
        self.applier.lsm.index_statuses()
    }
}
