//! The keys of a block: front-coded in groups, with a hash index of the groups.
//!
//! ```text
//! [seed: u64] [slots: a tag and a group, one byte each] [integers: where each group starts, then the end]
//! for each key: [varint: bytes shared with the key before, 0 at a group's start] [varint: length] [the rest]
//! ```

use std::cmp::Ordering;
use std::ops::Range;

use keyfold_index::{KeyRange, prefetch};
use keyfold_wire::{DecodeError, Reader, varint};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::BLOCK_ROWS;
use crate::encoding::Integers;
use crate::parts::take_padded;

pub(crate) const GROUP: usize = BLOCK_ROWS / 256;

/// The keys of a [`Block`](crate::Block), in order.
#[derive(Clone, Copy, Debug)]
pub struct Keys<'a> {
    len: usize,
    seed: u64,
    slots: &'a [[u8; 2]],
    groups: Integers<'a>,
    bytes: &'a [u8],
}

fn slot_count(keys: usize) -> usize {
    keys + keys / 4 + 1
}

/// The first slot to try, and the tag, which is never the 0 of a free slot.
#[inline]
fn hash(key: &[u8], seed: u64, slots: usize) -> (usize, u8) {
    let hash = xxh3_64_with_seed(key, seed);
    ((((hash >> 32) * slots as u64) >> 32) as usize, (hash as u8).max(1))
}

#[inline]
fn shared_len(left: &[u8], right: &[u8]) -> usize {
    left.iter().zip(right).take_while(|(left, right)| left == right).count()
}

impl<'a> Keys<'a> {
    pub(crate) fn encode<'k>(keys: impl ExactSizeIterator<Item = &'k [u8]>, out: &mut Vec<u8>) {
        let (seed, mut slots) = (fastrand::u64(..), vec![[0; 2]; slot_count(keys.len())]);
        let (mut bytes, mut groups, mut last) = (Vec::new(), Vec::new(), &[][..]);
        for (row, key) in keys.enumerate() {
            if row % GROUP == 0 {
                groups.push(bytes.len() as i64);
                last = &[];
            }
            let shared = shared_len(std::mem::replace(&mut last, key), key);
            varint::put(&mut bytes, shared as u64);
            varint::put_bytes(&mut bytes, &key[shared..]);
            let (mut slot, tag) = hash(key, seed, slots.len());
            while slots[slot][0] != 0 {
                slot = if slot + 1 == slots.len() { 0 } else { slot + 1 };
            }
            slots[slot] = [tag, (row / GROUP) as u8];
        }
        groups.push(bytes.len() as i64);
        out.extend_from_slice(&seed.to_le_bytes());
        out.extend_from_slice(slots.as_flattened());
        Integers::encode(&groups, out);
        out.extend_from_slice(&bytes);
    }

    pub(crate) fn decode(reader: &mut Reader<'a>, len: usize) -> Result<Self, DecodeError> {
        let (seed, slots) =
            (u64::from_le_bytes(reader.array()?), reader.take(2 * slot_count(len))?.as_chunks().0);
        let groups = Integers::decode(reader, len.div_ceil(GROUP) + 1)?;
        Ok(Self { len, seed, slots, groups, bytes: take_padded(reader, groups.index(groups.len() - 1))? })
    }

    /// For each key of `group`: the bytes that it shares, the length of its rest, and its rest with what follows.
    #[inline]
    pub(crate) fn group(&self, group: usize) -> impl Iterator<Item = (usize, usize, &'a [u8])> + use<'a> {
        let mut reader = Reader::new(self.bytes.get(self.groups.index(group)..).unwrap_or_default());
        (group * GROUP..self.len.min((group + 1) * GROUP)).map_while(move |_| {
            let (shared, len) = (reader.varint_as().ok()?, reader.varint_as().ok()?);
            let rest = reader.rest();
            reader.take(len).ok().map(|_| (shared, len, rest))
        })
    }

    /// The row of `key`.
    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<usize> {
        let (first, tag) = hash(key, self.seed, self.slots.len());
        let slots = self.slots[first..].iter().chain(&self.slots[..first]).take_while(|slot| slot[0] != 0);
        slots.filter(|slot| slot[0] == tag).find_map(|slot| self.search_group(slot[1].into(), key).ok())
    }

    /// Starts to load the slot at which [`find`](Self::find) begins, and returns that and the key's tag.
    #[inline]
    pub(crate) fn prefetch_slot(&self, key: &[u8]) -> (usize, u8) {
        let (first, tag) = hash(key, self.seed, self.slots.len());
        prefetch(self.slots[first..].as_ptr().cast(), 1);
        (first, tag)
    }

    /// Starts to load the group that it will most likely search.
    #[inline]
    pub(crate) fn prefetch_group(&self, (first, tag): (usize, u8)) {
        if let Some(slot) = self.slots[first..].iter().take(8).find(|slot| slot[0] == tag) {
            prefetch(self.bytes.as_ptr().wrapping_add(self.groups.index(slot[1].into())), 128);
        }
    }

    /// Like a binary search, it gives the row of `key` or the row before which it belongs. No key is put together.
    #[inline]
    fn search_group(&self, group: usize, key: &[u8]) -> Result<usize, usize> {
        let (mut row, mut matched) = (group * GROUP, 0);
        for (shared, len, rest) in self.group(group) {
            match shared.cmp(&matched) {
                Ordering::Less => break,
                Ordering::Equal => {
                    let more = shared_len(&rest[..len], &key[matched..]);
                    matched += more;
                    match rest[..len].get(more).cmp(&key.get(matched)) {
                        Ordering::Equal => return Ok(row),
                        Ordering::Greater => break,
                        Ordering::Less => {}
                    }
                }
                Ordering::Greater => {}
            }
            row += 1;
        }
        Err(row)
    }

    /// How many keys are below `key`.
    fn rank(&self, key: &[u8]) -> usize {
        let (mut low, mut high) = (0, self.len.div_ceil(GROUP));
        while high - low > 1 {
            let middle = low.midpoint(high);
            let starts_above = self.group(middle).next().is_some_and(|(_, len, rest)| &rest[..len] > key);
            (low, high) = if starts_above { (low, middle) } else { (middle, high) };
        }
        self.search_group(low, key).unwrap_or_else(|row| row)
    }

    /// The rows whose keys are in `range`.
    pub fn rows_in(&self, range: &KeyRange) -> Range<usize> {
        let start = self.rank(range.start());
        start..range.end().map_or(self.len, |end| self.rank(end)).max(start)
    }

    /// True only if they are all ASCII. It looks at their lengths too, and so decodes nothing.
    pub(crate) fn are_short_and_ascii(&self) -> bool {
        self.bytes.is_ascii()
    }

    /// The key of `row`.
    pub fn key(&self, row: usize) -> Vec<u8> {
        let mut group = KeyGroup::default();
        group.load(self, row);
        group.key(row).to_vec()
    }
}

/// The whole keys of one group, so that a cursor can pass them in either direction.
#[derive(Debug, Default)]
pub(crate) struct KeyGroup {
    group: Option<usize>,
    bytes: Vec<u8>,
    starts: [usize; GROUP + 1],
}

impl KeyGroup {
    /// Call it before moving to another block.
    pub(crate) fn clear(&mut self) {
        self.group = None;
    }

    #[inline]
    pub(crate) fn load(&mut self, keys: &Keys<'_>, row: usize) {
        if self.group != Some(row / GROUP) {
            self.decode(keys, row / GROUP);
        }
    }

    fn decode(&mut self, keys: &Keys<'_>, group: usize) {
        self.group = Some(group);
        self.bytes.clear();
        self.starts = [0; GROUP + 1];
        let mut last = 0;
        for (at, (shared, len, rest)) in keys.group(group).enumerate() {
            let start = self.bytes.len();
            self.bytes.extend_from_within(last..last + shared.min(start - last));
            self.bytes.extend_from_slice(&rest[..len]);
            (last, self.starts[at + 1]) = (start, self.bytes.len());
        }
    }

    /// The key of `row`, which must be [loaded](Self::load).
    #[inline]
    pub(crate) fn key(&self, row: usize) -> &[u8] {
        self.bytes.get(self.starts[row % GROUP]..self.starts[row % GROUP + 1]).unwrap_or_default()
    }
}
