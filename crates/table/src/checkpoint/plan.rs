//! Decides which runs a checkpoint merges, and whether the result is stored by row or by column.

use keyfold_columns::EntryBuffer;
use keyfold_index::{Direction, Entry, KeyRange, Result};

use crate::entry;
use crate::layers::{StoredRun, TableLayers};

/// Runs are left alone until this many of a size have gathered, the new one included.
const FAN_IN: usize = 4;
/// A table of up to this many bytes is always kept as one run. Each run is a mapping, and a process gets about 65,000.
const SMALL_TABLE: u64 = 1 << 20;
/// Columns save too little on fewer bytes than this.
pub(crate) const LEAST_FOR_COLUMNS: usize = 256 << 10;
/// A sample is taken at so many places. It has so many entries from each to decide on columns, and to count deletes.
const SAMPLE_PLACES: usize = 16;
const SAMPLE_FOR_COLUMNS: usize = 16;
const SAMPLE_FOR_DELETES: usize = 4;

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
        || 3.0 * deleted_bytes(recent, runs)? > total as f64;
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

/// About how many bytes of `runs` are hidden by deletes in newer layers. Deletes are small, so their own bytes would
/// call for no merge, and those rows would stay on disk.
fn deleted_bytes(recent: &TableLayers, runs: &[StoredRun]) -> Result<f64> {
    let mut deleted = 0.0;
    for at in 0..runs.len() {
        let newer =
            at.checked_sub(1).map_or(recent.clone(), |above| TableLayers::new([], [runs[above].clone()]));
        let (older, mut sampled, mut hidden) = (TableLayers::new([], runs[at..].to_vec()), 0_u32, 0);
        sample(&newer, SAMPLE_FOR_DELETES, |(key, stored)| {
            sampled += 1;
            if !stored.is_some_and(entry::is_row) {
                hidden +=
                    older.get(key)?.filter(|old| entry::is_row(old)).map_or(0, |old| key.len() + old.len());
            }
            Ok(())
        })?;
        let keys: u64 =
            newer.maps().iter().map(|map| map.len() as u64).chain(newer.runs().map(|run| run.len())).sum();
        deleted += hidden as f64 * keys as f64 / f64::from(sampled.max(1));
    }
    Ok(deleted)
}

fn suits_columns(layers: &TableLayers) -> Result<bool> {
    let mut entries = EntryBuffer::default();
    sample(layers, SAMPLE_FOR_COLUMNS, |(key, stored)| {
        if !entries.is_full() {
            // A large value counts as opaque, and need not be copied whole for that.
            entry::push_to(&mut entries, key, stored.map(|stored| &stored[..stored.len().min(64 << 10)]));
        }
        Ok(())
    })?;
    // A sample of removals alone says nothing, so the rows stay as most of them are.
    Ok(entries.suits_columns().unwrap_or_else(|| is_mostly_columns(layers)))
}

fn is_mostly_columns(layers: &TableLayers) -> bool {
    let maps = layers.maps().iter().map(|map| map.heap_bytes() as u64);
    let in_rows: u64 = maps.chain(layers.rows().runs().iter().map(|run| run.size())).sum();
    layers.columns().iter().map(|run| run.entry_bytes()).sum::<u64>() > in_rows
}

/// Visits so many `entries` at each of some places, which are spread evenly over the heavier kind of layer.
fn sample(
    layers: &TableLayers,
    entries: usize,
    mut visit: impl FnMut(Entry<'_>) -> Result<()>,
) -> Result<()> {
    let places = match layers.columns().last().filter(|_| is_mostly_columns(layers)) {
        Some(oldest) => {
            let blocks = oldest.blocks_in(&KeyRange::all());
            let step = blocks.len().div_ceil(SAMPLE_PLACES).max(1);
            blocks.step_by(step).map(|block| oldest.key_range(block)).collect()
        }
        None => layers.rows().split(&KeyRange::all(), SAMPLE_PLACES)?,
    };
    for place in places {
        let mut cursor = layers.cursor(&place, Direction::Forward);
        for _ in 0..entries {
            cursor.next_entry()?.map(&mut visit).transpose()?;
        }
    }
    Ok(())
}
