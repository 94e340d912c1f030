//! Values that are too long for a page, kept where copying a page does not copy them.
//!
//! Unsafe because a writer appends to a chunk while snapshots read its earlier bytes. With
//! 100-byte values, a put under a snapshot then copies under a third of the bytes.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{ptr, slice};

use super::meter::Counted;
use crate::{MAX_VALUE_LEN, cpu};

const MIN_CHUNK: usize = 4096;

/// Where a value lies. It is good for the arena that made it, and for later clones of that arena.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub(super) struct Stored {
    chunk: u32,
    offset: u32,
    len: u32,
}

struct Chunk {
    /// How much has been handed out. Clones of a map may append to one chunk at once.
    claimed: AtomicUsize,
    bytes: Box<[MaybeUninit<UnsafeCell<u8>>]>,
    _counted: Counted,
}

// SAFETY: each byte is written once, by the thread that claimed it, before a `Stored` names it.
unsafe impl Sync for Chunk {}

impl Chunk {
    #[inline]
    fn claim(&self, len: usize) -> Option<usize> {
        let fits = |claimed: usize| Some(claimed + len).filter(|&end| end <= self.bytes.len());
        self.claimed.try_update(Ordering::Relaxed, Ordering::Relaxed, fits).ok()
    }
}

/// Append-only storage, shared between a map and its snapshots.
#[derive(Clone, Default)]
pub(super) struct Arena {
    chunks: Arc<[Arc<Chunk>]>,
    capacity: usize,
    live: usize,
}

impl Arena {
    /// Stores `parts`, one after another. Together they are at most [`MAX_VALUE_LEN`] long.
    #[inline]
    pub(super) fn push(&mut self, parts: &[&[u8]]) -> Stored {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        // Values of one round size would otherwise all start in the same few sets of the cache.
        let room = if len.is_multiple_of(1024) { len + cpu::CACHE_LINE } else { len };
        let offset =
            self.chunks.last().and_then(|chunk| chunk.claim(room)).unwrap_or_else(|| self.grow(room));
        let chunk = self.chunks.len() - 1;
        let mut to = self.chunks[chunk].bytes[offset..offset + len].as_ptr().cast::<u8>().cast_mut();
        for part in parts {
            // SAFETY: these `len` bytes are cells that this call alone has claimed.
            unsafe {
                ptr::copy_nonoverlapping(part.as_ptr(), to, part.len());
                to = to.add(part.len());
            }
        }
        self.live += len;
        Stored { chunk: chunk as u32, offset: offset as u32, len: len as u32 }
    }

    /// Adds a chunk whose first `len` bytes are claimed. Sizes grow geometrically, so chunks are few.
    #[cold]
    fn grow(&mut self, len: usize) -> usize {
        let size = (self.capacity / 8).clamp(MIN_CHUNK, MAX_VALUE_LEN).max(len);
        let bytes = Box::new_uninit_slice(size / len * len);
        let chunk = Chunk { claimed: AtomicUsize::new(len), _counted: Counted::new(bytes.len()), bytes };
        self.capacity += chunk.bytes.len();
        self.chunks = self.chunks.iter().cloned().chain([Arc::new(chunk)]).collect();
        0
    }

    #[inline]
    pub(super) fn get(&self, stored: Stored) -> &[u8] {
        let bytes =
            &self.chunks[stored.chunk as usize].bytes[stored.offset as usize..][..stored.len as usize];
        // SAFETY: a map keeps its pages with the arena that their `Stored`s came from, so `push` has
        // written these bytes, and nothing writes them again.
        unsafe { slice::from_raw_parts(bytes.as_ptr().cast(), bytes.len()) }
    }

    #[inline]
    pub(super) fn prefetch(&self, stored: Stored) {
        let value = self.get(stored);
        cpu::prefetch(value.as_ptr(), if value.len() <= 512 { value.len() } else { 1 });
    }

    /// Notes that this version of the map no longer needs a value.
    #[inline]
    pub(super) fn release(&mut self, stored: Stored) {
        self.live -= stored.len as usize;
    }

    /// Whether so little is live that copying it to a new arena pays, when that also copies
    /// `page_bytes` of pages.
    #[inline]
    pub(super) fn is_wasteful(&self, page_bytes: usize) -> bool {
        self.capacity > 2 * self.live + self.live / 2 + page_bytes + 4 * MIN_CHUNK
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.capacity
    }
}
