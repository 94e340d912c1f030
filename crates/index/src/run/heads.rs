//! Remembers a few bytes of the restart keys that searches have read.
//!
//! A run with no buckets is searched at every read, and each step of that waits for a place of its own in the file.
//! These lie side by side, and take at most half a byte for each entry.

use std::cmp::Ordering;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::blocks::Damage;
use crate::key;

/// The heads of one section's restarts.
pub(super) struct Heads {
    /// What all the section's keys start with.
    prefix: Box<[u8]>,
    /// The next eight bytes of each restart's key, or zero if those have not been read.
    words: Box<[AtomicU64]>,
}

impl Heads {
    /// For so many `restarts`, whose keys are from `first` to `last`.
    pub(super) fn new(first: &[u8], last: &[u8], restarts: usize) -> Self {
        Self {
            prefix: first[..key::shared_len(first, last)].into(),
            words: super::memory::zeroed_words(restarts),
        }
    }

    /// How many restarts have a key below `key`.
    #[inline]
    pub(super) fn count_below<'a>(
        &self,
        key: &[u8],
        restart_key: impl Fn(usize) -> Result<&'a [u8], Damage>,
    ) -> Result<usize, Damage> {
        let Some(rest) = key.strip_prefix(&*self.prefix) else {
            return Ok(if *key < *self.prefix { 0 } else { self.words.len() });
        };
        let (head, mut low, mut high) = (key::word(rest, 0), 0, self.words.len());
        while low < high {
            let middle = low.midpoint(high);
            let mut word = self.words[middle].load(Relaxed);
            if word == 0 {
                word = key::word(restart_key(middle)?.get(self.prefix.len()..).unwrap_or_default(), 0);
                self.words[middle].store(word, Relaxed);
            }
            let is_below = match word.cmp(&head) {
                Ordering::Equal => key::compare(restart_key(middle)?, key).is_lt(),
                order => order.is_lt(),
            };
            (low, high) = std::hint::select_unpredictable(is_below, (middle + 1, high), (low, middle));
        }
        Ok(low)
    }
}
