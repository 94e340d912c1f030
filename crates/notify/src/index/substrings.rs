//! The patterns that a value contains.
//!
//! Each pattern is filed under one *anchor*: up to eight of its bytes in a row, chosen so that few patterns
//! share one. A search slides a window over the value and asks a small Bloom filter whether the window may be
//! an anchor, which costs the same for any number of patterns. Unlike an Aho-Corasick automaton, this takes
//! and drops a pattern without being rebuilt.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashMap;
use memchr::memmem;
use smallvec::SmallVec;

use super::operands::{Members, Operands, Slot, short_word};

const WIDEST: usize = 8;
/// Up to this many patterns, searching for each is quicker than sliding a window.
const FEW: usize = 3;

#[derive(Default)]
pub(super) struct Substrings {
    patterns: Operands,
    /// The anchors of 1 to 8 bytes. A pattern of up to eight bytes is its own anchor.
    by_width: [Anchors; WIDEST],
}

#[derive(Default)]
struct Anchors {
    patterns: HashMap<u64, SmallVec<[Box<[u8]>; 1]>>,
    filter: BloomFilter,
}

impl Substrings {
    #[inline]
    pub(super) fn operands(&self) -> &Operands {
        &self.patterns
    }

    pub(super) fn find(&self, value: &[u8], mut found: impl FnMut(&[Slot])) {
        if self.patterns.len() <= FEW {
            let held = self.patterns.iter().filter(|(pattern, _)| memmem::find(value, pattern).is_some());
            return held.for_each(|(_, members)| found(members));
        }
        found(self.patterns.get(b""));
        for (width, anchors) in (1..).zip(&self.by_width).filter(|(_, anchors)| !anchors.patterns.is_empty())
        {
            for (anchor, first_at) in anchors.candidates(value, width) {
                for pattern in anchors.patterns.get(&anchor).into_iter().flatten() {
                    let earliest_start = first_at.saturating_sub(pattern.len() - width);
                    if pattern.len() == width || memmem::find(&value[earliest_start..], pattern).is_some() {
                        found(self.patterns.get(pattern));
                    }
                }
            }
        }
    }

    /// The members of `pattern`, which is added if it is new.
    pub(super) fn entry(&mut self, pattern: &[u8]) -> &mut Members {
        let members = self.patterns.entry(pattern);
        if members.is_empty() && !pattern.is_empty() {
            self.by_width[pattern.len().min(WIDEST) - 1].insert(pattern);
        }
        members
    }

    pub(super) fn remove(&mut self, pattern: &[u8]) {
        self.patterns.remove(pattern);
        if !pattern.is_empty() {
            self.by_width[pattern.len().min(WIDEST) - 1].remove(pattern);
        }
    }
}

/// The anchors that `pattern` could have, last first: patterns tend to start alike and end differently.
fn possible_anchors(pattern: &[u8]) -> impl Iterator<Item = u64> {
    pattern.windows(pattern.len().min(WIDEST)).rev().map(short_word)
}

impl Anchors {
    /// The distinct windows of `value` that pass the filter, and where each first occurs.
    fn candidates(&self, value: &[u8], width: usize) -> SmallVec<[(u64, usize); 8]> {
        fn keep_firsts(candidates: &mut SmallVec<[(u64, usize); 8]>) {
            candidates.sort_unstable();
            candidates.dedup_by_key(|&mut (anchor, _)| anchor);
        }
        let (mut candidates, mut tidy_at) = (SmallVec::new(), 64);
        let mut passed = |anchor, at| {
            candidates.push((anchor, at));
            // A long, repetitive value must not fill memory.
            if candidates.len() >= tidy_at {
                keep_firsts(&mut candidates);
                tidy_at = tidy_at.max(2 * candidates.len());
            }
        };
        let (mask, may_hold) = (u64::MAX >> (64 - 8 * width), self.filter.tester());
        for (at, &window) in value.array_windows().enumerate() {
            let anchor = u64::from_le_bytes(window) & mask;
            if may_hold(anchor) {
                passed(anchor, at);
            }
        }
        let tail_at = value.len().saturating_sub(WIDEST - 1);
        let tail = short_word(&value[tail_at..]);
        for at in tail_at..(value.len() + 1).saturating_sub(width) {
            let anchor = tail >> (8 * (at - tail_at)) & mask;
            if may_hold(anchor) {
                passed(anchor, at);
            }
        }
        keep_firsts(&mut candidates);
        candidates
    }

    fn insert(&mut self, pattern: &[u8]) {
        let load = |anchor: &u64| self.patterns.get(anchor).map_or(0, |patterns| patterns.len());
        let unused = possible_anchors(pattern).find(|anchor| load(anchor) == 0);
        let anchor = unused.or_else(|| possible_anchors(pattern).min_by_key(load)).expect("it is not empty");
        self.patterns.entry(anchor).or_default().push(pattern.into());
        if !self.filter.try_add(anchor) {
            self.rebuild_filter();
        }
    }

    fn remove(&mut self, pattern: &[u8]) {
        let mut tried = hashbrown::HashSet::new();
        for anchor in possible_anchors(pattern) {
            let Some(patterns) = self.patterns.get_mut(&anchor) else { continue };
            if patterns.len() > 1 && !tried.insert(anchor) {
                continue;
            }
            let Some(at) = patterns.iter().position(|other| **other == *pattern) else { continue };
            patterns.swap_remove(at);
            if patterns.is_empty() {
                self.patterns.remove(&anchor);
            }
            break;
        }
        if self.patterns.len() * 4 < self.filter.added {
            self.patterns.shrink_to_fit();
            self.rebuild_filter();
        }
    }

    fn rebuild_filter(&mut self) {
        self.filter = BloomFilter::with_room(self.patterns.len() * 5 / 4);
        for &anchor in self.patterns.keys() {
            self.filter.try_add(anchor);
        }
    }
}

/// Three bits in one word for each anchor, and at most two anchors for each word on average: about one window
/// in 700 passes by chance, and 100,000 anchors take 512 KiB.
#[derive(Default)]
struct BloomFilter {
    words: Vec<u64>,
    multiplier: u64,
    added: usize,
}

impl BloomFilter {
    fn with_room(anchors: usize) -> Self {
        let words = vec![0; (anchors / 2).next_power_of_two().max(64)];
        Self { words, multiplier: RandomState::default().hash_one(anchors) | 1, added: 0 }
    }

    /// False if it is full.
    fn try_add(&mut self, anchor: u64) -> bool {
        if self.added >= 2 * self.words.len() {
            return false;
        }
        let (word, bits) = Self::place(anchor, self.multiplier, self.words.len());
        self.words[word] |= bits.iter().fold(0, |set, bit| set | 1 << bit);
        self.added += 1;
        true
    }

    #[inline]
    fn tester(&self) -> impl Fn(u64) -> bool {
        let (words, multiplier) = (&self.words[..], self.multiplier);
        assert!(!words.is_empty());
        move |anchor| {
            let (word, [a, b, c]) = Self::place(anchor, multiplier, words.len());
            let word = words[word];
            (word >> a) & (word >> b) & (word >> c) & 1 == 1
        }
    }

    #[inline]
    fn place(anchor: u64, multiplier: u64, words: usize) -> (usize, [u64; 3]) {
        let product = u128::from(anchor) * u128::from(multiplier);
        let hash = product as u64 ^ (product >> 64) as u64;
        ((hash >> 32) as usize & (words - 1), [hash & 63, hash >> 8 & 63, hash >> 16 & 63])
    }
}
