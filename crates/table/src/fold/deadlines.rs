//! Which rows expire next, so that subscribers hear of it on time with no sweeper and no right to write.
//!
//! Only the soonest are kept in memory. When those run out, a scan of the table finds the next, and the budget
//! grows with the table so that one `ttl` takes a bounded number of scans. This relies on no order of timestamps.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use keyfold_runtime::{Budget, CancelToken, Job, Pool, Queue, Reservation, Share};

use crate::touched_keys::TouchedKeys;
use crate::{Result, Snapshot, catch_panic};

const LEAST_BUDGET: usize = 8 << 20;
const BUDGET_PER_ROW: usize = 8;
/// Memory is reserved in steps of this size.
const RESERVATION_STEP: usize = 4 << 10;
/// This much is allowed however short memory is.
const ALWAYS_ALLOWED: usize = 64 << 10;
/// What an entry costs, beside its key.
const ENTRY_OVERHEAD: usize = 48;

/// The timestamps and keys of rows that have not expired. An entry may be for a write that was since replaced.
pub(crate) struct Deadlines {
    soonest: BinaryHeap<Reverse<(i64, Box<[u8]>)>>,
    /// Rows from this timestamp on are left out.
    limit: i64,
    bytes: usize,
    budget: usize,
    /// `bytes`, rounded up.
    reservation: Reservation,
    coverage: Coverage,
}

enum Coverage {
    Unknown,
    /// It has the rows that were written since a search began to look for the others.
    Searching(Search),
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

/// Dropping it cancels the job.
struct Search {
    job: Job<Result<Found>>,
    token: CancelToken,
}

impl Drop for Search {
    fn drop(&mut self) {
        self.token.cancel();
    }
}

impl Deadlines {
    pub(crate) fn new(memory: &Budget) -> Self {
        Self::with_budget(LEAST_BUDGET, memory)
    }

    fn with_budget(budget: usize, memory: &Budget) -> Self {
        let (soonest, reservation) = (BinaryHeap::new(), memory.reservation(Share::Readers));
        Self { soonest, limit: i64::MIN, bytes: 0, budget, reservation, coverage: Coverage::Unknown }
    }

    fn emptied(&self) -> Self {
        Self::with_budget(self.budget, self.reservation.budget())
    }

    /// Call it whenever rows appear without [`add`](Self::add) being told.
    pub(crate) fn forget(&mut self) {
        *self = self.emptied();
    }

    /// Notes a write.
    #[inline]
    pub(crate) fn add(&mut self, timestamp: i64, key: &[u8]) {
        if timestamp < self.limit {
            self.soonest.push(Reverse((timestamp, key.into())));
            self.bytes += cost(key);
            if self.bytes > self.budget.min(self.reservation.bytes()) {
                self.make_room();
            }
        }
    }

    /// This memory cannot be taken back on demand, so it grows only while half the readers' share is free.
    #[cold]
    fn make_room(&mut self) {
        let memory = self.reservation.budget();
        let is_short = memory.free(Share::Readers) < memory.limit(Share::Readers) / 2;
        if self.bytes > self.budget || (is_short && self.bytes > ALWAYS_ALLOWED) {
            self.halve();
        }
        self.reserve();
    }

    fn reserve(&mut self) {
        self.reservation.resize(self.bytes.next_multiple_of(RESERVATION_STEP));
    }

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
        if self.soonest.len() < self.soonest.capacity() / 4 {
            self.soonest.shrink_to_fit();
        }
        self.reserve();
        due
    }

    /// Starts again from `snapshot`, in the background, unless a search is under way.
    pub(crate) fn start_search(&mut self, snapshot: Snapshot, horizon: i64) {
        if matches!(self.coverage, Coverage::Searching(_)) {
            return;
        }
        let empty = || Self { limit: i64::MAX, ..self.emptied() };
        let found = Found { horizon, due: TouchedKeys::default(), upcoming: empty(), rows: 0 };
        // Subscribers wait for it, so it must not queue behind checkpoints and compactions.
        let (queue, events) = (Queue::new(Pool::scans()), Arc::clone(&snapshot.source().events));
        let token = CancelToken::new();
        let job = queue.spawn({
            let token = token.clone();
            move || token.run(|| catch_panic("the search for expired rows", || found.fill(&snapshot)))
        });
        job.wake_when_finished(events.into());
        *self = Self { coverage: Coverage::Searching(Search { job, token }), ..empty() };
    }

    /// If a search has ended, this takes in what it found, and gives its horizon and the keys that were due then.
    pub(crate) fn end_search(&mut self) -> Result<Option<(TouchedKeys, i64)>> {
        let Coverage::Searching(search) = &mut self.coverage else { return Ok(None) };
        let Some(found) = search.job.try_take() else { return Ok(None) };
        let Found { horizon, mut due, upcoming, rows } = found.inspect_err(|_| self.forget())?;
        self.budget = LEAST_BUDGET.max(rows * BUDGET_PER_ROW);
        (self.limit, self.coverage) = (self.limit.min(upcoming.limit), Coverage::Complete);
        drop(upcoming.reservation);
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
                true => _ = self.due.add(key, true),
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
        let room = Deadlines::with_budget(8 * cost(&[0; 8]), &Budget::default());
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
