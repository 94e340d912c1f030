//! Keeps the memory of freed pages for the next that are made.
//!
//! A map that gets a snapshot after each batch copies and frees about as many pages each time. The system's allocator
//! merges and splits those blocks, at a cache miss for each neighbour.
//!
//! Unsafe because it holds raw allocations. The allocator otherwise takes a tenth of a live query's time.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::cell::RefCell;
use std::mem::{self, ManuallyDrop};
use std::ptr::NonNull;

/// The sizes of pages are multiples of this, so that most puts find room.
pub(super) const GRAIN: usize = 128;
/// Larger pages are rare.
const MOST_GRAINS: usize = 32;

thread_local! {
    /// It has no destructor, since a map may be dropped by another's.
    static LENT: RefCell<ManuallyDrop<SparePages>> = const { RefCell::new(ManuallyDrop::new(SparePages::new())) };
}

/// The memory of some freed pages of [maps](crate::Map). Dropping it frees them.
#[derive(Debug, Default)]
pub struct SparePages {
    /// By their size in grains.
    blocks: Vec<Vec<Block>>,
    bytes: usize,
    most_bytes: usize,
}

impl SparePages {
    const fn new() -> Self {
        Self { blocks: Vec::new(), bytes: 0, most_bytes: 0 }
    }

    /// Runs `work`. The pages that it makes on this thread come from here, and up to `most_bytes` of those that it frees
    /// are kept.
    pub fn lend<T>(&mut self, most_bytes: usize, work: impl FnOnce() -> T) -> T {
        struct Loan<'a>(&'a mut SparePages);

        impl Drop for Loan<'_> {
            fn drop(&mut self) {
                LENT.with_borrow_mut(|lent| mem::swap(self.0, lent));
            }
        }

        if self.bytes > 2 * most_bytes {
            *self = Self::new();
        }
        self.most_bytes = most_bytes;
        LENT.with_borrow_mut(|lent| mem::swap(self, lent));
        let _loan = Loan(self);
        work()
    }
}

/// Uninitialised memory for one page, aligned to eight bytes.
#[derive(Debug)]
pub(super) struct Block {
    start: NonNull<u8>,
    size: usize,
}

// SAFETY: it owns its memory.
unsafe impl Send for Block {}

impl Block {
    fn layout(size: usize) -> Layout {
        Layout::from_size_align(size, 8).expect("a page is small")
    }

    /// The start of `size` bytes, which is a multiple of [`GRAIN`]. They are freed by [`release`](Self::release).
    #[inline]
    pub(super) fn allocate(size: usize) -> NonNull<u8> {
        assert!(size > 0 && size.is_multiple_of(GRAIN));
        let spare = LENT.with_borrow_mut(|lent| {
            let block = lent.blocks.get_mut(size / GRAIN)?.pop()?;
            lent.bytes -= size;
            Some(ManuallyDrop::new(block).start)
        });
        // SAFETY: the size is not zero.
        let fresh = || NonNull::new(unsafe { alloc::alloc(Self::layout(size)) });
        spare.or_else(fresh).unwrap_or_else(|| alloc::handle_alloc_error(Self::layout(size)))
    }

    /// # Safety
    /// `start` must have come from [`allocate`](Self::allocate) for this `size`, and is not to be used again.
    #[inline]
    pub(super) unsafe fn release(start: NonNull<u8>, size: usize) {
        let block = Self { start, size };
        LENT.with_borrow_mut(|lent| {
            if lent.bytes + size <= lent.most_bytes && size / GRAIN <= MOST_GRAINS {
                lent.blocks.resize_with(MOST_GRAINS + 1, Vec::new);
                lent.blocks[size / GRAIN].push(block);
                lent.bytes += size;
            }
        });
    }
}

impl Drop for Block {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), Self::layout(self.size)) };
    }
}

#[test]
fn snapshots_keep_their_rows_while_pages_are_used_again() {
    use std::collections::BTreeMap;

    use quickcheck::{Gen, QuickCheck};

    fn agrees(batches: Vec<Vec<(u16, Option<u8>)>>) -> bool {
        let (mut spares, mut map, mut model) = (SparePages::default(), crate::Map::new(), BTreeMap::new());
        batches.into_iter().all(|batch| {
            let before = (map.snapshot(), model.clone());
            let is_right = spares.lend(4 << 10, || {
                for (key, len) in batch.into_iter().map(|(key, len)| ((key % 512).to_be_bytes(), len)) {
                    match len.map(|len| vec![len; usize::from(len % 64)]) {
                        Some(value) => _ = (map.put(key, &value), model.insert(key, value)),
                        None => _ = (map.remove(key), model.remove(&key)),
                    }
                }
                [before, (map.snapshot(), model.clone())].iter().all(|(map, model)| {
                    let mut visited = Vec::new();
                    map.visit(&[1], &mut |key, _| (visited.push(key.concat()), true).1);
                    visited.iter().eq(model.keys().filter(|key| key[0] == 1))
                        && map.len() == model.len()
                        && model.iter().all(|(key, value)| map.get(key) == Some(value))
                })
            });
            is_right && spares.bytes <= 4 << 10
        })
    }
    QuickCheck::new().rng(Gen::from_size_and_seed(50, 1)).tests(20).quickcheck(agrees as fn(_) -> _);
}
