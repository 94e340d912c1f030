//! Chooses between the indexes that could serve a read, and a scan of the table.
//!
//! Costs are rough nanoseconds. No statistics are kept: a part says about how many entries it has in a range.

use keyfold_index::{Direction, KeyRange};

use super::key;
use super::layers::{Extent, has_key_above};
use super::probe::Probe;
use super::walk::stored_range;
use crate::{Result, Snapshot};

/// Passing an entry, and passing a stale one, which is mostly done in jumps.
const ENTRY: f64 = 30.0;
const STALE_ENTRY: f64 = 10.0;
/// Sorting one key.
const SORT: f64 = 80.0;
/// Getting a row by its key.
const GET_FROM_ROWS: f64 = 250.0;
const GET_FROM_COLUMNS: f64 = 1000.0;
/// Testing a stored row in a scan, and each of its bytes.
const SCAN_ROW: f64 = 40.0;
const SCAN_BYTE: f64 = 0.5;
/// Testing a row that is stored by column. A scan for whole rows also steps over its key, and rebuilds a match.
const SCAN_COLUMNS: f64 = 4.0;
const STEP_COLUMNS: f64 = 10.0;
const REBUILD: f64 = 250.0;
/// Matches may be far from evenly spread, so a scan with a limit is taken to go this much further than if they were.
const SKEW: f64 = 16.0;
/// With a limit up to this, an index that streams is preferred to a scan. Its stale entries may hide how good it is.
const PAGE_ROWS: u64 = 1000;
/// So few entries are read whatever a scan would cost.
const FEW_ENTRIES: f64 = 64.0;
/// Before a scan that costs more than this, entries are sampled to see how many are stale.
const WORTH_SAMPLING: f64 = 200_000.0;
const SAMPLES: usize = 16;

/// What a read needs of the rows that it selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// Their keys and values.
    Rows,
    /// How many they are.
    Count,
    /// Some of their fields, as a GROUP BY does.
    Fields,
}

/// One way to serve a read.
pub(super) struct Candidate {
    pub(super) probe: Probe,
    /// Whether its rows must still be sorted by the fields of the read's order.
    pub(super) needs_sort: bool,
    /// Whether it passes over no row for being outside the read's range of keys.
    pub(super) is_within_keys: bool,
    /// Whether it gives rows in the read's order, which a count may do without.
    pub(super) keeps_order: bool,
    /// Whether it gets the row of each entry.
    pub(super) needs_rows: bool,
}

impl Candidate {
    /// Whether a limit ends it early, with no more read than a scan would.
    fn streams(&self) -> bool {
        self.probe.ties_after.is_none() && !self.needs_sort && self.is_within_keys
    }
}

pub(super) struct Read<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) purpose: Purpose,
    pub(super) keys: &'a KeyRange,
    pub(super) limit: Option<u64>,
    pub(super) is_ordered: bool,
}

/// Getting one row, where the share `by_column` of all rows is stored by column.
fn get_cost(by_column: f64) -> f64 {
    GET_FROM_ROWS + by_column * (GET_FROM_COLUMNS - GET_FROM_ROWS)
}

/// Testing every row of `table`, and paying `step` more for each that is stored by column.
fn test_cost(table: &Extent, step: f64) -> f64 {
    table.rows * SCAN_ROW + table.row_bytes * SCAN_BYTE + table.columns * (SCAN_COLUMNS + step)
}

/// How many rows can be got through an index for the cost of a scan of `keys`.
pub(crate) fn gets_per_scan(snapshot: &Snapshot, keys: &KeyRange) -> Result<u64> {
    let table = Extent::of(snapshot.layers(), keys).map_err(|cause| snapshot.damage(cause))?;
    let by_column = table.columns / (table.rows + table.columns).max(1.0);
    Ok((test_cost(&table, STEP_COLUMNS) / (ENTRY + get_cost(by_column))) as u64)
}

/// How many entries a probe reads.
#[derive(Clone, Copy, Default)]
struct Size {
    live: f64,
    stale: f64,
}

impl Read<'_> {
    /// The cheapest of `candidates`, or `None` if a scan is cheaper still.
    pub(super) fn choose(&self, candidates: &[Candidate]) -> Result<Option<usize>> {
        let streams =
            |candidate: &Candidate| self.limit.is_some_and(|limit| limit <= PAGE_ROWS) && candidate.streams();
        let is_best =
            |candidate: &Candidate| streams(candidate) && (candidate.probe.is_exact || candidates.len() == 1);
        if let Some(best) = candidates.iter().position(is_best) {
            return Ok(Some(best));
        }
        let mut sizes = smallvec::SmallVec::<[Size; 4]>::new();
        for candidate in candidates {
            sizes.push(self.size(&candidate.probe, false)?);
            if sizes[sizes.len() - 1].live <= FEW_ENTRIES {
                return Ok(Some(sizes.len() - 1));
            }
        }
        let table =
            Extent::of(self.snapshot.layers(), self.keys).map_err(|cause| self.snapshot.damage(cause))?;
        let (best, cost, scan_cost) = self.cheapest(candidates, &sizes, &table);
        if cost < scan_cost || candidates.iter().any(streams) {
            return Ok(Some(best));
        } else if scan_cost < WORTH_SAMPLING {
            return Ok(None);
        }
        let sizes: Result<Vec<_>> =
            candidates.iter().map(|candidate| self.size(&candidate.probe, true)).collect();
        let (best, cost, scan_cost) = self.cheapest(candidates, &sizes?, &table);
        Ok((cost < scan_cost).then_some(best))
    }

    /// The cheapest candidate, its cost, and that of a scan.
    fn cheapest(&self, candidates: &[Candidate], sizes: &[Size], table: &Extent) -> (usize, f64, f64) {
        let keys = (table.rows + table.columns).max(1.0);
        let by_column = table.columns / keys;
        let matches = sizes.iter().map(|size| size.live).fold(keys, f64::min).max(1.0);
        // The part of the matches that is given.
        let given = self.limit.map_or(1.0, |limit| (limit as f64 / matches).min(1.0));
        let get = get_cost(by_column);
        let sort = matches * (SORT + given * get);
        let cost_of = |candidate: &Candidate, size: &Size| {
            let fetched = if candidate.needs_sort { 1.0 } else { given };
            let (walked, each) = match candidate.probe.ties_after {
                None => (fetched, ENTRY),
                Some(0) => (1.0, ENTRY + SORT),
                Some(_) => (fetched, ENTRY + SORT),
            };
            let rows = if candidate.needs_rows { size.live.min(keys) * fetched } else { 0.0 };
            walked * (size.live * each + size.stale * STALE_ENTRY)
                + rows * get
                + if candidate.needs_sort { sort } else { 0.0 }
        };
        let costs = candidates.iter().zip(sizes).map(|(candidate, size)| cost_of(candidate, size));
        let (best, cost) = costs.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((0, f64::INFINITY));

        let (step, rebuild) =
            if self.purpose == Purpose::Rows { (STEP_COLUMNS, REBUILD) } else { (0.0, 0.0) };
        let tests = test_cost(table, step);
        let rebuilds = matches * by_column * rebuild;
        let scan_cost = match self.is_ordered {
            true => tests + rebuilds + sort,
            false => tests * (SKEW * given).min(1.0) + rebuilds * given,
        };
        (best, cost, scan_cost)
    }

    /// Unless it `samples`, it takes no entry to be stale.
    fn size(&self, probe: &Probe, samples: bool) -> Result<Size> {
        let mut size = Size::default();
        let mut measure = || -> keyfold_index::Result<()> {
            for (depth, part) in self.snapshot.indexes()[probe.index].parts.iter().enumerate() {
                for range in probe.ranges.iter().map(stored_range) {
                    let entries = part.entries.estimate(&range)? as f64;
                    let is_sampled = samples && depth > 0 && entries * STALE_ENTRY > WORTH_SAMPLING / 100.0;
                    let stale =
                        if is_sampled { self.stale_share(&part.entries, depth, &range)? } else { 0.0 };
                    size.live += entries * (1.0 - stale);
                    size.stale += entries * stale;
                }
            }
            Ok(())
        };
        measure().map_err(|cause| self.snapshot.damage(cause))?;
        Ok(size)
    }

    fn stale_share(
        &self,
        entries: &keyfold_index::Layers,
        depth: usize,
        range: &KeyRange,
    ) -> keyfold_index::Result<f64> {
        let (stretches, mut stale) = (entries.split(range, SAMPLES)?, 0.0);
        for stretch in &stretches {
            if let Some((entry, value)) = entries.cursor(stretch, Direction::Forward).next_row()?
                && let Some(row_key) = key::row_key(entry, value)
                && has_key_above(self.snapshot.layers(), depth, row_key)?
            {
                stale += 1.0;
            }
        }
        Ok(stale / stretches.len() as f64)
    }
}
