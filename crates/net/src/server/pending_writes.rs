//! The memory of writes that a server has received and not yet committed.
//!
//! A connection whose writes find no room is not read until there is some. Each table may take only half of the share,
//! so one that is stuck leaves room for the others. Small writes are counted apart, so that a large one which
//! arrives slowly does not hold them up.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use keyfold_runtime::{Budget, Reservation, Share};

/// A table with nothing pending is always given this much.
const SMALL: usize = 256 << 10;
/// A write is copied on its way to the log.
const COPIES: usize = 2;

/// One table's part of the share: that of its small writes, and that of its large ones.
#[derive(Default)]
pub(crate) struct PendingWrites([Arc<AtomicUsize>; 2]);

/// Room for some writes, until it is dropped.
pub(crate) struct WritePermit {
    memory: Reservation,
    of_table: Arc<AtomicUsize>,
}

impl PendingWrites {
    /// Room for `len` bytes of writes, if there is any now. One write that is larger than the share goes alone.
    #[inline]
    pub(crate) fn admit(&self, len: usize, budget: &Budget) -> Option<WritePermit> {
        let (limit, used) = (budget.limit(Share::Commits), budget.used(Share::Commits));
        let of_table = &self.0[usize::from(len > SMALL)];
        let fits = match of_table.load(Relaxed) {
            0 => len <= SMALL || used <= limit / 2 || used + len * COPIES <= limit,
            pending => pending + len * COPIES <= limit / 4 && used + len * COPIES <= limit,
        };
        fits.then(|| {
            let mut permit =
                WritePermit { memory: budget.reservation(Share::Commits), of_table: Arc::clone(of_table) };
            permit.resize(len);
            permit
        })
    }
}

impl WritePermit {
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
