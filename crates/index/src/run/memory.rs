//! Memory that costs nothing until it is touched, which is why a run opens as fast at any size.
//!
//! Unsafe because a file can change under its map. A run of a million keys opens within a few
//! microseconds of one of a thousand.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bytes::Bytes;
use memmap2::Mmap;

/// A read-only map of a whole file. Clones share it.
#[derive(Clone)]
pub(super) struct Mapping(pub(super) Arc<Mmap>);

impl Mapping {
    pub(super) fn bytes(&self) -> Bytes {
        Bytes::from_owner(self.clone())
    }

    /// Takes `range` out of the process's resident memory. It stays in the system's cache.
    pub(super) fn release(&self, range: Range<usize>) {
        #[cfg(unix)]
        // SAFETY: the map is shared and read-only, so a later read finds the same bytes again.
        // A failure only leaves the pages resident.
        let _ = unsafe {
            self.0.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, range.start, range.len())
        };
        let _ = range;
    }
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub(super) fn zeroed_words(len: usize) -> Box<[AtomicU64]> {
    // SAFETY: zero bytes are a valid `AtomicU64`.
    unsafe { Box::new_zeroed_slice(len).assume_init() }
}
