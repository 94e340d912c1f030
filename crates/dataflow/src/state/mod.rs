//! An operator's state: an LSM tree whose runs are temporary files.
//!
//! Keys hold whole rows, and so have no limit. One that is longer than [`HEAD`] is stored as its head and a hash, with
//! the rest of it in front of its value. Cursors put such keys back together, and in order.

mod cursor;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use keyfold_index::{Direction, KeyRange, Map, Run, Spill, SpillingMap};
use keyfold_runtime::{Budget, Reservation, Share};
use keyfold_table::{Error, ErrorKind, Result};
use keyfold_wire::{Reader, varint};
use smallvec::SmallVec;

pub(crate) use self::cursor::StateCursor;

const HEAD: usize = if cfg!(test) { 4 } else { 8 << 10 };
/// The budget hears of a memtable's size when that has moved by this much, or by a quarter.
const RECOUNT_BYTES: usize = 64 << 10;
/// A smaller memtable takes no more than its run would.
const LEAST_SPILLED: usize = 8 << 10;
/// For more entries than this, a cursor is as quick as copying them.
const FEW: usize = 32;

pub(crate) struct State {
    contents: StateSnapshot,
    memory: Reservation,
}

/// A state as it was at one moment.
#[derive(Clone)]
pub(crate) struct StateSnapshot {
    map: SpillingMap,
    /// For the hashes of long keys. It is random, so that nobody can choose rows that collide.
    seed: u64,
}

/// All that a state holds.
pub(crate) struct SavedState {
    pub(crate) seed: u64,
    /// Newest first.
    pub(crate) runs: Vec<Run>,
}

/// Copies of some entries, in buffers that are used again.
#[derive(Default)]
pub(crate) struct FewEntries {
    bytes: Vec<u8>,
    /// Where each key and each value ends.
    ends: Vec<[usize; 2]>,
}

impl FewEntries {
    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let starts = std::iter::once(0).chain(self.ends.iter().map(|[_, end]| *end));
        starts
            .zip(&self.ends)
            .map(|(start, &[middle, end])| (&self.bytes[start..middle], &self.bytes[middle..end]))
    }
}

impl State {
    pub(crate) fn new(budget: &Budget) -> Self {
        // It is told when to spill, since that depends on other queries.
        let contents = StateSnapshot { map: SpillingMap::new(usize::MAX), seed: fastrand::u64(..) };
        Self { contents, memory: budget.live_reservation() }
    }

    /// `write` makes a run of what it holds in memory.
    pub(crate) fn save(&mut self, write: impl FnOnce(Spill) -> Result<Run>) -> Result<SavedState> {
        let runs = self.contents.map.runs(write)?.into();
        self.memory.resize(self.heap_bytes());
        Ok(SavedState { seed: self.seed, runs })
    }

    /// Forgets what it held, and holds `saved`.
    pub(crate) fn restore(&mut self, SavedState { seed, runs }: SavedState) {
        self.contents = StateSnapshot { map: SpillingMap::from_runs(usize::MAX, runs), seed };
        self.memory.resize(0);
    }

    pub(crate) fn snapshot(&self) -> StateSnapshot {
        self.contents.clone()
    }

    #[inline]
    pub(crate) fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        if key.len() <= HEAD {
            self.contents.map.put(key, value)?;
        } else {
            let mut stored = Vec::new();
            varint::put_bytes(&mut stored, &key[HEAD..]);
            stored.extend_from_slice(value);
            self.contents.map.put(&self.stored_key(key), &stored)?;
        }
        self.recount()
    }

    #[inline]
    pub(crate) fn remove(&mut self, key: &[u8]) -> Result<()> {
        self.contents.map.remove(&self.stored_key(key))?;
        self.recount()
    }

    /// Stores some `numbers` as the value of `key`.
    #[inline]
    pub(crate) fn put_numbers<const N: usize>(&mut self, key: &[u8], numbers: [i64; N]) -> Result<()> {
        let mut value = SmallVec::<[u8; 40]>::new();
        for mut number in numbers.map(|number| number as u64) {
            while number >= 0x80 {
                value.push(number as u8 | 0x80);
                number >>= 7;
            }
            value.push(number as u8);
        }
        self.put(key, &value)
    }

    /// Adds `weight` to the count of `key`, in a state that is a multiset. It gives the count from before.
    #[inline]
    pub(crate) fn add(&mut self, key: &[u8], weight: i64) -> Result<i64> {
        let [before] = self.get_numbers(key)?.unwrap_or_default();
        match before + weight {
            ..0 => return Err(inconsistent()),
            0 => self.remove(key)?,
            after => self.put_numbers(key, [after])?,
        }
        Ok(before)
    }

    #[inline]
    fn recount(&mut self) -> Result<()> {
        let (bytes, counted) = (self.heap_bytes(), self.memory.bytes());
        if bytes.abs_diff(counted) > RECOUNT_BYTES.min(counted / 4) {
            self.memory.resize(bytes);
            if bytes > counted && bytes > self.allowance() {
                self.contents.map.spill()?;
                self.memory.resize(0);
            }
        }
        Ok(())
    }

    /// How large its memtable may be. That shrinks as the queries' share of the budget fills.
    fn allowance(&self) -> usize {
        let budget = self.memory.budget();
        let (limit, used) = (budget.limit(Share::Queries), budget.used(Share::Queries));
        let part = match used {
            _ if used < limit / 2 => limit / 8,
            _ if used < limit / 4 * 3 => limit / 128,
            _ => (limit / 128).min(RECOUNT_BYTES),
        };
        part.max(LEAST_SPILLED)
    }
}

impl std::ops::Deref for State {
    type Target = StateSnapshot;

    fn deref(&self) -> &StateSnapshot {
        &self.contents
    }
}

impl StateSnapshot {
    #[inline]
    pub(crate) fn get(&self, key: &[u8]) -> Result<Option<&[u8]>> {
        match self.map.get(&self.stored_key(key))? {
            Some(value) if key.len() > HEAD => Ok(Some(split_tail(value)?.1)),
            value => Ok(value),
        }
    }

    /// Starts loading the memory that will be searched for `keys`.
    #[inline]
    pub(crate) fn prefetch(&self, keys: &[&[u8]]) {
        self.map.prefetch(keys);
    }

    /// Reads what [`State::put_numbers`] stored.
    #[inline]
    pub(crate) fn get_numbers<const N: usize>(&self, key: &[u8]) -> Result<Option<[i64; N]>> {
        self.get(key)?.map(numbers).transpose()
    }

    /// The entries of `range` as they are now. A write while it is open copies a page.
    #[inline]
    pub(crate) fn cursor(&self, range: &KeyRange, direction: Direction) -> StateCursor {
        StateCursor::new(&self.map, range, direction)
    }

    /// Puts the entries whose keys start with some whole values in `found`, if they are few and in memory.
    #[inline]
    pub(crate) fn copy_few(&self, values: &[u8], found: &mut FewEntries) -> bool {
        let Some(memtable) = self.map.in_memory().filter(|_| values.len() < HEAD) else { return false };
        let FewEntries { bytes, ends } = found;
        bytes.clear();
        ends.clear();
        memtable.visit(values, &mut |[front, back], value| {
            bytes.extend_from_slice(front);
            bytes.extend_from_slice(back);
            ends.push([bytes.len(), bytes.len() + value.len()]);
            bytes.extend_from_slice(value);
            ends.len() <= FEW && front.len() + back.len() <= HEAD
        })
    }

    /// The first entry of `range` in `direction`.
    pub(crate) fn first(&self, range: &KeyRange, direction: Direction) -> Result<Option<keyfold_index::Row>> {
        let mut cursor = self.cursor(range, direction);
        Ok(cursor.advance()?.then(|| cursor.into_entry()))
    }

    /// True only if it has no entries, though it may be false then too.
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.map.in_memory().is_some_and(Map::is_empty)
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.map.heap_bytes()
    }

    #[inline]
    fn stored_key<'a>(&self, key: &'a [u8]) -> Cow<'a, [u8]> {
        if key.len() <= HEAD {
            return key.into();
        }
        [&key[..HEAD], &xxhash_rust::xxh3::xxh3_128_with_seed(key, self.seed).to_le_bytes()].concat().into()
    }
}

/// Reads a value that [`State::put_numbers`] stored.
#[inline]
pub(crate) fn numbers<const N: usize>(value: &[u8]) -> Result<[i64; N]> {
    let (mut reader, mut numbers) = (Reader::new(value), [0; N]);
    for number in &mut numbers {
        *number = reader.varint()? as i64;
    }
    Ok(numbers)
}

/// The lowest key that is higher than `key`.
pub(crate) fn after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

/// The failure of an operator whose input has retracted a row that it never gave.
#[cold]
pub(crate) fn inconsistent() -> Error {
    Error::new(ErrorKind::Io, "the query's state does not fit its tables: run it again")
}

/// The rest of a long key, and its value.
fn split_tail(stored: &[u8]) -> Result<(&[u8], &[u8])> {
    let mut reader = Reader::new(stored);
    Ok((reader.bytes()?, reader.rest()))
}
