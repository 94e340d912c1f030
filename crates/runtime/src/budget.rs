//! One limit on the memory of a store.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use crate::memory_limit::default_budget;

/// What memory is for. Each has a fixed part of the budget, so that none can starve another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    /// An eighth, for memtables. Past it they go to disk sooner. No write is refused.
    Writes,
    /// A half, for the state of queries. Past it a query spills, or is refused.
    Queries,
    /// A quarter, for what waits for readers: queued changes, old versions of tables and unsent answers. Past it
    /// slow readers lose what they hold.
    Readers,
    /// An eighth, for the keys and filters that a server's clients have sent. Past it a read is refused.
    Requests,
}

impl Share {
    /// All of them.
    pub const ALL: [Self; 4] = [Self::Writes, Self::Queries, Self::Readers, Self::Requests];

    /// Its name in messages and metrics.
    pub fn name(self) -> &'static str {
        ["writes", "queries", "readers", "requests"][self as usize]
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
        Self(Arc::new(Accounts { total: bytes, used: Default::default() }))
    }

    /// All of its bytes.
    pub fn total(&self) -> usize {
        self.0.total
    }

    /// The bytes that `share` may have.
    #[inline]
    pub fn limit(&self, share: Share) -> usize {
        self.0.total / [8, 2, 4, 8][share as usize]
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

    /// An empty reservation.
    #[inline]
    pub fn reservation(&self, share: Share) -> Reservation {
        Reservation { budget: self.clone(), share, bytes: 0 }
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
}

/// The refusal of something that does not fit in a [`Budget`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{what} needs {} of memory, and the memory budget of {} has {} left for {}",
    Size(*needed), Size(*total), Size(*free), share.name()
)]
pub struct OverBudget {
    what: &'static str,
    needed: usize,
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
            self.bytes = bytes;
        }
    }

    /// Makes it `bytes` if they fit, or else leaves it and refuses `what`. Shrinking always succeeds.
    pub fn try_resize(&mut self, bytes: usize, what: &'static str) -> Result<(), OverBudget> {
        let Some(more) = bytes.checked_sub(self.bytes).filter(|&more| more > 0) else {
            self.resize(bytes);
            return Ok(());
        };
        let (limit, total) = (self.budget.limit(self.share), self.budget.total());
        let fitting = |used: usize| used.checked_add(more).filter(|&after| after <= limit);
        match self.account().fetch_update(Relaxed, Relaxed, fitting) {
            Ok(_) => self.bytes = bytes,
            Err(used) => {
                let free = limit.saturating_sub(used.saturating_sub(self.bytes));
                return Err(OverBudget { what, needed: bytes, free, total, share: self.share });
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
    fn a_share_refuses_what_does_not_fit_and_leaves_the_others_alone() {
        let budget = Budget::new(8 << 20);
        let mut first = budget.reserve(Share::Queries, 3 << 20, "a query").unwrap();
        assert_eq!(
            budget.reserve(Share::Queries, 2 << 20, "the query").unwrap_err().to_string(),
            "the query needs 2.0 MiB of memory, and the memory budget of 8.0 MiB has 1.0 MiB left for queries"
        );
        first.resize(5 << 20);
        assert!(budget.is_exceeded(Share::Queries));
        assert_eq!(budget.free(Share::Readers), 2 << 20);
        first.try_resize(9 << 19, "a query").expect("it shrinks");
        drop(first);
        assert_eq!(budget.used(Share::Queries), 0);
    }
}
