//! A Bloom filter over a map's keys, which spares a search for most keys that are absent.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::meter::Counted;
use crate::hash::Hash;

/// Fewer keys than this lie in the cache, and are searched about as fast as they are filtered.
const MIN_KEYS: usize = 1024;
/// A full filter wrongly passes about one key in thirty, and a new one is a quarter full.
const KEYS_PER_WORD: usize = 8;

/// Bits are only ever set, so a map and its snapshots share them: another version's keys merely
/// let more through.
#[derive(Clone)]
pub(super) struct Filter {
    /// Empty while the map is small.
    words: Arc<[AtomicU64]>,
    /// How many more keys it is good for.
    room: usize,
    _counted: Option<Arc<Counted>>,
}

impl Filter {
    /// An empty filter for a map of `keys` keys that may grow.
    pub(super) fn new(keys: usize) -> Self {
        let words = if keys < MIN_KEYS { 0 } else { 4 * keys / KEYS_PER_WORD };
        let _counted = (words > 0).then(|| Arc::new(Counted::new(words * size_of::<AtomicU64>())));
        Self {
            words: (0..words).map(|_| AtomicU64::new(0)).collect(),
            room: (4 * keys).max(MIN_KEYS),
            _counted,
        }
    }

    /// Whether a map of `keys` keys needs a new one.
    #[inline]
    pub(super) fn is_outgrown(&self, keys: usize) -> bool {
        self.room == 0 || self.words.len() > 4 * keys
    }

    #[inline]
    fn word(&self, hash: Hash) -> Option<&AtomicU64> {
        self.words.get(hash.bucket(self.words.len()))
    }

    #[inline]
    pub(super) fn add(&mut self, hash: Hash) {
        self.room = self.room.saturating_sub(1);
        if let Some(word) = self.word(hash) {
            word.fetch_or(bits(hash), Ordering::Relaxed);
        }
    }

    #[inline]
    pub(super) fn may_have(&self, hash: Hash) -> bool {
        self.word(hash).is_none_or(|word| word.load(Ordering::Relaxed) & bits(hash) == bits(hash))
    }

    pub(super) fn heap_bytes(&self) -> usize {
        size_of_val(&*self.words)
    }
}

/// Four bits, chosen by a scramble of the hash so that they are independent of its word.
#[inline]
fn bits(hash: Hash) -> u64 {
    let mixed = hash.0.wrapping_mul(0x9e37_79b1);
    [8, 14, 20, 26].into_iter().fold(0, |bits, shift| bits | 1 << (mixed >> shift & 63))
}
