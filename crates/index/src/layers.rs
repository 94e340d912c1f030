//! Maps over runs, read as one.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::hash::Hash;
use crate::run::Probe;
use crate::{BATCH, Cursor, Direction, KeyRange, Map, Result, Row, Run};

/// How many keys [`Layers::split`] looks at, in each layer, for each range that it gives.
const SAMPLES_PER_RANGE: usize = 16;
const MAX_RANGES: usize = 1 << 16;

/// Maps over runs, read as one index. The newest layer that has a key decides it, with a value or
/// with a removal marker. Clones share the layers.
#[derive(Clone, Debug, Default)]
pub struct Layers {
    maps: Arc<[Map]>,
    runs: Arc<[Run]>,
}

impl Layers {
    /// Stacks `maps` over `runs`. Each list starts with its newest.
    pub fn new(maps: impl IntoIterator<Item = Map>, runs: impl IntoIterator<Item = Run>) -> Self {
        Self { maps: maps.into_iter().collect(), runs: runs.into_iter().collect() }
    }

    /// The same runs under other maps.
    #[must_use]
    pub fn with_maps(&self, maps: impl IntoIterator<Item = Map>) -> Self {
        Self { maps: maps.into_iter().collect(), runs: Arc::clone(&self.runs) }
    }

    /// The maps, newest first.
    pub fn maps(&self) -> &[Map] {
        &self.maps
    }

    /// The runs, newest first.
    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// The value of `key`.
    #[inline]
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<&[u8]>> {
        self.entry(key.as_ref()).map(Option::flatten)
    }

    /// Like [`get`](Self::get), but a marker is `Some(None)`.
    pub fn entry(&self, key: &[u8]) -> Result<Option<Option<&[u8]>>> {
        if self.runs.is_empty() {
            return Ok(self.maps.iter().find_map(|map| map.entry(key)));
        }
        let hash = Hash::new(key);
        // The runs' buckets load while the maps are searched.
        let mut probes = SmallVec::<[Probe; 16]>::new();
        for run in self.runs() {
            probes.push(run.probe(key, Some(hash)));
        }
        if let Some(entry) = self.maps.iter().filter(|map| map.may_have(hash)).find_map(|map| map.entry(key))
        {
            return Ok(Some(entry));
        }
        for (run, &probe) in self.runs.iter().zip(&probes) {
            if let Some(entry) = run.find(key, probe)? {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }

    /// The value of each of `keys`. On large layers this is faster than a `get` for each, since the
    /// waits for memory overlap.
    pub fn get_batch<K: AsRef<[u8]>>(&self, keys: &[K]) -> Result<Vec<Option<&[u8]>>> {
        let mut values = Vec::with_capacity(keys.len());
        for keys in keys.chunks(BATCH) {
            let mut entries = [None; BATCH];
            let hash_of = |key: &K| (!self.runs.is_empty()).then(|| Hash::new(key.as_ref()));
            let hashes: [_; BATCH] = std::array::from_fn(|at| keys.get(at).and_then(hash_of));
            for map in self.maps() {
                let places = (0..keys.len()).filter(|&at| hashes[at].is_none_or(|hash| map.may_have(hash)));
                let places: SmallVec<[usize; BATCH]> = places.collect();
                let sought: SmallVec<[&[u8]; BATCH]> = places.iter().map(|&at| keys[at].as_ref()).collect();
                map.entries(&sought, |at, entry| entries[places[at]] = entries[places[at]].or(entry));
            }
            Run::fill_entries(self.runs(), keys, &hashes, &mut entries)?;
            values.extend(entries[..keys.len()].iter().map(|entry| entry.flatten()));
        }
        Ok(values)
    }

    /// A cursor that shows each key of `range` once, as its newest layer has it.
    pub fn cursor(&self, range: &KeyRange, direction: Direction) -> Cursor {
        Cursor::newest(&self.maps, &self.runs, range, direction)
    }

    /// The lowest key that has a value, and that value.
    pub fn first(&self) -> Result<Option<Row>> {
        self.cursor(&KeyRange::all(), Direction::Forward).into_first()
    }

    /// The highest key that has a value, and that value.
    pub fn last(&self) -> Result<Option<Row>> {
        self.cursor(&KeyRange::all(), Direction::Reverse).into_first()
    }

    /// False only if no layer has an entry in `range`. It reads none.
    #[inline]
    pub fn may_have(&self, range: &KeyRange) -> bool {
        self.maps.iter().any(|map| !map.is_empty() && !range.is_empty())
            || self.runs.iter().any(|run| run.may_have(range))
    }

    /// About how many entries are in `range`. A key counts once for each layer that has it.
    pub fn estimate(&self, range: &KeyRange) -> Result<u64> {
        let in_runs: Result<u64> = self.runs.iter().map(|run| run.estimate(range)).sum();
        Ok(in_runs? + self.maps.iter().map(|map| map.estimate(range)).sum::<u64>())
    }

    /// Cuts `range` into at least one and at most `parts` ascending ranges with similar numbers of
    /// entries, to be scanned side by side. It reads only a sample of the keys.
    pub fn split(&self, range: &KeyRange, parts: usize) -> Result<Vec<KeyRange>> {
        let parts = parts.clamp(1, MAX_RANGES);
        let (mut samples, count) = (Vec::new(), parts * SAMPLES_PER_RANGE);
        self.maps.iter().for_each(|map| map.sample(range, count, &mut samples));
        self.runs.iter().try_for_each(|run| run.sample(range, count, &mut samples))?;
        samples.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let share = samples.iter().map(|(_, entries)| entries).sum::<f64>() / parts as f64;

        let (mut ranges, mut start, mut passed) = (Vec::new(), range.start(), 0.0);
        for (key, entries) in &samples {
            if ranges.len() + 1 < parts && passed >= share * (ranges.len() + 1) as f64 && start < &key[..] {
                ranges.push(KeyRange::new(start, Some(key)));
                start = key;
            }
            passed += entries;
        }
        ranges.push(KeyRange::new(start, range.end()));
        Ok(ranges)
    }
}
