//! What a log is created with.

use std::time::Duration;

use crate::{Retention, TOMBSTONE_LIFE};

/// What a log is created with. A store refuses by name those that it cannot honour.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// How many partitions; the store's choice if unset.
    pub partitions: Option<u32>,
    /// How many copies; the store's choice if unset.
    pub replicas: Option<u32>,
    /// Compaction leaves records younger than this alone, so positions of that age resume.
    pub keep_history: Option<Duration>,
    /// Rows that go unwritten for this long expire. The log only stores it, for tables to read.
    pub ttl: Option<Duration>,
}

impl Settings {
    /// Finds the records that compaction may touch at `now`.
    pub fn history_retention(&self, now: i64) -> Retention {
        Retention::new(self.keep_history.unwrap_or_default(), now)
    }

    /// Finds the records among which compaction may purge tombstones at `now`.
    pub fn tombstone_retention(&self, now: i64) -> Retention {
        Retention::new(self.keep_history.unwrap_or_default().max(TOMBSTONE_LIFE), now)
    }
}
