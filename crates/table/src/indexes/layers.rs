//! What reads through an index ask of a table's layers.

use keyfold_index::{KeyRange, Result};

use crate::layers::TableLayers;

/// Whether any of the newest `depth` layers has `key`, even as removed.
#[inline]
pub(super) fn has_key_above(layers: &TableLayers, depth: usize, key: &[u8]) -> Result<bool> {
    let (maps, runs, columns) = (layers.maps(), layers.rows().runs(), layers.columns());
    if maps.iter().take(depth).any(|map| map.contains(key)) {
        return Ok(true);
    }
    let in_rows = runs.iter().map(|run| run.entry(key).map(|entry| entry.is_some()));
    let in_runs = in_rows.chain(columns.iter().map(|run| run.has_key(key)));
    in_runs
        .take(depth.saturating_sub(maps.len()))
        .find(|found| !matches!(found, Ok(false)))
        .unwrap_or(Ok(false))
}

/// About how many keys some layers have in a range.
#[derive(Default)]
pub(super) struct Extent {
    /// Those that are stored by row, and their bytes.
    pub(super) rows: f64,
    pub(super) row_bytes: f64,
    /// Those that are stored by column.
    pub(super) columns: f64,
}

impl Extent {
    pub(super) fn of(layers: &TableLayers, range: &KeyRange) -> Result<Self> {
        let mut extent = Self::default();
        for map in layers.maps() {
            extent.add_rows(map.estimate(range), map.len() as u64, map.heap_bytes() as u64);
        }
        for run in layers.rows().runs() {
            extent.add_rows(run.estimate(range)?, run.len(), run.size());
        }
        for run in layers.columns() {
            let [blocks, all_blocks] = [range, &KeyRange::all()].map(|range| run.blocks_in(range).len());
            extent.columns += run.entries() as f64 * blocks as f64 / all_blocks.max(1) as f64;
        }
        Ok(extent)
    }

    fn add_rows(&mut self, keys: u64, all_keys: u64, all_bytes: u64) {
        self.rows += keys as f64;
        self.row_bytes += keys as f64 * all_bytes as f64 / all_keys.max(1) as f64;
    }
}
