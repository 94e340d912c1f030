//! A map that may be larger than memory.

use crate::{Cursor, Direction, KeyRange, Layers, Map, Markers, Result, Run, RunBuilder, TempFile};

/// An ordered map within a memory budget: an LSM tree whose runs are temporary files. A clone is a snapshot.
#[derive(Clone, Debug)]
pub struct SpillingMap {
    budget: usize,
    memtable: Map,
    /// Newest first. Each is less than half as large as the next.
    runs: Vec<Run>,
}

/// The entries that a [`SpillingMap`] wants written as one run.
pub struct Spill {
    entries: Cursor,
    markers: Markers,
    size: u64,
}

impl Spill {
    /// About the most bytes that the run will take.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Writes the run's file.
    pub fn write_to<W: std::io::Write>(self, out: W) -> Result<W> {
        let mut builder = RunBuilder::new(out);
        builder.extend(self.entries, self.markers)?;
        builder.finish()
    }
}

impl std::fmt::Debug for Spill {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Spill").field("size", &self.size).finish_non_exhaustive()
    }
}

impl SpillingMap {
    /// An empty map that holds about `budget` bytes in memory.
    pub fn new(budget: usize) -> Self {
        Self { budget, memtable: Map::new(), runs: Vec::new() }
    }

    /// The map whose [`runs`](Self::runs) these were.
    pub fn from_runs(budget: usize, runs: Vec<Run>) -> Self {
        Self { budget, memtable: if runs.is_empty() { Map::new() } else { Map::with_filter() }, runs }
    }

    /// All of it as runs, newest first. If it holds anything in memory, it first spills that through `write`.
    pub fn runs<E>(&mut self, write: impl FnOnce(Spill) -> Result<Run, E>) -> Result<&[Run], E> {
        if self.memtable.cursor(&KeyRange::all(), Direction::Forward).next_entry().is_some() {
            self.spill_through(write)?;
        }
        Ok(&self.runs)
    }

    /// The value of `key`.
    #[inline]
    pub fn get(&self, key: &[u8]) -> Result<Option<&[u8]>> {
        self.memtable.entry(key).map_or_else(|| self.get_from_runs(key), Ok)
    }

    /// See [`Map::prefetch`].
    #[inline]
    pub fn prefetch(&self, keys: &[&[u8]]) {
        self.memtable.prefetch(keys);
    }

    /// Sets `key`.
    #[inline]
    pub fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.memtable.put(key, value)?;
        self.spill_if_full()
    }

    /// Removes `key`, whether or not it is there.
    #[inline]
    pub fn remove(&mut self, key: &[u8]) -> Result<()> {
        if self.get_from_runs(key)?.is_some() {
            self.memtable.mark_removed(key)?;
        } else {
            self.memtable.remove(key);
        }
        self.spill_if_full()
    }

    /// The entries of `range` as they are now.
    pub fn cursor(&self, range: &KeyRange, direction: Direction) -> Cursor {
        self.layers(self.runs.len()).cursor(range, direction)
    }

    /// All of it, unless it has spilled. That is quicker to read.
    #[inline]
    pub fn in_memory(&self) -> Option<&Map> {
        self.runs.is_empty().then_some(&self.memtable)
    }

    /// The memory that it holds.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.memtable.heap_bytes()
    }

    fn layers(&self, runs: usize) -> Layers {
        Layers::new([self.memtable.snapshot()], self.runs[..runs].iter().cloned())
    }

    #[inline]
    fn get_from_runs(&self, key: &[u8]) -> Result<Option<&[u8]>> {
        self.runs.iter().find_map(|run| run.entry(key).transpose()).unwrap_or(Ok(None))
    }

    #[inline]
    fn spill_if_full(&mut self) -> Result<()> {
        if self.heap_bytes() > self.budget { self.spill() } else { Ok(()) }
    }

    /// Frees its memory. What that held is merged with the runs that are not much larger.
    #[cold]
    pub fn spill(&mut self) -> Result<()> {
        self.spill_through(|spill| Run::from_temp_file(spill.write_to(TempFile::new()?)?))
    }

    fn spill_through<E>(&mut self, write: impl FnOnce(Spill) -> Result<Run, E>) -> Result<(), E> {
        let (mut size, mut merged) = (self.heap_bytes() as u64, 0);
        while let Some(run) = self.runs.get(merged).filter(|run| run.size() <= 2 * size) {
            (size, merged) = (size + run.size(), merged + 1);
        }
        let markers = if merged == self.runs.len() { Markers::Drop } else { Markers::Keep };
        let entries = self.layers(merged).cursor(&KeyRange::all(), Direction::Forward).read_once();
        self.runs.splice(..merged, [write(Spill { entries, markers, size })?]);
        self.memtable = Map::with_filter();
        Ok(())
    }
}

#[test]
fn it_agrees_with_a_btree_map_and_stays_within_its_budget() {
    const BUDGET: usize = 16 << 10;
    let (mut map, mut model) = (SpillingMap::new(BUDGET), std::collections::BTreeMap::new());
    let (mut random, mut most_runs) = (fastrand::Rng::with_seed(1), 0);
    for step in 0..20_000 {
        let key = random.u16(..4000).to_be_bytes().to_vec();
        assert_eq!(map.get(&key).unwrap(), model.get(&key).map(Vec::as_slice));
        if random.u8(..3) == 0 {
            map.remove(&key).unwrap();
            model.remove(&key);
        } else {
            let value = format!("{step:060}").into_bytes();
            map.put(&key, &value).unwrap();
            model.insert(key, value);
        }
        assert!(map.heap_bytes() <= BUDGET);
        most_runs = most_runs.max(map.runs.len());
    }
    assert!(most_runs > 1);
    let mut entries = map.cursor(&KeyRange::all(), Direction::Forward);
    for (key, value) in &model {
        assert_eq!(entries.next_row().unwrap(), Some((&key[..], &value[..])));
    }
    assert_eq!(entries.next_row().unwrap(), None);
}
