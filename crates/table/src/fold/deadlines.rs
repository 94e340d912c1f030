//! Which rows expire next, so that subscribers hear of it on time with no sweeper and no right to write.
//!
//! Only the soonest are kept in memory. When those run out, a scan of the table finds the next, and the budget
//! grows with the table so that one `ttl` takes a bounded number of scans. This relies on no order of timestamps.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use crate::event_count::EventCount;
use crate::touched_keys::TouchedKeys;
use crate::{Result, Snapshot, catch_panic};

const LEAST_BUDGET: usize = 8 << 20;
const BUDGET_PER_ROW: usize = 8;
/// What an entry costs, beside its key.
const ENTRY_OVERHEAD: usize = 48;

/// The timestamps and keys of rows that have not expired. An entry may be for a write that was since replaced.
pub(crate) struct Deadlines {
    soonest: BinaryHeap<Reverse<(i64, Box<[u8]>)>>,
    /// Rows from this timestamp on are left out.
    limit: i64,
    bytes: usize,
    budget: usize,
    coverage: Coverage,
}

enum Coverage {
    Unknown,
    /// It has the rows that were written since another thread began to look for the others.
    Searching(Receiver<Result<Found>>),
    /// It has every row before its limit.
    Complete,
}

struct Found {
    /// Rows up to this timestamp are in `due`, and later ones in `upcoming`.
    horizon: i64,
    due: TouchedKeys,
    upcoming: Deadlines,
    rows: usize,
}

impl Default for Deadlines {
    fn default() -> Self {
        Self::with_budget(LEAST_BUDGET)
    }
}

impl Deadlines {
    fn with_budget(budget: usize) -> Self {
        Self { soonest: BinaryHeap::new(), limit: i64::MIN, bytes: 0, budget, coverage: Coverage::Unknown }
    }

    /// Call it whenever rows appear without [`add`](Self::add) being told.
    pub(crate) fn forget(&mut self) {
        *self = Self::with_budget(self.budget);
    }

    /// Notes a write.
    #[inline]
    pub(crate) fn add(&mut self, timestamp: i64, key: &[u8]) {
        if timestamp < self.limit {
            self.soonest.push(Reverse((timestamp, key.into())));
            self.bytes += cost(key);
            if self.bytes > self.budget {
                self.halve();
            }
        }
    }

    #[cold]
    fn halve(&mut self) {
        let mut entries = std::mem::take(&mut self.soonest).into_vec();
        let middle = entries.len() / 2;
        let (_, Reverse((median, _)), _) = entries.select_nth_unstable(middle);
        self.limit = self.limit.min(*median);
        entries.retain(|Reverse((timestamp, _))| *timestamp < self.limit);
        self.bytes = entries.iter().map(|Reverse((_, key))| cost(key)).sum();
        self.soonest = entries.into();
    }

    /// No row with an earlier timestamp than this is left. `None` if that takes a search.
    pub(crate) fn next(&self) -> Option<i64> {
        let first = self.soonest.peek().map_or(self.limit, |Reverse((timestamp, _))| *timestamp);
        matches!(self.coverage, Coverage::Complete).then_some(first.min(self.limit))
    }

    /// Takes out the keys that may have expired at `horizon`. `None` if that takes a search.
    pub(crate) fn take_due(&mut self, horizon: i64) -> Option<TouchedKeys> {
        (matches!(self.coverage, Coverage::Complete) && horizon < self.limit)
            .then(|| self.move_due(horizon, TouchedKeys::default()))
    }

    fn move_due(&mut self, horizon: i64, mut due: TouchedKeys) -> TouchedKeys {
        while self.soonest.peek().is_some_and(|Reverse((timestamp, _))| *timestamp <= horizon)
            && let Some(Reverse((_, key))) = self.soonest.pop()
        {
            self.bytes -= cost(&key);
            due.add(&key, true);
        }
        due
    }

    /// Starts again from `snapshot`, on another thread, unless a search is under way.
    pub(crate) fn start_search(
        &mut self,
        snapshot: Snapshot,
        horizon: i64,
        bell: Arc<EventCount>,
    ) -> Result<()> {
        if matches!(self.coverage, Coverage::Searching(_)) {
            return Ok(());
        }
        let empty = || Self { limit: i64::MAX, ..Self::with_budget(self.budget) };
        let (found, (sender, outcome)) =
            (Found { horizon, due: TouchedKeys::default(), upcoming: empty(), rows: 0 }, mpsc::channel());
        std::thread::Builder::new().name("keyfold-expiry".into()).spawn(move || {
            let _ = sender.send(catch_panic("the search for expired rows", || found.fill(&snapshot)));
            bell.ring();
        })?;
        *self = Self { coverage: Coverage::Searching(outcome), ..empty() };
        Ok(())
    }

    /// If a search has ended, this takes in what it found, and gives its horizon and the keys that were due then.
    pub(crate) fn end_search(&mut self) -> Result<Option<(TouchedKeys, i64)>> {
        let Coverage::Searching(outcome) = &self.coverage else { return Ok(None) };
        let Ok(found) = outcome.try_recv() else { return Ok(None) };
        let Found { horizon, mut due, upcoming, rows } = found.inspect_err(|_| self.forget())?;
        self.budget = LEAST_BUDGET.max(rows * BUDGET_PER_ROW);
        (self.limit, self.coverage) = (self.limit.min(upcoming.limit), Coverage::Complete);
        upcoming.soonest.into_iter().for_each(|Reverse((timestamp, key))| self.add(timestamp, &key));
        if self.limit <= horizon {
            due.give_up();
        }
        Ok(Some((self.move_due(horizon, due), horizon)))
    }
}

impl Found {
    fn fill(mut self, snapshot: &Snapshot) -> Result<Self> {
        snapshot.for_each_timestamp(&Default::default(), |key, timestamp| {
            self.rows += 1;
            match timestamp <= self.horizon {
                true => self.due.add(key, true),
                false => self.upcoming.add(timestamp, key),
            }
            Ok(())
        })?;
        Ok(self)
    }
}

fn cost(key: &[u8]) -> usize {
    key.len() + ENTRY_OVERHEAD
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use quickcheck::{Gen, QuickCheck};

    use super::*;

    /// Each step adds a row, or asks for those that are due.
    fn gives_every_due_key_or_asks_for_a_search(steps: Vec<(bool, u8)>) -> bool {
        let room = Deadlines::with_budget(8 * cost(&[0; 8]));
        let (mut deadlines, mut rows) =
            (Deadlines { limit: i64::MAX, coverage: Coverage::Complete, ..room }, Vec::new());
        for (number, (adds, time)) in (0u64..).zip(steps) {
            let (key, time) = (number.to_be_bytes(), i64::from(time % 32));
            if adds || number % 4 > 0 {
                deadlines.add(time, &key);
                rows.push((time, key.to_vec()));
            } else if let Some(due) = deadlines.take_due(time) {
                let due: BTreeSet<_> = due.complete().unwrap().map(|(key, _)| key.to_vec()).collect();
                assert_eq!(due, rows.extract_if(.., |row| row.0 <= time).map(|row| row.1).collect());
            } else {
                assert!(number > 8, "it had room for all");
            }
            assert!(deadlines.bytes <= deadlines.budget);
            assert!(rows.iter().all(|row| Some(row.0) >= deadlines.next()));
        }
        true
    }

    #[test]
    fn deadlines_agree_with_a_list_within_their_budget() {
        let property = gives_every_due_key_or_asks_for_a_search as fn(_) -> bool;
        QuickCheck::new().rng(Gen::from_size_and_seed(80, 1)).tests(300).quickcheck(property);
    }
}
