//! Writes that nobody reads until they are sorted.

use crate::Result;
use crate::pairs::{Pairs, READ_AHEAD};

/// Collects writes and sorts them once, which is cheaper than keeping a [`Map`](crate::Map) in order.
#[derive(Default)]
pub struct WriteBuffer(Pairs);

impl WriteBuffer {
    /// Adds a write whose value is `parts`, end to end.
    #[inline]
    pub fn push(&mut self, key: &[u8], parts: &[&[u8]]) -> Result<()> {
        self.0.push(key, parts)
    }

    /// The memory that its writes take.
    pub fn bytes(&self) -> usize {
        self.0.bytes.len() + size_of_val(&self.0.places[..])
    }

    /// The last write of each key, in key order.
    pub fn sorted(&mut self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.0.sort();
        let pairs = &self.0;
        pairs.places.iter().enumerate().filter_map(move |(at, place)| {
            pairs.prefetch(at + READ_AHEAD);
            let key = place.key(&pairs.bytes);
            let is_last = pairs.places.get(at + 1).is_none_or(|next| next.key(&pairs.bytes) != key);
            is_last.then(|| (key, place.value(&pairs.bytes)))
        })
    }

    /// Empties it and keeps its memory.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}
