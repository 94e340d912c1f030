//! A map that may be larger than memory.

use crate::{Cursor, Direction, KeyRange, Layers, Map, Markers, Result, Run, RunBuilder, TempFile};

/// An ordered map within a memory budget: an LSM tree whose runs are temporary files.
#[derive(Debug)]
pub struct SpillingMap {
    budget: usize,
    memtable: Map,
    /// Newest first. Each is less than half as large as the next.
    runs: Vec<Run>,
}

impl SpillingMap {
    /// An empty map that holds about `budget` bytes in memory.
    pub fn new(budget: usize) -> Self {
        Self { budget, memtable: Map::new(), runs: Vec::new() }
    }

    /// The value of `key`.
    pub fn get(&self, key: &[u8]) -> Result<Option<&[u8]>> {
        self.memtable.entry(key).map_or_else(|| self.get_from_runs(key), Ok)
    }

    /// Sets `key`.
    pub fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.memtable.put(key, value)?;
        self.spill_if_full()
    }

    /// Removes `key`, whether or not it is there.
    pub fn remove(&mut self, key: &[u8]) -> Result<()> {
        if self.get_from_runs(key)?.is_some() {
            self.memtable.mark_removed(key)?;
        } else {
            self.memtable.remove(key);
        }
        self.spill_if_full()
    }

    /// All its entries as they are now, in order.
    pub fn cursor(&self) -> Cursor {
        self.cursor_over(&self.runs)
    }

    /// The memory that it holds.
    pub fn heap_bytes(&self) -> usize {
        self.memtable.heap_bytes()
    }

    fn cursor_over(&self, runs: &[Run]) -> Cursor {
        let layers = Layers::new([self.memtable.snapshot()], runs.iter().cloned());
        layers.cursor(&KeyRange::all(), Direction::Forward)
    }

    fn get_from_runs(&self, key: &[u8]) -> Result<Option<&[u8]>> {
        self.runs.iter().find_map(|run| run.entry(key).transpose()).unwrap_or(Ok(None))
    }

    /// Merges a full memtable, and the runs that are not much larger than it, into a new run.
    fn spill_if_full(&mut self) -> Result<()> {
        if self.heap_bytes() <= self.budget {
            return Ok(());
        }
        let (mut size, mut merged) = (self.heap_bytes() as u64, 0);
        while let Some(run) = self.runs.get(merged).filter(|run| run.size() <= 2 * size) {
            (size, merged) = (size + run.size(), merged + 1);
        }
        let mut builder = RunBuilder::new(TempFile::new()?);
        let markers = if merged == self.runs.len() { Markers::Drop } else { Markers::Keep };
        builder.extend(self.cursor_over(&self.runs[..merged]).read_once(), markers)?;
        self.runs.splice(..merged, [Run::from_temp_file(builder.finish()?)?]);
        self.memtable = Map::new();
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
    let mut entries = map.cursor();
    for (key, value) in &model {
        assert_eq!(entries.next_row().unwrap(), Some((&key[..], &value[..])));
    }
    assert_eq!(entries.next_row().unwrap(), None);
}
