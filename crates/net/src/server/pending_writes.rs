//! The memory of writes that a server has received and not yet committed.
//!
//! A connection whose writes find no room is not read until there is some. Each table may take only half of the share,
//! so one that is stuck leaves room for the others. Small writes are counted apart, so that a large one which
//! arrives slowly does not hold them up.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use keyfold_runtime::{Budget, CancelToken, Reservation, Share};
use keyfold_table::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use super::health::{Health, Side};

/// A table with nothing pending is always given this much.
const SMALL: usize = 256 << 10;
/// A write is copied on its way to the log.
const COPIES: usize = 2;
/// A write that has not asked again for this long has lost its place in line.
const PLACE_KEPT: Duration = Duration::from_millis(100);
/// A write that finds no room for this long is refused.
const LONGEST_SHORTAGE: Duration = Duration::from_secs(60);

/// The share, as all of a server's tables use it.
pub(crate) struct Commits {
    budget: Budget,
    /// The writes that are larger than a table's half.
    oversized: Mutex<Vec<Weak<Oversized>>>,
}

struct Oversized {
    table: Mutex<Arc<Health>>,
    bytes: usize,
}

/// One table's part of the share.
pub(crate) struct PendingWrites {
    small: Arc<AtomicUsize>,
    large: Arc<AtomicUsize>,
    /// The large write that has waited longest: since when, and when it last asked.
    first_in_line: Mutex<Option<(Instant, Instant)>>,
    health: Arc<Health>,
}

/// Room for some writes, until it is dropped.
pub(crate) struct WritePermit {
    memory: Reservation,
    of_table: Arc<AtomicUsize>,
    oversized: Option<Arc<Oversized>>,
}

impl Commits {
    pub(crate) fn new(budget: Budget) -> Self {
        Self { budget, oversized: Mutex::default() }
    }

    /// What is in use, less one oversized write whose table is held up. That would keep out all other large writes.
    fn used_by_moving_writes(&self) -> usize {
        let oversized = self.oversized.lock();
        let held_up = oversized
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|write| write.table.lock().wait(Side::Writes).is_some());
        self.budget.used(Share::Commits).saturating_sub(held_up.map(|write| write.bytes).max().unwrap_or(0))
    }

    fn note_oversized(&self, table: &Arc<Health>, bytes: usize) -> Arc<Oversized> {
        let (write, mut oversized) =
            (Arc::new(Oversized { table: Arc::clone(table).into(), bytes }), self.oversized.lock());
        oversized.retain(|write| write.strong_count() > 0);
        oversized.push(Arc::downgrade(&write));
        write
    }
}

impl PendingWrites {
    pub(crate) fn new(health: Arc<Health>) -> Self {
        Self { small: Arc::default(), large: Arc::default(), first_in_line: Mutex::default(), health }
    }

    /// As [`admit`](Self::admit), but it fails if waiting is of no use: the table is held up, or it has been too long.
    #[inline]
    pub(crate) fn admit_or_refuse(
        &self,
        len: usize,
        waiting: Option<Instant>,
        all: &Commits,
    ) -> Result<Option<WritePermit>> {
        if let Some(permit) = self.admit(len, waiting, all) {
            return Ok(Some(permit));
        }
        let refusal = "nothing was written, since the memory budget has no room for more commits";
        match self.health.wait(Side::Writes) {
            Some((_, wait)) => Err(Error::new(ErrorKind::Limit, format!("{refusal}: {wait}"))),
            None if waiting.is_some_and(|since| since.elapsed() >= LONGEST_SHORTAGE) => {
                Err(Error::new(ErrorKind::Limit, refusal))
            }
            None => Ok(None),
        }
    }

    /// Room for `len` bytes of writes, if there is any now. They have been `waiting` for it since then.
    #[inline]
    fn admit(&self, len: usize, waiting: Option<Instant>, all: &Commits) -> Option<WritePermit> {
        if len > SMALL {
            return self.admit_large(len, waiting, all);
        }
        let pending = self.small.load(Relaxed);
        (pending == 0 || fits_beside(pending, len, &all.budget))
            .then(|| WritePermit::new(len, &self.small, all, None))
    }

    /// Large writes take turns, since the largest fit only alone. One that is larger than the share goes too.
    fn admit_large(&self, len: usize, waiting: Option<Instant>, all: &Commits) -> Option<WritePermit> {
        let (mut first, now) = (self.first_in_line.lock(), Instant::now());
        let since = waiting.unwrap_or(now);
        if first.is_some_and(|(earliest, asked)| earliest < since && now - asked < PLACE_KEPT) {
            return None;
        }
        let (limit, bytes) = (all.budget.limit(Share::Commits), len * COPIES);
        let fits = match self.large.load(Relaxed) {
            0 => all.used_by_moving_writes() + bytes.min(limit / 2) <= limit,
            pending => fits_beside(pending, len, &all.budget),
        };
        *first = waiting.filter(|_| !fits).map(|since| (since, now));
        fits.then(|| {
            let oversized = (bytes > limit / 2).then(|| all.note_oversized(&self.health, bytes));
            WritePermit::new(len, &self.large, all, oversized)
        })
    }
}

#[inline]
fn fits_beside(pending: usize, len: usize, budget: &Budget) -> bool {
    pending + len * COPIES <= budget.limit(Share::Commits) / 4 && len * COPIES <= budget.free(Share::Commits)
}

impl WritePermit {
    #[inline]
    fn new(
        len: usize,
        of_table: &Arc<AtomicUsize>,
        all: &Commits,
        oversized: Option<Arc<Oversized>>,
    ) -> Self {
        let memory = all.budget.reservation(Share::Commits);
        let mut permit = Self { memory, of_table: Arc::clone(of_table), oversized };
        permit.resize(len);
        permit
    }

    /// Makes it count against `table` from now on, which is what holds its writes up.
    pub(crate) fn charge_to(&mut self, table: &PendingWrites) {
        let bytes = self.memory.bytes();
        self.of_table.fetch_sub(bytes, Relaxed);
        self.of_table = Arc::clone(if bytes > SMALL * COPIES { &table.large } else { &table.small });
        self.of_table.fetch_add(bytes, Relaxed);
        self.oversized.iter().for_each(|write| *write.table.lock() = Arc::clone(&table.health));
    }

    /// The bytes of writes for which it takes as much room as `decoded` bytes of memory.
    pub(crate) fn len_for(decoded: usize) -> usize {
        decoded / COPIES
    }

    /// Makes it count for `len` bytes of writes.
    #[inline]
    pub(crate) fn resize(&mut self, len: usize) {
        self.of_table.fetch_add((len * COPIES).wrapping_sub(self.memory.bytes()), Relaxed);
        self.memory.resize(len * COPIES);
    }
}

impl Drop for WritePermit {
    fn drop(&mut self) {
        self.resize(0);
    }
}

/// Gives up the writes that wait under its token.
pub(crate) struct CancelOnDrop(pub(crate) CancelToken);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::NoticeHook;

    #[test]
    fn a_write_that_fits_only_alone_is_not_passed_by_later_ones() {
        let all = Commits::new(Budget::new(400 << 20));
        let table = PendingWrites::new(Health::new("the table".into(), NoticeHook::default()));
        let earlier = table.admit(300 << 10, None, &all).unwrap();
        let waiting = Instant::now().checked_sub(Duration::from_millis(1));
        let asked = Instant::now();
        assert!(table.admit(8 << 20, waiting, &all).is_none());
        assert!(table.admit(300 << 10, None, &all).is_none() || asked.elapsed() >= PLACE_KEPT);
        assert!(table.admit(100, None, &all).is_some());
        drop(earlier);
        drop(table.admit(8 << 20, waiting, &all).unwrap());
        assert!(table.admit(300 << 10, None, &all).is_some());
    }
}
