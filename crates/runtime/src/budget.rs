//! One limit on the memory of a store.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::memory_limit::default_budget;

/// Room is sought for this long for what has been refused.
const SHORTAGE: Duration = Duration::from_secs(2);

/// What memory is for. Each has a fixed part of the budget, so that none can starve another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    /// A tenth, for memtables. Past it they go to disk sooner. No write is refused.
    Writes,
    /// A half, for the state of queries. Past it a query spills, or is refused.
    Queries,
    /// A quarter, for what waits for readers: queued changes, old versions of tables and unsent answers. Past it
    /// slow readers lose what they hold.
    Readers,
    /// A tenth, for the keys and filters that a server's clients have sent. Past it a read is refused.
    Requests,
    /// A twentieth, for the writes that a server has received and not yet committed. Past it writers wait.
    Commits,
}

impl Share {
    /// All of them.
    pub const ALL: [Self; 5] = [Self::Writes, Self::Queries, Self::Readers, Self::Requests, Self::Commits];

    /// Its name in messages and metrics.
    pub fn name(self) -> &'static str {
        ["writes", "queries", "readers", "requests", "commits"][self as usize]
    }
}

/// The memory that the tables of a store may use between them. Clones share it.
///
/// The default is one budget for the whole process: half of the machine's memory or of the cgroup's limit, or a third
/// of the rlimit on address space or data, whichever is least.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Accounts>);

#[derive(Debug)]
struct Accounts {
    total: usize,
    used: [AtomicUsize; Share::ALL.len()],
    /// The part of [`Share::Queries`] that live queries have.
    live: AtomicUsize,
    /// When each share last refused something that would have fitted in it alone, and how many more bytes that wanted.
    refused: Mutex<[Option<(Instant, usize)>; Share::ALL.len()]>,
}

impl Default for Budget {
    fn default() -> Self {
        static PROCESS: LazyLock<Budget> = LazyLock::new(|| Budget::new(default_budget()));
        PROCESS.clone()
    }
}

/// Clones are equal. Two budgets of one size are not.
impl PartialEq for Budget {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Budget {}

impl Budget {
    /// A budget of `bytes`.
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(Accounts {
            total: bytes,
            used: Default::default(),
            live: 0.into(),
            refused: Mutex::default(),
        }))
    }

    /// All of its bytes.
    pub fn total(&self) -> usize {
        self.0.total
    }

    /// The bytes that `share` may have.
    #[inline]
    pub fn limit(&self, share: Share) -> usize {
        self.0.total / [10, 2, 4, 10, 20][share as usize]
    }

    /// The bytes that `share` has.
    #[inline]
    pub fn used(&self, share: Share) -> usize {
        self.0.used[share as usize].load(Relaxed)
    }

    /// The bytes that `share` may yet take.
    pub fn free(&self, share: Share) -> usize {
        self.limit(share).saturating_sub(self.used(share))
    }

    /// Whether `share` has more than it may, so that its users should give some back.
    #[inline]
    pub fn is_exceeded(&self, share: Share) -> bool {
        self.used(share) > self.limit(share)
    }

    /// The bytes that must be given back for `share` to be within its limit, with room for what it has just refused.
    pub fn shortfall(&self, share: Share) -> usize {
        let refused = self.0.refused.lock()[share as usize].filter(|(time, _)| time.elapsed() < SHORTAGE);
        (self.used(share) + refused.map_or(0, |(_, wanted)| wanted)).saturating_sub(self.limit(share))
    }

    /// Whether `share` has a [shortfall](Self::shortfall).
    pub fn is_short(&self, share: Share) -> bool {
        self.shortfall(share) > 0
    }

    /// An empty reservation for a live query. Those cannot spill and do not end, so together they get only seven
    /// eighths of [`Share::Queries`], and other queries can always run.
    pub fn live_reservation(&self) -> Reservation {
        Reservation { budget: self.clone(), share: Share::Queries, bytes: 0, is_live: true }
    }

    /// An empty reservation.
    #[inline]
    pub fn reservation(&self, share: Share) -> Reservation {
        Reservation { budget: self.clone(), share, bytes: 0, is_live: false }
    }

    /// Reserves `bytes` for `what`, such as "the live query", or refuses.
    pub fn reserve(&self, share: Share, bytes: usize, what: &'static str) -> Result<Reservation, OverBudget> {
        let mut reservation = self.reservation(share);
        reservation.try_resize(bytes, what).map(|()| reservation)
    }
}

/// Bytes that count against a [`Budget`] until this is dropped.
#[derive(Debug)]
#[must_use = "dropping it gives the bytes back"]
pub struct Reservation {
    budget: Budget,
    share: Share,
    bytes: usize,
    is_live: bool,
}

/// The refusal of something that does not fit in a [`Budget`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{what} needs more than the {} that the memory budget of {} has left for {}",
    Size(*free), Size(*total), share.name()
)]
pub struct OverBudget {
    what: &'static str,
    free: usize,
    total: usize,
    share: Share,
}

struct Size(usize);

impl std::fmt::Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        bytesize::ByteSize(self.0 as u64).fmt(f)
    }
}

impl Reservation {
    /// Its size.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The budget that it counts against.
    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    #[inline]
    fn account(&self) -> &AtomicUsize {
        &self.budget.0.used[self.share as usize]
    }

    /// Records that `bytes` are in use, whether or not they fit.
    #[inline]
    pub fn resize(&mut self, bytes: usize) {
        if bytes != self.bytes {
            self.account().fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
            self.note_size(bytes);
        }
    }

    #[inline]
    fn note_size(&mut self, bytes: usize) {
        if self.is_live {
            self.budget.0.live.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
        }
        self.bytes = bytes;
    }

    /// Makes it `bytes` if they fit, or else leaves it and refuses `what`. Shrinking always succeeds.
    pub fn try_resize(&mut self, bytes: usize, what: &'static str) -> Result<(), OverBudget> {
        let Some(more) = bytes.checked_sub(self.bytes).filter(|&more| more > 0) else {
            self.resize(bytes);
            return Ok(());
        };
        let (limit, Accounts { total, live, refused, .. }) = (self.budget.limit(self.share), &*self.budget.0);
        let for_live =
            if self.is_live { (limit / 8 * 7).saturating_sub(live.load(Relaxed)) } else { usize::MAX };
        let room = |used: usize| limit.saturating_sub(used).min(for_live);
        match self.account().fetch_update(Relaxed, Relaxed, |used| (more <= room(used)).then(|| used + more))
        {
            Ok(_) => self.note_size(bytes),
            Err(used) => {
                if bytes <= limit {
                    refused.lock()[self.share as usize] = Some((Instant::now(), more));
                }
                return Err(OverBudget {
                    what,
                    free: self.bytes + room(used),
                    total: *total,
                    share: self.share,
                });
            }
        }
        Ok(())
    }
}

impl Drop for Reservation {
    #[inline]
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn live_queries_leave_room_for_others() {
        let budget = Budget::new(16 << 20);
        let (mut first, mut second) = (budget.live_reservation(), budget.live_reservation());
        first.try_resize(7 << 20, "one").unwrap();
        assert!(second.try_resize(1, "another").is_err());
        assert!(budget.reserve(Share::Queries, 1 << 20, "a third").is_ok());
        drop(first);
        second.try_resize(7 << 20, "another").unwrap();
    }

    #[test]
    fn a_share_is_short_only_until_what_it_refused_would_fit() {
        let budget = Budget::new(400);
        let mut held = budget.reserve(Share::Readers, 90, "some").unwrap();
        assert!(!budget.is_short(Share::Readers) && budget.reserve(Share::Readers, 30, "more").is_err());
        assert_eq!(budget.shortfall(Share::Readers), 20);
        held.resize(70);
        assert!(!budget.is_short(Share::Readers));
    }

    #[test]
    fn a_share_refuses_what_does_not_fit_and_leaves_the_others_alone() {
        let budget = Budget::new(8 << 20);
        let mut first = budget.reserve(Share::Queries, 3 << 20, "a query").unwrap();
        assert_eq!(
            budget.reserve(Share::Queries, 2 << 20, "the query").unwrap_err().to_string(),
            "the query needs more than the 1.0 MiB that the memory budget of 8.0 MiB has left for queries"
        );
        first.resize(5 << 20);
        assert!(budget.is_exceeded(Share::Queries));
        assert_eq!(budget.free(Share::Readers), 2 << 20);
        first.try_resize(9 << 19, "a query").expect("it shrinks");
        drop(first);
        assert_eq!(budget.used(Share::Queries), 0);
    }
}
