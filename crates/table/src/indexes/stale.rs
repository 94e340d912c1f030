//! Remembers where a part has nothing but stale entries.
//!
//! A queue takes the first row whose state is ready, and rewrites it. Each read would pass over the entries of all
//! the rows taken before, until a merge. But a stale entry stays stale, so a read leaves a note for later ones.

use std::sync::Arc;

use keyfold_index::Direction;
use parking_lot::RwLock;

/// The most ranges that one part remembers. The shortest is forgotten first.
pub(super) const MOST_RANGES: usize = 256;

/// The entries from `low` to `high`, both included.
pub(super) struct StaleRange {
    pub(super) low: Vec<u8>,
    pub(super) high: Vec<u8>,
    /// About how many they are.
    pub(super) entries: u64,
    /// They are stale in the snapshots of this [sequence](crate::Snapshot::sequence) and later.
    pub(super) since: u64,
}

#[derive(Default)]
pub(crate) struct StaleRanges(RwLock<Vec<Arc<StaleRange>>>);

impl StaleRanges {
    /// The range around `entry` that reaches furthest in `direction`, for the snapshot `sequence`.
    pub(super) fn around(
        &self,
        entry: &[u8],
        sequence: u64,
        direction: Direction,
    ) -> Option<Arc<StaleRange>> {
        let ranges = self.0.read();
        let around = ranges
            .iter()
            .filter(|range| range.since <= sequence && *range.low <= *entry && *entry <= *range.high);
        match direction {
            Direction::Forward => around.max_by_key(|range| &range.high).cloned(),
            Direction::Reverse => around.min_by_key(|range| &range.low).cloned(),
        }
    }

    pub(super) fn add(&self, new: StaleRange) {
        let mut ranges = self.0.write();
        // One of those that it covers is kept, for readers whose snapshots are a little older.
        let covered = ranges.extract_if(.., |old| new.low <= old.low && old.high <= new.high);
        let kept = covered.max_by_key(|old| (old.since < new.since, old.entries));
        ranges.extend(kept.into_iter().chain([Arc::new(new)]));
        if ranges.len() > MOST_RANGES {
            ranges.sort_unstable_by_key(|range| std::cmp::Reverse(range.entries));
            ranges.truncate(MOST_RANGES);
        }
    }
}
