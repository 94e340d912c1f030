//! Ranges of keys that hold nothing but deletes, so that a scan can jump over them.
//!
//! A queue takes its first row and deletes it. Until a merge, each read would pass over the markers of all the rows
//! taken before. So the fold looks around a sample of the keys that it removes, and notes any long stretch without a
//! row. The notes are part of the snapshot and of the checkpoint.

use std::sync::Arc;

use keyfold_index::{Direction, KeyRange, Result};
use keyfold_wire::{DecodeError, Reader, varint};

use crate::entry;
use crate::layers::TableLayers;

/// The fold looks around one removed key in so many.
const SAMPLE_INTERVAL: u32 = 128;
/// The most keys that it looks around after one batch.
const MOST_SAMPLES: usize = 256;
/// Fewer removed keys in a row are quicker to pass than to jump.
const SHORTEST: u64 = 64;
/// A gap of so many is worth cutting a query's range in two.
const LONG: u64 = 4096;
/// A search may pass this many keys for each that was sampled, so a write never pays much more than its own share.
const STEPS_PER_SAMPLE: u64 = 32 * SAMPLE_INTERVAL as u64;
/// Past this many, the one that has gone longest without growing is forgotten.
const MOST_GAPS: usize = 1024;
/// Longer keys would make a large manifest.
const LONGEST_KEY: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
struct Gap {
    start: Vec<u8>,
    /// Exclusive.
    end: Vec<u8>,
    /// About how many removed keys it has.
    keys: u64,
    /// Higher if it was found later.
    found: u64,
}

/// Disjoint ranges in which the table has no row, in order. Clones share them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Gaps(Option<Arc<Vec<Arc<Gap>>>>);

impl Gaps {
    #[inline]
    fn list(&self) -> &[Arc<Gap>] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }

    fn edit(&mut self) -> &mut Vec<Arc<Gap>> {
        Arc::make_mut(self.0.get_or_insert_default())
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.list().is_empty()
    }

    #[inline]
    fn place_of(&self, key: &[u8]) -> Option<usize> {
        let at = self.list().partition_point(|gap| *gap.end <= *key);
        self.list().get(at).filter(|gap| *gap.start <= *key).map(|_| at)
    }

    /// If `key` is in a gap, the keys that lie past it in `direction`.
    pub(crate) fn beyond(&self, key: &[u8], direction: Direction) -> Option<KeyRange> {
        Some(self.list()[self.place_of(key)?].beyond(direction))
    }

    /// The parts of `range` that lie between the long gaps.
    pub(crate) fn cut_out_of(&self, range: &KeyRange) -> Vec<KeyRange> {
        let (mut parts, mut rest) = (Vec::new(), range.clone());
        for gap in self.list().iter().filter(|gap| gap.keys >= LONG) {
            parts.push(rest.intersect(&gap.beyond(Direction::Reverse)));
            rest = rest.intersect(&gap.beyond(Direction::Forward));
        }
        parts.into_iter().chain([rest]).filter(|part| !part.is_empty()).collect()
    }

    /// Takes note that `key` has a row.
    #[inline]
    fn fill(&mut self, key: &[u8]) {
        if let Some(at) = self.place_of(key) {
            self.replace(at..at + 1, self.list()[at].split_at(key));
        }
    }

    fn replace(&mut self, old: std::ops::Range<usize>, new: impl IntoIterator<Item = Gap>) {
        let is_worth_keeping = |gap: &Gap| {
            gap.keys >= SHORTEST && gap.start < gap.end && gap.start.len().max(gap.end.len()) <= LONGEST_KEY
        };
        let list = self.edit();
        list.splice(old, new.into_iter().filter(is_worth_keeping).map(Arc::new));
        if list.len() > MOST_GAPS {
            (0..list.len()).min_by_key(|&at| list[at].found).map(|oldest| list.remove(oldest));
        }
    }

    /// Notes the stretch without a row that `key` is in, or as much of it as so many `steps` reach.
    fn look_around(&mut self, key: &[u8], layers: &TableLayers, steps: &mut u64) -> Result<()> {
        if self.place_of(key).is_some() || layers.get(key)?.is_some_and(|stored| entry::is_row(&stored)) {
            return Ok(());
        }
        let mut gap = Gap { start: key.into(), end: successor(key), keys: 1, found: 0 };
        for direction in [Direction::Reverse, Direction::Forward] {
            let mut cursor = layers.cursor(&gap.beyond(direction), direction);
            while *steps > 0
                && let Some((next, stored)) = cursor.next_entry()?
                && !stored.is_some_and(entry::is_row)
            {
                *steps -= 1;
                if let Some(at) = self.place_of(next) {
                    let known = &self.list()[at];
                    gap.cover(&known.start, &known.end, known.keys);
                    cursor = layers.cursor(&gap.beyond(direction), direction);
                } else {
                    gap.cover(next, &successor(next), 1);
                }
            }
        }
        if gap.keys >= SHORTEST {
            let list = self.list();
            let overlapped = list.partition_point(|old| old.end <= gap.start)
                ..list.partition_point(|old| old.start < gap.end);
            gap.found = list.iter().map(|old| old.found).max().unwrap_or(0).saturating_add(1);
            self.replace(overlapped, [gap]);
        }
        Ok(())
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        varint::put(out, self.list().len() as u64);
        for gap in self.list() {
            [&gap.start, &gap.end].into_iter().for_each(|key| varint::put_bytes(out, key));
            [gap.keys, gap.found].into_iter().for_each(|number| varint::put(out, number));
        }
    }

    pub(crate) fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let mut gaps = Self::default();
        for _ in 0..reader.count()? {
            let (start, end) = (reader.bytes()?.to_vec(), reader.bytes()?.to_vec());
            if start >= end || gaps.list().last().is_some_and(|last| last.end > start) {
                return Err(DecodeError::Invalid("its gaps are out of order"));
            }
            gaps.edit().push(
                Gap { start, end, keys: reader.varint()?.min(1 << 48), found: reader.varint()? }.into(),
            );
        }
        Ok(gaps)
    }
}

impl Gap {
    fn beyond(&self, direction: Direction) -> KeyRange {
        match direction {
            Direction::Forward => KeyRange::new(&self.end, None),
            Direction::Reverse => KeyRange::new([], Some(&self.start)),
        }
    }

    /// Grows to take in some more `keys`.
    fn cover(&mut self, start: &[u8], end: &[u8], keys: u64) {
        if *start < *self.start {
            start.clone_into(&mut self.start);
        }
        if *end > *self.end {
            end.clone_into(&mut self.end);
        }
        self.keys += keys;
    }

    /// What is left on each side of `key`. Its deletes are shared out as if they were evenly spread.
    fn split_at(&self, key: &[u8]) -> [Self; 2] {
        let shared = self.start.iter().zip(&self.end).take_while(|(start, end)| start == end).count();
        let as_number = |key: &[u8]| {
            key[shared..].iter().take(8).rev().fold(0.0, |rest, &byte| (rest + f64::from(byte)) / 256.0)
        };
        let [start, middle, end] = [&self.start, key, &self.end].map(as_number);
        let below = ((self.keys as f64 * (middle - start) / (end - start)) as u64).min(self.keys);
        [
            Self { start: self.start.clone(), end: key.into(), keys: below, ..*self },
            Self { start: successor(key), end: self.end.clone(), keys: self.keys - below, ..*self },
        ]
    }
}

fn successor(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

/// Keeps a table's gaps true as it is written, and finds new ones.
#[derive(Default)]
pub(crate) struct GapFinder {
    gaps: Gaps,
    samples: Vec<Vec<u8>>,
    /// How many keys have been sampled in this batch, kept or not.
    sampled: usize,
    until_sample: u32,
}

impl GapFinder {
    pub(crate) fn new(gaps: Gaps) -> Self {
        Self { gaps, ..Self::default() }
    }

    pub(crate) fn gaps(&self) -> &Gaps {
        &self.gaps
    }

    /// Must be told of every write.
    #[inline]
    pub(crate) fn see(&mut self, key: &[u8], is_row: bool) {
        if is_row {
            self.gaps.fill(key);
        } else if let Some(fewer) = self.until_sample.checked_sub(1) {
            self.until_sample = fewer;
        } else {
            // At even intervals, some of several queues that take turns would never be sampled.
            self.until_sample = fastrand::u32(..2 * SAMPLE_INTERVAL);
            self.sampled += 1;
            if self.samples.len() < MOST_SAMPLES {
                self.samples.push(key.into());
            } else if let Some(older) = self.samples.get_mut(fastrand::usize(..self.sampled)) {
                key.clone_into(older);
            }
        }
    }

    #[inline]
    pub(crate) fn has_samples(&self) -> bool {
        !self.samples.is_empty()
    }

    /// Looks around the sampled keys, in `layers` that have every write so far.
    pub(crate) fn search(&mut self, layers: &TableLayers) -> Result<()> {
        let mut steps = std::mem::take(&mut self.sampled) as u64 * STEPS_PER_SAMPLE;
        std::mem::take(&mut self.samples)
            .iter()
            .try_for_each(|key| self.gaps.look_around(key, layers, &mut steps))
    }
}

#[cfg(test)]
mod tests {
    use keyfold_index::Map;
    use quickcheck::{Gen, QuickCheck};

    use super::*;

    const ROW: &[u8] = b"\0\0\0row";

    #[test]
    fn a_gap_outlasts_being_refilled_from_one_end() {
        let key = |number: u32| format!("job/{number:07}").into_bytes();
        let mut gaps = Gaps::default();
        gaps.replace(0..0, [Gap { start: key(0), end: key(999_999), keys: 999_999, found: 1 }]);
        (0..100_000).for_each(|number| gaps.fill(&key(number)));
        let parts = gaps.cut_out_of(&KeyRange::all());
        assert!(parts.iter().all(|part| !part.contains(key(100_001))) && parts[0].contains(key(99_999)));
    }

    #[test]
    fn no_gap_holds_a_row_and_long_stretches_of_deletes_are_found() {
        fn property(seed: u64) {
            fastrand::seed(seed);
            let (mut map, mut finder) = (Map::new(), GapFinder::default());
            for _ in 0..30 {
                let (start, len, is_row) =
                    (fastrand::u16(..5000), fastrand::choice([1, 3, 100, 2000]).unwrap(), fastrand::bool());
                for key in (start..start + len).map(u16::to_be_bytes) {
                    if is_row { map.put(key, ROW) } else { map.mark_removed(key) }.unwrap();
                    finder.see(&key, is_row);
                }
                finder.search(&TableLayers::new([map.snapshot()], [])).unwrap();
                let gaps = finder.gaps();
                let is_in_gap = |key: u16| gaps.place_of(&key.to_be_bytes()).is_some();
                assert!((0..7000_u16).all(|key| !is_in_gap(key) || map.get(key.to_be_bytes()).is_none()));
                assert!(
                    is_row || len < 2000 || (start..start + len).filter(|&key| !is_in_gap(key)).count() < 600
                );
                let mut bytes = Vec::new();
                gaps.encode(&mut bytes);
                assert_eq!(Gaps::decode(&mut Reader::new(&bytes)).unwrap().list(), gaps.list());
            }
        }
        QuickCheck::new().rng(Gen::from_size_and_seed(100, 1)).tests(10).quickcheck(property as fn(u64));
    }
}
