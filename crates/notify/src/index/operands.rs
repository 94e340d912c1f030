//! A hash table from an operand to its subscriptions.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

/// Numbers a subscription. Numbers are reused, so they stay small.
pub(crate) type Slot = u32;

/// The subscriptions that share one predicate.
pub(super) type Members = SmallVec<[Slot; 4]>;

/// Operands, hashed a word at a time so that the prefixes of one key can share the work.
#[derive(Default)]
pub(super) struct Operands {
    table: HashTable<Entry>,
    seed: RandomState,
    /// No operand is longer, so a longer value need not be hashed.
    longest: usize,
}

struct Entry {
    operand: SmallVec<[u8; 32]>,
    members: Members,
}

impl Operands {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&[u8], &[Slot])> {
        self.table.iter().map(|entry| (&entry.operand[..], &entry.members[..]))
    }

    #[inline]
    pub(super) fn get(&self, operand: &[u8]) -> &[Slot] {
        if self.is_empty() || operand.len() > self.longest {
            return &[];
        }
        self.find(hash(&self.seed, operand), operand)
    }

    /// Looks up the prefixes of `key` that have the given lengths, which rise. It reads the key once.
    #[inline]
    pub(super) fn find_prefixes(
        &self,
        key: &[u8],
        lengths: impl Iterator<Item = usize>,
        mut found: impl FnMut(&[Slot]),
    ) {
        let (mut hasher, mut hashed) = (self.seed.build_hasher(), 0);
        for len in lengths {
            let Some(prefix) = key.get(..len) else { return };
            hashed += write_words(&mut hasher, &prefix[hashed..]);
            found(self.find(finish(hasher.clone(), prefix), prefix));
        }
    }

    /// The members of `operand`, which is added if it is new.
    pub(super) fn entry(&mut self, operand: &[u8]) -> &mut Members {
        self.longest = self.longest.max(operand.len());
        let is_it = |entry: &Entry| *entry.operand == *operand;
        let entry =
            self.table.entry(hash(&self.seed, operand), is_it, |entry| hash(&self.seed, &entry.operand));
        let new = || Entry { operand: SmallVec::from_slice(operand), members: Members::new() };
        &mut entry.or_insert_with(new).into_mut().members
    }

    pub(super) fn remove(&mut self, operand: &[u8]) {
        if let Ok(entry) =
            self.table.find_entry(hash(&self.seed, operand), |entry| *entry.operand == *operand)
        {
            entry.remove();
        }
        if self.table.len() * 8 < self.table.capacity() {
            self.table.shrink_to_fit(|entry| hash(&self.seed, &entry.operand));
        }
    }

    #[inline]
    fn find(&self, hash: u64, operand: &[u8]) -> &[Slot] {
        self.table.find(hash, |entry| *entry.operand == *operand).map_or(&[], |entry| &entry.members)
    }
}

#[inline]
fn hash(seed: &RandomState, bytes: &[u8]) -> u64 {
    let mut hasher = seed.build_hasher();
    write_words(&mut hasher, bytes);
    finish(hasher, bytes)
}

/// Hashes the whole words of `bytes`, and returns how many bytes that was.
#[inline]
fn write_words(hasher: &mut impl Hasher, bytes: &[u8]) -> usize {
    let (words, rest) = bytes.as_chunks();
    words.iter().for_each(|&word| hasher.write_u64(u64::from_le_bytes(word)));
    bytes.len() - rest.len()
}

/// Finishes a hash that has had the whole words of `bytes`.
#[inline]
fn finish(mut hasher: impl Hasher, bytes: &[u8]) -> u64 {
    hasher.write_u64(bytes.last_chunk().map_or_else(|| short_word(bytes), |&last| u64::from_le_bytes(last)));
    hasher.write_usize(bytes.len());
    hasher.finish()
}

/// Up to eight bytes as a little-endian number.
#[inline]
pub(super) fn short_word(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}
