//! What a table's layers count against the memory budget.
//!
//! The memtables and load buffers that the fold holds count against [`Share::Writes`]. One meter covers every page
//! of those memtables and of their snapshots. What it has beyond the fold's part is kept alive by old snapshots
//! alone, and counts against [`Share::Readers`].

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use keyfold_index::{Map, Meter, Run};
use keyfold_runtime::{Budget, Reservation, Share, is_address_space_limited};
use parking_lot::Mutex;

use crate::event_count::EventCount;
use crate::reclaim::{self, Holder, Offer};

/// What one write may cost while an older version is held: the page that it copies.
pub(crate) const PINNED_BYTES_PER_WRITE: u64 = 4096;

/// A smaller memtable is not worth a file, however short memory is.
const LEAST_FLUSH: usize = 8 << 10;

/// What a table's fold holds, in bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    /// The memtable that takes writes.
    pub(crate) memtable: usize,
    /// The memtable that is on its way into a checkpoint.
    pub(crate) frozen: usize,
    pub(crate) load: usize,
    /// False if the table has no disk, or the disk has just refused a write.
    pub(crate) can_flush: bool,
    /// An upper bound on all that the table has ever replaced. A snapshot keeps alive at most what this has grown
    /// by since it was taken.
    pub(crate) churn: u64,
}

pub(crate) struct MemoryAccount {
    budget: Budget,
    meter: Meter,
    events: Arc<EventCount>,
    ledger: Mutex<Ledger>,
    is_flush_requested: AtomicBool,
    was_scanned: AtomicBool,
}

struct Ledger {
    usage: Usage,
    /// Runs that the fold has replaced, and that snapshots may keep mapped.
    retired: Vec<Run>,
    writes: Reservation,
    readers: Reservation,
}

impl MemoryAccount {
    pub(crate) fn new(budget: &Budget, events: Arc<EventCount>) -> Arc<Self> {
        let (writes, readers) = (budget.reservation(Share::Writes), budget.reservation(Share::Readers));
        let account = Arc::new(Self {
            budget: budget.clone(),
            meter: Meter::default(),
            events,
            ledger: Mutex::new(Ledger { usage: Usage::default(), retired: Vec::new(), writes, readers }),
            is_flush_requested: false.into(),
            was_scanned: false.into(),
        });
        reclaim::register(Arc::downgrade(&account) as Weak<Self>);
        account
    }

    pub(crate) fn new_memtable(&self, lies_over_runs: bool) -> Map {
        Map::metered(&self.meter, lies_over_runs)
    }

    /// Only the fold calls this, whenever what it holds has changed.
    pub(crate) fn record(&self, usage: Usage) {
        let mut ledger = self.ledger.lock();
        ledger.usage = usage;
        ledger.writes.resize(usage.memtable + usage.frozen + usage.load);
        let pinned = ledger.pinned(&self.meter);
        ledger.readers.resize(pinned);
        drop(ledger);
        reclaim::start_if_exceeded(&self.budget, Share::Writes);
        reclaim::start_if_exceeded(&self.budget, Share::Readers);
    }

    /// Call it after dropping a snapshot's layers.
    pub(crate) fn record_release(&self) {
        let mut ledger = self.ledger.lock();
        // Growth is left to the fold: pages that it has just added would pass for a snapshot's here.
        let pinned = ledger.pinned(&self.meter).min(ledger.readers.bytes());
        ledger.readers.resize(pinned);
    }

    /// Counts a run that the fold no longer uses, until the last snapshot lets go of it. The system can drop a
    /// mapped file from memory at will, so it costs something only where address space is limited.
    pub(crate) fn retire(&self, run: &Run) {
        if is_address_space_limited() {
            self.ledger.lock().retired.push(run.clone());
        }
    }

    /// At most how many bytes a snapshot keeps alive, if it was taken when [`Usage::churn`] was `churn`, and how
    /// much that has grown since.
    pub(crate) fn pinned_since(&self, churn: u64) -> (usize, u64) {
        let ledger = self.ledger.lock();
        let growth = ledger.usage.churn.saturating_sub(churn);
        (ledger.readers.bytes().min(usize::try_from(growth).unwrap_or(usize::MAX)), growth)
    }

    /// Whether the memtable has been chosen to go to disk early, since the last call.
    pub(crate) fn take_flush_request(&self) -> bool {
        self.is_flush_requested.load(Ordering::Relaxed)
            && self.is_flush_requested.swap(false, Ordering::AcqRel)
    }

    /// Takes note that a query has read fields of the whole table, which it does faster from columns.
    pub(crate) fn record_scan(&self) {
        if !self.was_scanned.swap(true, Ordering::Relaxed) {
            self.events.wake_task();
        }
    }

    /// Whether one has since the last call of [`take_scanned`](Self::take_scanned).
    pub(crate) fn was_scanned(&self) -> bool {
        self.was_scanned.load(Ordering::Relaxed)
    }

    pub(crate) fn take_scanned(&self) -> bool {
        self.was_scanned.swap(false, Ordering::Relaxed)
    }

    /// Whether writes outrun the flushes in the background, so that writers must do their own.
    pub(crate) fn must_stall(&self) -> bool {
        let limit = self.budget.limit(Share::Writes);
        self.budget.used(Share::Writes) > limit.saturating_add(limit / 4)
    }
}

impl Ledger {
    fn pinned(&mut self, meter: &Meter) -> usize {
        self.retired.retain(Run::is_shared);
        let mapped: usize = self.retired.iter().map(|run| run.size() as usize).sum();
        mapped + meter.bytes().saturating_sub(self.usage.memtable + self.usage.frozen)
    }
}

impl Holder for MemoryAccount {
    fn account(&self) -> (&Budget, Share) {
        (&self.budget, Share::Writes)
    }

    fn offer(&self) -> Offer {
        let Usage { memtable, frozen, load, can_flush, .. } = self.ledger.lock().usage;
        let bytes = Some(memtable + load).filter(|&bytes| can_flush && bytes >= LEAST_FLUSH).unwrap_or(0);
        Offer { bytes, leaving: frozen, staleness: 0 }
    }

    fn release(&self) -> usize {
        let offered = self.offer().bytes;
        self.is_flush_requested.store(true, Ordering::Release);
        self.events.wake_task();
        offered
    }
}

/// Calls [`MemoryAccount::record_release`] when it is dropped.
pub(crate) struct ReleaseOnDrop(pub(crate) Arc<MemoryAccount>);

impl Drop for ReleaseOnDrop {
    fn drop(&mut self) {
        self.0.record_release();
    }
}
