//! A page of the tree: one counted allocation, little larger than what it holds.
//!
//! ```text
//! [header] [head: u32] × len [slot: u32] × (len + 1) [prefix] [suffix, payload] × len
//! ```
//!
//! The prefix is what all the keys share, and a head is the first four bytes of a suffix. A slot
//! is `start << 8 | kind << 6 | payload length`, with `start` counted from the prefix. In a branch
//! the payloads are child pages, and the first entry has no key: it takes all below the second.
//!
//! Unsafe because the count, the arrays and the children share one allocation, so that a page
//! costs one wait for memory and one `memcpy`. Among a million keys, that makes puts and gets over
//! three times as fast as `BTreeMap`'s, in under half the memory.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::atomic::{self, AtomicUsize};
use std::{mem, slice};

use super::arena::Stored;
use super::meter;
use crate::{cpu, key};

/// The longest value that lies in a page.
pub(super) const MAX_INLINE: usize = 63;

/// Sizes are multiples of this, so that most puts find room.
const GRAIN: usize = 128;
/// The most cache lines of a page that are asked for ahead of use.
const MAX_PREFETCH: usize = 64;
const HEADER: usize = size_of::<Header>();

const INLINE: u32 = 0 << 6;
const MARKER: u32 = 1 << 6;
const STORED: u32 = 2 << 6;
const CHILD: u32 = 3 << 6;

#[repr(C)]
struct Header {
    owners: AtomicUsize,
    /// The [`key::word`] at the start of the prefix.
    prefix_word: u64,
    size: u32,
    prefix_len: u16,
    len: u8,
    /// 0 for a leaf.
    level: u8,
}

/// What a key leads to.
#[derive(Clone, Copy)]
pub(super) enum Payload<'a> {
    Inline(&'a [u8]),
    Marker,
    Stored(Stored),
    Child(&'a Page),
}

impl Payload<'_> {
    /// The low byte of its slot.
    #[inline(always)]
    fn tag(self) -> u32 {
        match self {
            Self::Inline(value) => {
                assert!(value.len() <= MAX_INLINE);
                INLINE | value.len() as u32
            }
            Self::Marker => MARKER,
            Self::Stored(_) => STORED | size_of::<Stored>() as u32,
            Self::Child(_) => CHILD | size_of::<Page>() as u32,
        }
    }

    /// Returns the end of what it wrote.
    ///
    /// # Safety
    /// `to` must have room for the length in [`Self::tag`].
    #[inline(always)]
    unsafe fn write(self, to: *mut u8) -> *mut u8 {
        // SAFETY: the caller gives the room, and `Stored` and `Page` need no alignment.
        unsafe {
            match self {
                Self::Inline(value) => return write(to, value),
                Self::Marker => {}
                Self::Stored(stored) => to.cast::<Stored>().write(stored),
                Self::Child(child) => to.cast::<Page>().write(child.clone()),
            }
            to.add(payload_len(self.tag()))
        }
    }
}

/// Returns the end of what it wrote.
///
/// # Safety
/// `to` must have room for `bytes`, which nothing else refers to.
#[inline(always)]
unsafe fn write(to: *mut u8, bytes: &[u8]) -> *mut u8 {
    // SAFETY: the caller gives the room.
    unsafe {
        key::copy(slice::from_raw_parts_mut(to.cast::<mem::MaybeUninit<u8>>(), bytes.len()), bytes);
        to.add(bytes.len())
    }
}

/// The [`key::word`] at the start of a key in two parts.
#[inline(always)]
fn word([front, back]: [&[u8]; 2]) -> u64 {
    key::word(front, 0) | key::word(back, 0).unbounded_shr(8 * front.len() as u32)
}

#[inline(always)]
fn payload_len(slot: u32) -> usize {
    slot as usize & MAX_INLINE
}

#[inline(always)]
fn start(slot: u32) -> usize {
    slot as usize >> 8
}

/// An entry on its way into a new page. Its key is `front` followed by `back`.
#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    pub front: &'a [u8],
    pub back: &'a [u8],
    pub payload: Payload<'a>,
}

impl<'a> Item<'a> {
    pub(super) fn key_len(&self) -> usize {
        self.front.len() + self.back.len()
    }

    /// How many bytes the two keys share at the front.
    #[inline]
    pub(super) fn shared_len(&self, other: &Self) -> usize {
        if ptr::eq(self.front, other.front) {
            return self.front.len() + key::shared_len(self.back, other.back);
        }
        // Compares the longest stretches that lie in one part of each key.
        let mut shared = 0;
        loop {
            let [ours, theirs] = [self, other].map(|item| match item.key_after(shared) {
                [[], part] | [part, _] => part,
            });
            match key::shared_len(ours, theirs) {
                0 => return shared,
                more => shared += more,
            }
        }
    }

    /// The first `len` bytes of the key.
    #[inline]
    pub(super) fn key_before(&self, len: usize) -> [&'a [u8]; 2] {
        let in_front = len.min(self.front.len());
        [&self.front[..in_front], &self.back[..len - in_front]]
    }

    /// The key without its first `len` bytes.
    #[inline]
    fn key_after(&self, len: usize) -> [&'a [u8]; 2] {
        let in_front = len.min(self.front.len());
        [&self.front[in_front..], &self.back[len - in_front..]]
    }
}

/// A shared handle on a page. Writing through it copies the page first if others hold it.
///
/// Packed, so that it can lie at any offset of its parent.
#[repr(C, packed)]
pub(super) struct Page {
    header: NonNull<Header>,
    /// How many cache lines to prefetch. It is here because the size is known too late.
    lines: u8,
}

// SAFETY: as for `Arc`: a page is written only through its sole handle, and the count is atomic.
unsafe impl Send for Page {}
// SAFETY: as above.
unsafe impl Sync for Page {}

impl Page {
    fn layout(size: usize) -> Layout {
        Layout::from_size_align(size, align_of::<Header>()).expect("a page is small")
    }

    /// A page with no entries whose first slot is not yet written, so not yet fit to read.
    #[inline]
    fn allocate(used: usize, level: u8, prefix_len: usize, prefix_word: u64) -> Self {
        assert!(used < 1 << 24);
        let size = used.next_multiple_of(GRAIN);
        let prefix_len = u16::try_from(prefix_len).expect("keys are within their limit");
        meter::count_allocated(size);
        // SAFETY: the size is not zero, and has room for the header.
        unsafe {
            let Some(header) = NonNull::new(alloc::alloc(Self::layout(size)).cast::<Header>()) else {
                alloc::handle_alloc_error(Self::layout(size))
            };
            header.write(Header {
                owners: AtomicUsize::new(1),
                prefix_word,
                size: size as u32,
                prefix_len,
                len: 0,
                level,
            });
            Self { header, lines: (size / cpu::CACHE_LINE + 1).min(MAX_PREFETCH) as u8 }
        }
    }

    /// A page of `items`, which are in order. Those of a branch, and only those, are children.
    pub(super) fn build(level: u8, items: &[Item<'_>]) -> Self {
        assert!(items.len() <= cpu::MAX_HEADS);
        let keyless = usize::from(level > 0);
        let prefix = match &items[keyless..] {
            [] => [&[][..]; 2],
            keyed @ [first, ..] => first.key_before(first.shared_len(&keyed[keyed.len() - 1])),
        };
        let prefix_len = prefix[0].len() + prefix[1].len();
        let mut data_len = prefix_len;
        for (at, item) in items.iter().enumerate() {
            assert!(matches!(item.payload, Payload::Child(_)) == (level > 0));
            let suffix_len = if at < keyless { 0 } else { item.key_len().strict_sub(prefix_len) };
            data_len += suffix_len + payload_len(item.payload.tag());
        }
        let page = Self::allocate(HEADER + 8 * items.len() + 4 + data_len, level, prefix_len, word(prefix));
        // SAFETY: the page is ours alone, and what is written below adds up to `data_len`.
        unsafe {
            let heads = page.base().add(HEADER).cast::<u32>();
            let slots = heads.add(items.len());
            let data = slots.add(items.len() + 1).cast::<u8>();
            let mut end = write(write(data, prefix[0]), prefix[1]);
            for (at, item) in items.iter().enumerate() {
                let suffix = if at < keyless { [&[][..]; 2] } else { item.key_after(prefix_len) };
                heads.add(at).write((word(suffix) >> 32) as u32);
                slots.add(at).write((end.offset_from(data) as u32) << 8 | item.payload.tag());
                end = item.payload.write(write(write(end, suffix[0]), suffix[1]));
            }
            slots.add(items.len()).write((data_len as u32) << 8);
            (*page.base().cast::<Header>()).len = items.len() as u8;
        }
        page
    }

    #[inline(always)]
    fn base(&self) -> *mut u8 {
        { self.header }.as_ptr().cast()
    }

    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: the handle keeps the page alive.
        unsafe { { self.header }.as_ref() }
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.header().len.into()
    }

    /// The height above the leaves.
    #[inline(always)]
    pub(super) fn level(&self) -> u8 {
        self.header().level
    }

    /// The bytes allocated.
    #[inline(always)]
    pub(super) fn size(&self) -> usize {
        self.header().size as usize
    }

    #[inline(always)]
    pub(super) fn heads(&self) -> &[u32] {
        // SAFETY: the layout puts `len` aligned heads here.
        unsafe { slice::from_raw_parts(self.base().add(HEADER).cast(), self.len()) }
    }

    #[inline(always)]
    fn slots(&self) -> &[u32] {
        // SAFETY: the layout puts `len + 1` aligned slots here.
        unsafe { slice::from_raw_parts(self.base().add(HEADER + 4 * self.len()).cast(), self.len() + 1) }
    }

    #[inline(always)]
    fn data_offset(&self) -> usize {
        HEADER + 8 * self.len() + 4
    }

    #[inline(always)]
    fn data(&self, offset: usize) -> *mut u8 {
        self.base().wrapping_add(self.data_offset() + offset)
    }

    #[inline(always)]
    fn used(&self) -> usize {
        self.data_offset() + start(self.slots()[self.len()])
    }

    #[inline(always)]
    pub(super) fn prefix(&self) -> &[u8] {
        // SAFETY: the data opens with the prefix.
        unsafe { slice::from_raw_parts(self.data(0), self.header().prefix_len.into()) }
    }

    #[inline(always)]
    pub(super) fn prefix_word(&self) -> u64 {
        self.header().prefix_word
    }

    /// The entries in `range`: each key without the prefix, and its payload.
    #[inline(always)]
    pub(super) fn entries(
        &self,
        range: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = (&[u8], Payload<'_>)> {
        let data = self.data(0);
        self.slots()[range.start..range.end + 1].array_windows().map(move |&[slot, next]| {
            // SAFETY: an entry runs from its slot's start to the next one's, and ends with what
            // `Payload::write` put there, which the slot's tag describes.
            unsafe {
                let bytes = data.add(start(next) - payload_len(slot));
                let payload = if slot & CHILD == INLINE {
                    Payload::Inline(slice::from_raw_parts(bytes, payload_len(slot)))
                } else {
                    // Not rare, but saying so keeps a jump table out of every loop.
                    std::hint::cold_path();
                    match slot & CHILD {
                        MARKER => Payload::Marker,
                        STORED => Payload::Stored(bytes.cast::<Stored>().read()),
                        _ => Payload::Child(&*bytes.cast::<Page>()),
                    }
                };
                (
                    slice::from_raw_parts(
                        data.add(start(slot)),
                        start(next) - payload_len(slot) - start(slot),
                    ),
                    payload,
                )
            }
        })
    }

    #[inline(always)]
    pub(super) fn suffix(&self, at: usize) -> &[u8] {
        self.entries(at..at + 1).next().expect("one entry").0
    }

    #[inline(always)]
    pub(super) fn payload(&self, at: usize) -> Payload<'_> {
        self.entries(at..at + 1).next().expect("one entry").1
    }

    #[inline(always)]
    fn child_ptr(&self, at: usize) -> *mut Page {
        assert!(self.level() > 0);
        self.data(start(self.slots()[at + 1]) - size_of::<Page>()).cast()
    }

    #[inline(always)]
    pub(super) fn child(&self, at: usize) -> &Page {
        // SAFETY: each entry of a branch ends with a child.
        unsafe { &*self.child_ptr(at) }
    }

    #[inline(always)]
    pub(super) fn child_mut(&mut self, at: usize) -> &mut Page {
        if !self.is_unique() {
            *self = self.copy();
        }
        // SAFETY: as in `child`, and nobody else holds this page.
        unsafe { &mut *self.child_ptr(at) }
    }

    fn children(&self) -> impl Iterator<Item = &Page> {
        (0..if self.level() > 0 { self.len() } else { 0 }).map(|at| self.child(at))
    }

    #[inline(always)]
    pub(super) fn items(&self) -> impl Iterator<Item = Item<'_>> {
        let front = self.prefix();
        self.entries(0..self.len()).map(move |(back, payload)| Item { front, back, payload })
    }

    /// Starts loading the page, without reading any of it.
    #[inline(always)]
    pub(super) fn prefetch(&self) {
        cpu::prefetch(self.base(), usize::from(self.lines) * cpu::CACHE_LINE);
    }

    /// Starts loading what a search of a leaf reads first.
    #[inline(always)]
    pub(super) fn prefetch_heads(&self) {
        cpu::prefetch(self.base(), 6 * cpu::CACHE_LINE);
    }

    #[inline(always)]
    pub(super) fn prefetch_entry(&self, at: usize) {
        cpu::prefetch(self.data(start(self.slots()[at])), 2 * cpu::CACHE_LINE);
    }

    #[inline(always)]
    fn is_unique(&self) -> bool {
        self.header().owners.load(atomic::Ordering::Acquire) == 1
    }

    /// Takes one more share in each child, for a copy of this page's bytes.
    fn share_children(&self) {
        self.children().for_each(|child| cpu::prefetch(child.base(), 1));
        self.children().for_each(|child| mem::forget(child.clone()));
    }

    fn copy(&self) -> Self {
        let copy = Self::allocate(self.size(), self.level(), self.prefix().len(), self.prefix_word());
        self.share_children();
        // SAFETY: the copy is ours alone and as large, and it owns the shares just taken.
        unsafe {
            ptr::copy_nonoverlapping(self.base().add(HEADER), copy.base().add(HEADER), self.used() - HEADER);
            (*copy.base().cast::<Header>()).len = self.header().len;
        }
        copy
    }

    /// Gives entry `at` of a leaf another value.
    #[inline]
    pub(super) fn replace(&mut self, at: usize, key: &[u8], payload: Payload<'_>) {
        assert!(self.level() == 0 && !matches!(payload, Payload::Child(_)));
        let (next, slot) = (self.slots()[at + 1], self.slots()[at]);
        if slot & 0xff != payload.tag() {
            self.remove(at);
            return self.insert(at, key, payload);
        }
        if !self.is_unique() {
            *self = self.copy();
        }
        // SAFETY: the page is ours alone, and the old payload has the same length and owns nothing.
        unsafe { payload.write(self.data(start(next) - payload_len(slot))) };
    }

    /// Adds an entry before entry `at`. `key` must start with the prefix.
    #[inline]
    pub(super) fn insert(&mut self, at: usize, key: &[u8], payload: Payload<'_>) {
        assert!(matches!(payload, Payload::Child(_)) == (self.level() > 0) && self.len() < cpu::MAX_HEADS);
        let (len, prefix_len, tag) = (self.len(), self.prefix().len(), payload.tag());
        let suffix = &key[prefix_len..];
        let added = suffix.len() + payload_len(tag);
        let entry_start = start(self.slots()[at]);
        let (head, slot) = (HEADER + 4 * at, HEADER + 4 * (len + at));
        let (entry, used) = (self.data_offset() + entry_start, self.used());
        self.rewrite(used + 8 + added, len + 1, |from, to| {
            // SAFETY: `to` has room for the three stretches with their gaps. The last is moved first,
            // since `to` may be `from`.
            unsafe {
                ptr::copy(from.add(entry), to.add(entry + 8 + added), used - entry);
                ptr::copy(from.add(slot), to.add(slot + 8), entry - slot);
                ptr::copy(from.add(head), to.add(head + 4), slot - head);
                if from != to {
                    ptr::copy_nonoverlapping(from.add(HEADER), to.add(HEADER), head - HEADER);
                }
                to.add(head).cast::<u32>().write(key::head(key, prefix_len));
                to.add(slot + 4).cast::<u32>().write((entry_start as u32) << 8 | tag);
                payload.write(write(to.add(entry + 8), suffix));
                let later = slice::from_raw_parts_mut(to.add(slot + 8).cast::<u32>(), len + 1 - at);
                later.iter_mut().for_each(|slot| *slot += (added as u32) << 8);
            }
        });
    }

    /// Removes entry `at` of a leaf.
    #[inline]
    pub(super) fn remove(&mut self, at: usize) {
        assert!(self.level() == 0);
        let len = self.len();
        let removed = start(self.slots()[at + 1]) - start(self.slots()[at]);
        let (head, slot) = (HEADER + 4 * at, HEADER + 4 * (len + at));
        let (entry, used) = (self.data_offset() + start(self.slots()[at]), self.used());
        self.rewrite(used - 8 - removed, len - 1, |from, to| {
            // SAFETY: `to` has room for the stretches that stay. The first is moved first, since `to`
            // may be `from`.
            unsafe {
                if from != to {
                    ptr::copy_nonoverlapping(from.add(HEADER), to.add(HEADER), head - HEADER);
                }
                ptr::copy(from.add(head + 4), to.add(head), slot - head - 4);
                ptr::copy(from.add(slot + 4), to.add(slot - 4), entry - slot - 4);
                ptr::copy(from.add(entry + removed), to.add(entry - 8), used - entry - removed);
                let later = slice::from_raw_parts_mut(to.add(slot - 4).cast::<u32>(), len - at);
                later.iter_mut().for_each(|slot| *slot -= (removed as u32) << 8);
            }
        });
    }

    /// Has `write` turn this page into one of `used` bytes and `len` entries that keeps every child.
    /// It is given the old bytes and the new, which are the same if the page is unshared and fits.
    #[inline(always)]
    fn rewrite(&mut self, used: usize, len: usize, write: impl FnOnce(*mut u8, *mut u8)) {
        if self.is_unique() && (used..used + 2 * GRAIN).contains(&self.size()) {
            write(self.base(), self.base());
        } else {
            let page = Self::allocate(used, self.level(), self.prefix().len(), self.prefix_word());
            write(self.base(), page.base());
            if self.is_unique() {
                // SAFETY: the page is ours alone. Emptying it hands its children to the new one.
                unsafe { (*self.base().cast::<Header>()).len = 0 };
            } else {
                self.share_children();
            }
            *self = page;
        }
        // SAFETY: the page is ours alone, and `write` has laid out this many entries.
        unsafe { (*self.base().cast::<Header>()).len = len as u8 };
    }

    /// # Safety
    /// This must be the last handle, and is not to be used again.
    unsafe fn free(&mut self) {
        self.children().for_each(|child| cpu::prefetch(child.base(), 1));
        meter::count_freed(self.size());
        // SAFETY: the page owns one share in each child, and was allocated with this layout.
        unsafe {
            if self.level() > 0 {
                (0..self.len()).for_each(|at| self.child_ptr(at).drop_in_place());
            }
            alloc::dealloc(self.base(), Self::layout(self.size()));
        }
    }
}

impl Clone for Page {
    #[inline]
    fn clone(&self) -> Self {
        if self.header().owners.fetch_add(1, atomic::Ordering::Relaxed) > isize::MAX as usize {
            std::process::abort();
        }
        Self { ..*self }
    }
}

impl Drop for Page {
    #[inline]
    fn drop(&mut self) {
        // Looking first saves a locked instruction on most pages.
        if self.is_unique() || self.header().owners.fetch_sub(1, atomic::Ordering::AcqRel) == 1 {
            // SAFETY: that was the last share.
            unsafe { self.free() };
        }
    }
}
