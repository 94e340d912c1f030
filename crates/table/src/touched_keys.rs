//! The keys that a batch has written so far, from which its net changes are worked out.

use std::hash::BuildHasher;
use std::ops::Range;

use hashbrown::HashTable;

/// The most that one batch's keys or changes may take. Past it, subscribers get a new snapshot instead.
pub(crate) const MAX_BATCH_BYTES: usize = 160 << 20;

/// What the bookkeeping of one key costs.
const KEY_OVERHEAD: usize = 32;

#[derive(Default)]
pub(crate) struct TouchedKeys {
    bytes: Vec<u8>,
    /// Each key's place in `bytes`, and whether its last write was an expiry; in order of first write.
    keys: Vec<(Range<usize>, bool)>,
    seen: HashTable<u32>,
    hasher: foldhash::fast::RandomState,
    is_partial: bool,
}

impl TouchedKeys {
    /// Returns true if `key` is known to be new.
    #[inline]
    pub(crate) fn add(&mut self, key: &[u8], expired: bool) -> bool {
        if self.is_partial || self.bytes.len() + self.keys.len() * KEY_OVERHEAD > MAX_BATCH_BYTES {
            self.give_up();
            return false;
        }
        let Self { bytes, keys, seen, hasher, .. } = self;
        let key_at = |index: &u32| &bytes[keys[*index as usize].0.clone()];
        let hash = hasher.hash_one(key);
        if let Some(&index) = seen.find(hash, |index| key_at(index) == key) {
            keys[index as usize].1 = expired;
            return false;
        }
        seen.insert_unique(hash, keys.len() as u32, |index| hasher.hash_one(key_at(index)));
        keys.push((bytes.len()..bytes.len() + key.len(), expired));
        bytes.extend_from_slice(key);
        true
    }

    /// Notes that a write went unrecorded.
    #[inline]
    pub(crate) fn give_up(&mut self) {
        self.is_partial = true;
    }

    /// The keys and whether each expired, unless some went unrecorded.
    pub(crate) fn complete(&self) -> Option<impl Iterator<Item = (&[u8], bool)>> {
        let keys = self.keys.iter().map(|(place, expired)| (&self.bytes[place.clone()], *expired));
        (!self.is_partial).then_some(keys)
    }

    /// Readies it for the next batch, keeping only the room that an ordinary one needs.
    pub(crate) fn clear(&mut self) {
        if self.keys.capacity() > 4 * self.keys.len().max(1024) || self.bytes.capacity() > 8 << 20 {
            *self = Self::default();
        }
        self.bytes.clear();
        self.keys.clear();
        self.seen.clear();
        self.is_partial = false;
    }
}
