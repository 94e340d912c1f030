//! The state behind `distinct`.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use keyfold_wire::Value;

use crate::datum::{allocated, heap_bytes};
use crate::hash::HASHER;

/// How often each value occurs.
#[derive(Debug, Default)]
pub(crate) struct Distinct {
    counts: HashTable<(Value<'static>, i64)>,
    value_bytes: usize,
}

impl Distinct {
    #[inline]
    pub(crate) fn update(&mut self, value: &Value<'_>, weight: i64) {
        let hasher = &*HASHER;
        let hash = hasher.hash_one(value);
        match self.counts.entry(hash, |(known, _)| known == value, |(known, _)| hasher.hash_one(known)) {
            Entry::Occupied(mut entry) => {
                entry.get_mut().1 += weight;
                if entry.get().1 <= 0 {
                    self.value_bytes -= heap_bytes(&entry.remove().0.0);
                }
            }
            Entry::Vacant(entry) if weight > 0 => {
                self.value_bytes += heap_bytes(value);
                entry.insert((value.clone().into_owned(), weight));
            }
            Entry::Vacant(_) => {}
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.counts.len()
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &Value<'static>> {
        self.counts.iter().map(|(value, _)| value)
    }

    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        allocated(self.counts.allocation_size()) + self.value_bytes
    }

    /// What the next update may allocate beside the present table.
    #[inline]
    pub(crate) fn growth(&self) -> usize {
        if self.counts.len() == self.counts.capacity() { 2 * self.counts.allocation_size() } else { 0 }
    }
}
