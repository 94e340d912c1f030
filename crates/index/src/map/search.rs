//! Finding keys in the tree, singly or several at once.

use std::cmp::Ordering;
use std::hint::select_unpredictable;
use std::ops::Range;

use super::page::Page;
use crate::{BATCH, cpu, key};

impl Page {
    /// Where `key` is in a leaf, or else where it would go.
    #[inline(always)]
    pub(super) fn search(&self, key: &[u8]) -> Result<usize, usize> {
        self.choose(self.candidates(0, key), key)
    }

    /// Which child of a branch covers `key`.
    #[inline(always)]
    pub(super) fn route(&self, key: &[u8]) -> usize {
        self.choose_child(self.candidates(1, key), key)
    }

    #[inline(always)]
    pub(super) fn covers(&self, key: &[u8]) -> bool {
        let prefix = self.prefix();
        match prefix.len() {
            // One comparison, with no branch on the length, which varies from page to page.
            len @ ..=8 => {
                (key.len() >= len)
                    & ((key::word(key, 0) ^ self.prefix_word()).unbounded_shr(64 - 8 * len as u32) == 0)
            }
            _ => key::starts_with(key, prefix),
        }
    }

    /// The entries, from `first` on, that have the head of `key`. An empty range says where it would go.
    #[inline(always)]
    fn candidates(&self, first: usize, key: &[u8]) -> Range<usize> {
        if !self.covers(key) {
            let at = if key::compare(key, self.prefix()).is_lt() { first } else { self.len() };
            return at..at;
        }
        let ties = cpu::equal_range(self.heads(), key::head(key, self.prefix().len()));
        ties.start.max(first)..ties.end.max(first)
    }

    #[inline(always)]
    fn choose(&self, candidates: Range<usize>, key: &[u8]) -> Result<usize, usize> {
        let (mut low, mut high) = (candidates.start, candidates.end);
        while low < high {
            let middle = (low + high) / 2;
            let (theirs, ours) = (self.suffix(middle), &key[self.prefix().len()..]);
            // The heads are equal, so a suffix that fits in one is a prefix of the other.
            let order = if ours.len().min(theirs.len()) <= 4 {
                theirs.len().cmp(&ours.len())
            } else {
                key::compare(theirs, ours)
            };
            if order == Ordering::Equal {
                return Ok(middle);
            }
            (low, high) = select_unpredictable(order == Ordering::Less, (middle + 1, high), (low, middle));
        }
        Err(low)
    }

    #[inline(always)]
    fn choose_child(&self, candidates: Range<usize>, key: &[u8]) -> usize {
        self.choose(candidates, key).unwrap_or_else(|above| above - 1)
    }

    /// The leaf below this page that covers `key`. In a tree that is too large for the cache, each
    /// of the lower pages is asked for whole, so that it costs one wait.
    #[inline(always)]
    pub(super) fn leaf(&self, key: &[u8], is_large: bool) -> &Page {
        let mut page = self;
        for level in (0..self.level()).rev() {
            page = page.child(page.route(key));
            if is_large && level <= 1 {
                page.prefetch();
            }
        }
        page
    }

    /// Like [`Self::leaf`], but copies the branches on the way that a snapshot shares.
    #[inline(always)]
    pub(super) fn leaf_mut(&mut self, key: &[u8], is_large: bool) -> &mut Page {
        let mut page = self;
        for level in (0..page.level()).rev() {
            page = page.child_mut(page.route(key));
            if is_large && level <= 1 {
                page.prefetch();
            }
        }
        page
    }

    /// The leaves below this page that cover each of up to [`BATCH`] keys. The keys descend a level
    /// at a time, so that their waits for memory overlap.
    #[inline(always)]
    pub(super) fn leaves(&self, keys: &[&[u8]]) -> [&Page; BATCH] {
        let mut pages = [self; BATCH];
        for level in (1..=self.level()).rev() {
            for (page, key) in pages.iter_mut().zip(keys) {
                *page = page.child(page.route(key));
                match level {
                    1 => page.prefetch_heads(),
                    2 => page.prefetch(),
                    _ => {}
                }
            }
        }
        pages
    }

    /// Calls `visit` with every key below this page, without touching a value.
    pub(super) fn for_each_key(&self, key: &mut key::Buffer, visit: &mut impl FnMut(&[u8])) {
        if self.level() > 0 {
            return (0..self.len()).for_each(|at| self.child(at).for_each_key(key, visit));
        }
        self.prefetch();
        key.set_tail(0, self.prefix());
        for (suffix, _) in self.entries(0..self.len()) {
            key.set_tail(self.prefix().len(), suffix);
            visit(key);
        }
    }

    /// Tells `found` each key's place in the batch, its leaf, and its place there if it has one.
    #[inline(always)]
    pub(super) fn search_all<'a>(
        &'a self,
        keys: &[&[u8]],
        mut found: impl FnMut(usize, &'a Page, Option<usize>),
    ) {
        let leaves = self.leaves(keys);
        let mut candidates = [const { 0..0 }; BATCH];
        for ((candidates, leaf), key) in candidates.iter_mut().zip(leaves).zip(keys) {
            *candidates = leaf.candidates(0, key);
            leaf.prefetch_entry(candidates.start.midpoint(candidates.end));
        }
        for (at, ((candidates, leaf), key)) in candidates.into_iter().zip(leaves).zip(keys).enumerate() {
            found(at, leaf, leaf.choose(candidates, key).ok());
        }
    }
}
