//! Finds the held rows that have a word. Rows with the same word are chained, and any thread may add to a chain.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use keyfold_index::{prefer_huge_pages, prefetch};
use keyfold_runtime::check_cancelled;
use keyfold_table::Result;

use super::keys::NO_KEY;
use crate::key_column::KeyHasher;

/// Follows the last row of a chain.
pub(super) const END: u32 = u32::MAX;
/// The most that an index takes for each row.
pub(super) const INDEX_BYTES: usize = DIRECT_SPREAD * 4 + 4;
/// With up to so many words to a row, an array of them all is no larger than a hash table.
const DIRECT_SPREAD: usize = 6;
/// How many buckets are being loaded at once.
const AHEAD: usize = 32;

pub(super) struct JoinIndex {
    heads: Heads,
    /// The row after each in its chain.
    next: Vec<AtomicU32>,
    has_chains: AtomicBool,
}

/// The first row of each chain.
enum Heads {
    /// By word, and then an empty one for all other words.
    Direct(Vec<AtomicU32>),
    /// Open addressing with linear probing, at most two thirds full.
    Hashed(Vec<Bucket>, KeyHasher),
}

struct Bucket {
    word: AtomicU64,
    head: AtomicU32,
}

fn filled<T>(len: usize, item: impl Fn() -> T) -> Result<Vec<T>> {
    let mut items = Vec::with_capacity(len);
    prefer_huge_pages(&mut items);
    while items.len() < len {
        check_cancelled()?;
        items.resize_with(len.min(items.len() + (1 << 16)), &item);
    }
    Ok(items)
}

impl JoinIndex {
    /// An index with room for `rows`, whose words are below `words`.
    pub(super) fn new(rows: usize, words: u64) -> Result<Self> {
        let heads = if words <= (rows * DIRECT_SPREAD + 256) as u64 {
            Heads::Direct(filled(words as usize + 1, || END.into())?)
        } else {
            let buckets = (rows + rows / 2 + 1).max((rows * 4).min(1 << 14));
            let empty = || Bucket { word: NO_KEY.into(), head: END.into() };
            Heads::Hashed(filled(buckets, empty)?, KeyHasher::default())
        };
        Ok(Self { heads, next: filled(rows, || END.into())?, has_chains: false.into() })
    }

    /// Adds the rows from `first` on, which have `words`.
    pub(super) fn insert(&self, first: usize, words: &[u64]) {
        let mut has_chains = false;
        let mut link = |head: &AtomicU32, row: usize| {
            let next = head.swap(row as u32, Relaxed);
            self.next[row].store(next, Relaxed);
            has_chains |= next != END;
        };
        match &self.heads {
            Heads::Direct(heads) => {
                let keyed = (first..).zip(words).filter(|(_, word)| **word != NO_KEY);
                keyed.for_each(|(row, &word)| link(&heads[word as usize], row));
            }
            Heads::Hashed(buckets, hasher) => each_home(buckets, hasher, words, |row, word, mut place| {
                if word == NO_KEY {
                    return;
                }
                let claim = |bucket: &Bucket| bucket.word.compare_exchange(NO_KEY, word, Relaxed, Relaxed);
                while claim(&buckets[place]).is_err_and(|other| other != word) {
                    place = if place + 1 == buckets.len() { 0 } else { place + 1 };
                }
                link(&buckets[place].head, first + row);
            }),
        }
        self.has_chains.fetch_or(has_chains, Relaxed);
    }

    /// Call this after the last row.
    pub(super) fn finish(&mut self) {
        if !self.has_chains.load(Relaxed) {
            self.next = Vec::new();
        }
    }

    /// Whether no two rows have the same word.
    pub(super) fn is_unique(&self) -> bool {
        self.next.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.next[..])
            + match &self.heads {
                Heads::Direct(heads) => size_of_val(&heads[..]),
                Heads::Hashed(buckets, _) => size_of_val(&buckets[..]),
            }
    }

    /// Sets `found` to the places in `words` that have a chain, and `firsts` to the first row of each.
    pub(super) fn find(&self, words: &[u64], found: &mut Vec<usize>, firsts: &mut Vec<usize>) {
        found.resize(words.len(), 0);
        firsts.resize(words.len(), 0);
        let (places, rows, mut len) = (&mut found[..], &mut firsts[..], 0);
        let mut note = |place: usize, head: u32| {
            (places[len], rows[len]) = (place, head as usize);
            len += usize::from(head != END);
        };
        match &self.heads {
            Heads::Direct(heads) => {
                let last = heads.len() as u64 - 1;
                for (place, &word) in words.iter().enumerate() {
                    note(place, heads[word.min(last) as usize].load(Relaxed));
                }
            }
            Heads::Hashed(buckets, hasher) => each_home(buckets, hasher, words, |row, word, mut place| {
                let is_other = |found| (found != word) & (found != NO_KEY);
                while is_other(buckets[place].word.load(Relaxed)) {
                    place = if place + 1 == buckets.len() { 0 } else { place + 1 };
                }
                note(row, buckets[place].head.load(Relaxed));
            }),
        }
        found.truncate(len);
        firsts.truncate(len);
    }

    #[inline]
    pub(super) fn after(&self, row: u32) -> u32 {
        self.next.get(row as usize).map_or(END, |next| next.load(Relaxed))
    }

    /// The first row from `row` on that is not `done`. It shortens the chain, so that they are passed only once.
    ///
    /// Threads may race, since no link ever skips a row that is not done.
    #[inline]
    pub(super) fn skip(&self, row: u32, done: &[AtomicBool]) -> u32 {
        let is_done = |row: u32| done.get(row as usize).is_some_and(|done| done.load(Relaxed));
        if !is_done(row) {
            return row;
        }
        let mut next = self.after(row);
        if is_done(next) {
            while is_done(next) {
                next = self.after(next);
            }
            self.next[row as usize].store(next, Relaxed);
        }
        next
    }
}

/// Gives `visit` the place of each of `words`, the word, and its first bucket, which is by then in the cache.
#[inline(always)]
fn each_home(
    buckets: &[Bucket],
    hasher: &KeyHasher,
    words: &[u64],
    mut visit: impl FnMut(usize, u64, usize),
) {
    let mut homes = [0; AHEAD];
    for (chunk, words) in words.chunks(AHEAD).enumerate() {
        for (home, &word) in homes.iter_mut().zip(words) {
            *home = ((u128::from(hasher.word(word)) * buckets.len() as u128) >> 64) as usize;
            prefetch(buckets.as_ptr().wrapping_add(*home).cast(), 1);
        }
        for (place, (&home, &word)) in homes.iter().zip(words).enumerate() {
            visit(chunk * AHEAD + place, word, home);
        }
    }
}
