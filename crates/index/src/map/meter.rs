//! Counts the memory of a map together with its snapshots.
//!
//! A page has no room to say whose it is. So allocations are first counted on the thread, and each call on a map
//! ends by moving that count to the map's meter.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

thread_local! {
    /// Bytes allocated less bytes freed, wrapping, in the current call on a map.
    static UNRECORDED: Cell<usize> = const { Cell::new(0) };
}

/// The memory of some [maps](crate::Map::metered) and all their snapshots, with shared pages counted once. What it
/// has beyond the maps' own [`heap_bytes`](crate::Map::heap_bytes) is kept alive by snapshots alone. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Meter(Arc<AtomicUsize>);

impl Meter {
    /// The bytes that are allocated now.
    pub fn bytes(&self) -> usize {
        // Another thread may record freeing a page just before its allocation is recorded.
        self.0.load(Relaxed).cast_signed().max(0).cast_unsigned()
    }
}

#[inline(always)]
pub(super) fn count_allocated(bytes: usize) {
    UNRECORDED.set(UNRECORDED.get().wrapping_add(bytes));
}

#[inline(always)]
pub(super) fn count_freed(bytes: usize) {
    UNRECORDED.set(UNRECORDED.get().wrapping_sub(bytes));
}

/// Counts some bytes for as long as it lives.
pub(super) struct Counted(usize);

impl Counted {
    pub(super) fn new(bytes: usize) -> Self {
        count_allocated(bytes);
        Self(bytes)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        count_freed(self.0);
    }
}

/// A map's meter, if it has one. It also records when it is dropped.
#[derive(Clone)]
pub(super) struct Recorder(pub(super) Option<Meter>);

impl Recorder {
    #[inline(always)]
    pub(super) fn record(&self) {
        let bytes = UNRECORDED.replace(0);
        if let Some(meter) = self.0.as_ref().filter(|_| bytes != 0) {
            meter.0.fetch_add(bytes, Relaxed);
        }
    }
}

impl Drop for Recorder {
    #[inline]
    fn drop(&mut self) {
        self.record();
    }
}
