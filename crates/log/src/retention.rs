//! Deciding which records are old enough to compact, when any timestamp may come from a wrong clock.

use std::time::Duration;

use crate::Record;
use crate::clock::SMALL_STEP_MS;

/// Is shown a log's timestamps in order, and finds the prefix that is older than a window.
///
/// A timestamp that lies in the future, or before an earlier record's, says nothing of its record's age: the clock
/// was wrong then, or is wrong now. Such a record is old once a later one is.
#[derive(Clone, Debug)]
pub struct Retention {
    window: Duration,
    now: i64,
    /// The greatest timestamp so far that is not in the future.
    latest: i64,
}

impl Retention {
    pub(crate) fn new(window: Duration, now: i64) -> Self {
        Self { window, now, latest: i64::MIN }
    }

    /// True if the next record, and so every record before it, is older than the window.
    ///
    /// `least_age` stands in for a timestamp in the future. It is how old the record is known to be by other
    /// means, such as the age of its file, or else zero.
    #[inline]
    pub fn has_passed(&mut self, timestamp: i64, least_age: Duration) -> bool {
        if timestamp > self.now.saturating_add(SMALL_STEP_MS) {
            return least_age >= self.window && !self.retains_the_rest();
        }
        self.latest = self.latest.max(timestamp);
        self.window.is_zero() || timestamp == self.latest && !self.retains_the_rest()
    }

    /// The timestamp that the next record has after compaction. A tombstone that is stamped before a young record
    /// takes that record's, since only that shows it to be young, and it may not survive.
    #[inline]
    pub fn lasting_timestamp(&mut self, record: &Record<'_>) -> i64 {
        self.has_passed(record.timestamp, Duration::ZERO);
        if record.value.is_none() && self.retains_the_rest() {
            record.timestamp.max(self.latest)
        } else {
            record.timestamp
        }
    }

    /// True once a record has been younger than the window, after which no other passes.
    #[inline]
    pub fn retains_the_rest(&self) -> bool {
        let age_ms = self.now.saturating_sub(self.latest).max(0);
        self.latest > i64::MIN && Duration::from_millis(age_ms as u64) < self.window
    }
}
