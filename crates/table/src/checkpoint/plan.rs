//! Decides which runs a checkpoint merges, and whether the result is stored by row or by column.

use keyfold_columns::EntryBuffer;
use keyfold_index::{Direction, KeyRange, Map, Result};

use crate::entry;
use crate::layers::{StoredRun, TableLayers};

/// Runs are left alone until this many of a size have gathered, the new one included.
const FAN_IN: usize = 4;
/// A table of up to this many bytes is always kept as one run. Each run is a mapping, and a process gets about 65,000.
const SMALL_TABLE: u64 = 1 << 20;
/// Columns save too little on fewer bytes than this.
pub(crate) const LEAST_FOR_COLUMNS: usize = 256 << 10;
/// The sample that decides on columns: so many rows from each of so many places.
const SAMPLE: [usize; 2] = [16, 16];

/// How much a checkpoint rewrites.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Merge {
    /// The runs of about the new run's size, and by row if it can. It is for a burst of writes, which would otherwise
    /// be encoded as columns again at each merge.
    Quickly,
    /// The same, and all runs of rows if they suit columns.
    BySize,
    /// All runs, if a fifth of the table or more lies above the oldest; otherwise by size. It is for a pause in the
    /// writes, since reads of one run are the fastest.
    AtRest,
    /// All runs.
    All,
}

pub(super) struct Plan {
    /// How many of the checkpoint's newest runs go into the new one.
    pub(super) merged: usize,
    pub(super) is_columnar: bool,
}

/// Plans to add the `recent` layers to a checkpoint of `runs`, newest first. A run of columns needs
/// `least_for_columns` bytes, which is `None` where the store's format has none.
pub(super) fn plan(
    recent: &TableLayers,
    runs: &[StoredRun],
    merge: Merge,
    least_for_columns: Option<u64>,
) -> Result<Plan> {
    let maps = recent.maps().iter().map(|map| map.heap_bytes() as u64);
    let recent_weight: u64 = maps.chain(recent.runs().map(|run| run.weight())).sum();
    let weight_with = |count: usize| recent_weight + runs[..count].iter().map(StoredRun::weight).sum::<u64>();
    let (total, oldest) = (weight_with(runs.len()), runs.last().map_or(0, StoredRun::weight));
    let is_total = merge == Merge::All
        || total <= SMALL_TABLE
        || (merge == Merge::AtRest && oldest <= total - total / 5)
        || is_much_deleted(recent, runs, total - oldest);
    let by_size =
        if is_total { runs.len() } else { runs_to_merge(recent_weight, runs.iter().map(StoredRun::weight)) };

    // Runs of rows lie above all runs of columns, so they must go into a new one.
    let of_rows = runs.iter().take_while(|run| !run.is_columnar()).count();
    let merged = by_size.max(of_rows);
    let is_columnar = (merge != Merge::Quickly || by_size > of_rows)
        && least_for_columns.is_some_and(|least| weight_with(merged) >= least)
        && suits_columns(&TableLayers::new(
            recent.maps().to_vec(),
            recent.runs().chain(runs[..merged].to_vec()),
        ))?;
    Ok(Plan { merged: if is_columnar { merged } else { by_size }, is_columnar })
}

/// How many of the runs of these `sizes`, newest first, to merge with a new one. Each row is rewritten a logarithmic
/// number of times, and as few runs are left.
pub(super) fn runs_to_merge(new_size: u64, sizes: impl Iterator<Item = u64>) -> usize {
    let mut total = new_size;
    let similar = sizes.take_while(|&size| {
        let is_similar = size <= total + total / 4;
        total += size;
        is_similar
    });
    Some(similar.count()).filter(|count| count + 1 >= FAN_IN).unwrap_or(0)
}

/// True if the newer layers, which take `newer_weight` bytes, hold a delete for every three rows of the oldest run.
/// Deletes are small, so their bytes would call for no merge, and the rows that they hide would stay on disk.
fn is_much_deleted(recent: &TableLayers, runs: &[StoredRun], newer_weight: u64) -> bool {
    let Some((oldest, newer)) = runs.split_last() else { return false };
    let newer = recent.runs().chain(newer.iter().cloned()).map(|run| [run.len(), run.markers()]);
    let counts = recent.maps().iter().map(count_entries).chain(newer);
    let [entries, markers] = counts.fold([0, 0], |sum, one| [sum[0] + one[0], sum[1] + one[1]]);
    // On a partitioned log a delete is an entry like any other, and is known only by being light.
    let are_light = newer_weight / entries.max(1) < oldest.weight() / oldest.len().max(1) / 2;
    3 * if are_light { entries } else { markers } > oldest.len()
}

/// All its entries, and those that are markers.
fn count_entries(map: &Map) -> [u64; 2] {
    let (mut cursor, mut counts) = (map.cursor(&KeyRange::all(), Direction::Forward), [0, 0]);
    while let Some((_, stored)) = cursor.next_entry() {
        counts = [counts[0] + 1, counts[1] + u64::from(stored.is_none())];
    }
    counts
}

/// Judges by a sample, at places that the heavier kind of layer gives.
fn suits_columns(layers: &TableLayers) -> Result<bool> {
    let [in_rows, in_columns] = [false, true].map(|is_columnar| {
        layers.runs().filter(|run| run.is_columnar() == is_columnar).map(|run| run.weight()).sum::<u64>()
    });
    let in_maps: u64 = layers.maps().iter().map(|map| map.heap_bytes() as u64).sum();
    let ranges = match layers.columns().last().filter(|_| in_columns > in_rows + in_maps) {
        Some(oldest) => {
            let blocks = oldest.blocks_in(&KeyRange::all());
            blocks
                .clone()
                .step_by(blocks.len().div_ceil(SAMPLE[1]).max(1))
                .map(|block| oldest.key_range(block))
                .collect()
        }
        None => layers.rows().split(&KeyRange::all(), SAMPLE[1])?,
    };
    let mut sample = EntryBuffer::default();
    for range in ranges {
        let mut cursor = layers.cursor(&range, Direction::Forward);
        for _ in 0..SAMPLE[0] {
            let Some((key, stored)) = cursor.next_entry()?.filter(|_| !sample.is_full()) else { break };
            // A large value counts as opaque, and need not be copied whole for that.
            entry::push_to(&mut sample, key, stored.map(|stored| &stored[..stored.len().min(64 << 10)]));
        }
    }
    // A sample of removals alone says nothing, so the rows stay as most of them are.
    Ok(sample.suits_columns().unwrap_or(in_columns > in_rows + in_maps))
}
