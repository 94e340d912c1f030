//! Keys and values packed in memory, and their sort.

use crate::error::check_len;
use crate::key::Buffer;
use crate::{MAX_VALUE_LEN, Result, cpu, key};

/// How many pairs ahead of the one being read to start loading.
pub(crate) const READ_AHEAD: usize = 16;
/// The rest of a longer pair is left for the processor to foresee.
const MOST_PREFETCHED: usize = 256;

#[derive(Default)]
pub(crate) struct Pairs {
    pub(crate) bytes: Vec<u8>,
    pub(crate) places: Vec<Place>,
}

pub(crate) struct Place {
    /// Some bytes of the key, so that sorting seldom has to visit it.
    head: u64,
    start: usize,
    key_len: u32,
    value_len: u32,
}

impl Place {
    /// Rises with each pair, but for those that are wholly empty and so alike.
    fn arrival(&self) -> (usize, u32) {
        (self.start, self.value_len)
    }

    #[inline]
    pub(crate) fn key<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.start..][..self.key_len as usize]
    }

    #[inline]
    pub(crate) fn value<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.start + self.key_len as usize..][..self.value_len as usize]
    }
}

impl Pairs {
    /// Adds a pair whose value is `parts`, end to end.
    #[inline]
    pub(crate) fn push(&mut self, key: &[u8], parts: &[&[u8]]) -> Result<()> {
        let value_len = parts.iter().map(|part| part.len()).sum();
        check_len("key", key.len(), MAX_VALUE_LEN)?;
        check_len("value", value_len, MAX_VALUE_LEN)?;
        let (start, key_len, value_len) = (self.bytes.len(), key.len() as u32, value_len as u32);
        self.places.push(Place { head: 0, start, key_len, value_len });
        let end = start + (key_len + value_len) as usize;
        if end > self.bytes.capacity() {
            cpu::relocate(&mut self.bytes, end.max(2 * start));
        }
        self.bytes.extend_from_slice(key);
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        Ok(())
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.bytes.capacity() + self.places.capacity() * size_of::<Place>()
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.places.clear();
    }

    /// Makes room for a pair of `len` bytes, unless that would pass `budget`.
    #[inline]
    pub(crate) fn reserve(&mut self, len: usize, budget: usize) -> bool {
        let (bytes, places) = (self.bytes.len() + len, self.places.len() + 1);
        let needed = bytes + places * size_of::<Place>();
        if needed <= budget && (bytes > self.bytes.capacity() || places > self.places.capacity()) {
            // Both lists grow by one factor, so they reach the budget together.
            let factor = (budget as f64 / needed as f64).min(2.0);
            resize(&mut self.bytes, (bytes as f64 * factor) as usize);
            resize(&mut self.places, (places as f64 * factor) as usize);
        }
        needed <= budget
    }

    /// Sorts by seven bytes of the keys at a time, going deeper only among those that tie.
    pub(crate) fn sort(&mut self) {
        let bytes = &self.bytes[..];
        let mut pending = vec![(0..self.places.len(), 0)];
        while let Some((range, known)) = pending.pop() {
            let places = &mut self.places[range.clone()];
            let rest = |place: &Place, depth: usize| &place.key(bytes)[depth..];
            let prefetch = |place: &Place| cpu::prefetch(rest(place, known).as_ptr(), cpu::CACHE_LINE);
            places.iter().take(READ_AHEAD).for_each(prefetch);
            if places.len() <= 16 {
                places.sort_unstable_by(|a, b| {
                    key::compare(rest(a, known), rest(b, known)).then(a.arrival().cmp(&b.arrival()))
                });
                continue;
            }
            let first = rest(&places[0], known);
            let shared = |len: usize, (at, place)| {
                places.get(at + READ_AHEAD).inspect(|later| prefetch(later));
                Some(key::shared_len(&first[..len], rest(place, known))).filter(|&len| len > 0)
            };
            let depth = known + places.iter().enumerate().try_fold(first.len(), shared).unwrap_or(0);
            for at in 0..places.len() {
                places.get(at + READ_AHEAD).inspect(|later| prefetch(later));
                // The last byte is the length, which parts a key from itself padded with zeros.
                let rest = rest(&places[at], depth);
                places[at].head = key::word(rest, 0) & !0xff | rest.len().min(8) as u64;
            }
            places.sort_unstable_by_key(|place| place.head);
            let mut start = range.start;
            for ties in places.chunk_by_mut(|a, b| a.head == b.head) {
                match ties {
                    [_] => {}
                    [Place { head, .. }, ..] if *head as u8 == 8 => {
                        pending.push((start..start + ties.len(), depth + 7))
                    }
                    _ => ties.sort_unstable_by_key(Place::arrival),
                }
                start += ties.len();
            }
        }
    }

    #[inline]
    pub(crate) fn prefetch(&self, at: usize) {
        if let Some(place) = self.places.get(at) {
            let len = (place.key_len + place.value_len) as usize;
            cpu::prefetch_all(&self.bytes[place.start..][..len.min(MOST_PREFETCHED)]);
        }
    }
}

fn resize<T>(list: &mut Vec<T>, capacity: usize) {
    list.shrink_to(capacity);
    list.reserve_exact(capacity.saturating_sub(list.len()));
}

/// Walks the pairs that were never spilled.
pub(crate) struct PairsWalk {
    pairs: Pairs,
    passed: usize,
}

impl PairsWalk {
    /// `pairs` must be sorted.
    pub(crate) fn new(pairs: Pairs) -> Self {
        Self { pairs, passed: 0 }
    }

    #[inline]
    pub(crate) fn advance(&mut self, key: &mut Buffer) -> bool {
        let Some(place) = self.pairs.places.get(self.passed) else { return false };
        key.set_tail(0, place.key(&self.pairs.bytes));
        self.passed += 1;
        self.pairs.prefetch(self.passed + READ_AHEAD);
        true
    }

    #[inline]
    pub(crate) fn value(&self) -> &[u8] {
        self.pairs.places[self.passed - 1].value(&self.pairs.bytes)
    }
}
