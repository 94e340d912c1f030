//! Cuts the rows that a scan must read into parts.

use std::ops::Range;
use std::sync::Arc;

use keyfold_index::{Direction, KeyRange};
use keyfold_rows::Filter;

use super::overlay::Overlay;
use crate::matches::Matches;
use crate::table_cursor::TableCursor;
use crate::{IndexDefinition, Purpose, Result, Rows, Scan, ScanPlan, Snapshot};

/// So few whole keys are got one by one. For more it pays to open their blocks, and decode only what is wanted.
const FEW_KEYS: usize = 32;
/// No part of the rows that are stored whole is made much smaller than this.
const PART_ROWS: u64 = 1024;

/// Some of the rows of an [`Overlay`]. See [`Overlay::scan_parts`].
pub struct ScanPart {
    pub(super) rows: PartRows,
    pub(super) size: u64,
}

/// The ranges in each variant rise, and do not overlap.
pub(super) enum PartRows {
    /// The rest of `open`, and then the `ranges` of the layers that are stored by row.
    Whole { open: Option<Box<Matches>>, ranges: std::vec::IntoIter<KeyRange> },
    /// Rows that an index has found, which have passed the filter.
    Indexed(Rows),
    /// The snapshot's rows of these keys.
    Keys(std::vec::IntoIter<Vec<u8>>),
    /// The pending writes in these ranges, of which the next is last.
    Written(Vec<KeyRange>),
    /// Some `blocks` of the run of columns at the place `run`, and in each only `rows`.
    Blocks { run: usize, blocks: Range<usize>, ranges: Arc<[KeyRange]>, rows: Option<Vec<usize>> },
}

impl ScanPart {
    pub(super) fn of_keys(keys: Vec<Vec<u8>>) -> Self {
        Self { size: keys.len() as u64, rows: PartRows::Keys(keys.into_iter()) }
    }

    pub(super) fn of_writes(mut ranges: Vec<KeyRange>, size: usize) -> Self {
        ranges.reverse();
        Self { rows: PartRows::Written(ranges), size: size as u64 }
    }

    pub(super) fn of_whole_rows(ranges: Vec<KeyRange>, size: u64) -> Self {
        Self { rows: PartRows::Whole { open: None, ranges: ranges.into_iter() }, size }
    }

    /// All of one block, or else some `rows` of it.
    pub(super) fn of_block(run: usize, block: usize, rows: Option<Vec<usize>>) -> Self {
        let ranges = [KeyRange::all()].into();
        Self { rows: PartRows::Blocks { run, blocks: block..block + 1, ranges, rows }, size: 0 }
    }

    /// About how many rows are still to be looked at. It never rises, and is 0 at the end.
    pub fn size(&self) -> u64 {
        self.size
    }
}

impl std::fmt::Debug for ScanPart {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ScanPart").field("size", &self.size).finish_non_exhaustive()
    }
}

impl Overlay {
    /// The rows that match the [bound](Filter::bind) `filter`, in no order, for [`FieldScanner`](crate::FieldScanner)s
    /// to read side by side. Each kind of layer gives at most about so many `parts`, and an index gives one.
    ///
    /// With `keys`, which must rise and not overlap, it reads no row outside those.
    pub fn scan_parts(
        &self,
        filter: &Filter,
        keys: Option<&[KeyRange]>,
        parts: usize,
    ) -> Result<Vec<ScanPart>> {
        let (scan, ranges) = scan_within(filter, keys);
        let mut all = Vec::new();
        if let Some(snapshot) = &self.snapshot {
            if filter.can_fail() && keys.is_none() {
                // Only whole rows can say which of them has failed.
                all.push(ScanPart { rows: PartRows::Indexed(snapshot.scan(&scan)), size: PART_ROWS });
            } else if let Some(plan) = index_plan(snapshot, &scan, &ranges)? {
                all.push(ScanPart { rows: PartRows::Indexed(plan.rows()), size: PART_ROWS });
            } else if ranges.len() <= FEW_KEYS && ranges.iter().all(is_one_key) {
                all.push(ScanPart::of_keys(ranges.iter().map(|range| range.start().into()).collect()));
            } else {
                keys.is_none().then(|| snapshot.source().memory.record_scan());
                all = parts_of(snapshot, &ranges, parts)?;
            }
        }
        all.extend((!self.writes.is_empty()).then(|| ScanPart::of_writes(ranges, self.writes.len())));
        Ok(all)
    }

    /// The index that [`scan_parts`](Self::scan_parts) would read, if any.
    pub fn index_for(&self, filter: &Filter, keys: Option<&[KeyRange]>) -> Result<Option<IndexDefinition>> {
        let (Some(snapshot), (scan, ranges)) = (&self.snapshot, scan_within(filter, keys)) else {
            return Ok(None);
        };
        Ok(index_plan(snapshot, &scan, &ranges)?.and_then(|plan| plan.index().cloned()))
    }

    /// Whether an index that is ready has `field`.
    pub fn is_indexed(&self, field: &str) -> bool {
        let mut indexes = self.snapshot.iter().flat_map(Snapshot::indexes);
        indexes.any(|index| index.definition.fields().iter().any(|own| own == field))
    }
}

/// The scan from the first of `keys` to the last, and those of them that `filter` allows.
pub(super) fn scan_within(filter: &Filter, keys: Option<&[KeyRange]>) -> (Scan, Vec<KeyRange>) {
    let mut scan = Scan::from(filter.clone());
    let allowed = scan.key_range();
    let Some(keys) = keys else { return (scan, vec![allowed]) };
    let ranges =
        Vec::from_iter(keys.iter().map(|range| range.intersect(&allowed)).filter(|it| !it.is_empty()));
    scan.from = ranges.first().map(|range| range.start().into());
    scan.to = ranges.last().and_then(KeyRange::end).map(Vec::from);
    (scan, ranges)
}

/// An index knows of only one range of keys, and is no use where whole keys are known.
fn index_plan<'a>(
    snapshot: &'a Snapshot,
    scan: &'a Scan,
    ranges: &[KeyRange],
) -> Result<Option<ScanPlan<'a>>> {
    match ranges {
        [only] if !is_one_key(only) => {
            Ok(Some(snapshot.plan(scan, Purpose::Fields)?).filter(|plan| !plan.is_table_scan()))
        }
        _ => Ok(None),
    }
}

pub(super) fn is_one_key(range: &KeyRange) -> bool {
    range.end().and_then(|end| end.strip_suffix(&[0])) == Some(range.start())
}

/// The rows of `ranges`, in at most about `parts` parts for each kind of layer.
pub(crate) fn parts_of(snapshot: &Snapshot, ranges: &[KeyRange], parts: usize) -> Result<Vec<ScanPart>> {
    let ranges: Arc<[KeyRange]> = match ranges {
        [only] => snapshot.gaps().cut_out_of(only).into(),
        _ => ranges.into(),
    };
    let mut all = whole_row_parts(snapshot, &ranges, parts).map_err(|cause| snapshot.damage(cause))?;
    for (at, run) in snapshot.layers().columns().iter().enumerate() {
        let mut stretches = Vec::<Range<usize>>::new();
        for blocks in ranges.iter().map(|range| run.blocks_in(range)).filter(|blocks| !blocks.is_empty()) {
            match stretches.last_mut() {
                Some(last) if blocks.start <= last.end => last.end = blocks.end,
                _ => stretches.push(blocks),
            }
        }
        let step = stretches.iter().map(Range::len).sum::<usize>().div_ceil(parts.max(1)).max(1);
        for stretch in stretches {
            all.extend(stretch.clone().step_by(step).map(|start| {
                let blocks = start..stretch.end.min(start + step);
                let size = run.entries() * blocks.len() as u64 / run.block_count() as u64;
                ScanPart {
                    rows: PartRows::Blocks { run: at, blocks, ranges: Arc::clone(&ranges), rows: None },
                    size,
                }
            }));
        }
    }
    Ok(all)
}

fn whole_row_parts(
    snapshot: &Snapshot,
    ranges: &[KeyRange],
    parts: usize,
) -> keyfold_index::Result<Vec<ScanPart>> {
    let (layers, mut pieces) = (snapshot.layers().rows(), Vec::new());
    for range in ranges.iter().filter(|range| layers.may_have(range)) {
        pieces.push((range, if is_one_key(range) { 1 } else { layers.estimate(range)? }));
    }
    let part_rows = (pieces.iter().map(|(_, size)| size).sum::<u64>() / parts.max(1) as u64).max(PART_ROWS);
    let (mut all, mut small, mut small_size) = (Vec::new(), Vec::new(), 0);
    for (range, size) in pieces {
        if size >= 2 * part_rows {
            let cut = layers.split(range, (size / part_rows) as usize)?;
            let size = size / cut.len() as u64;
            all.extend(cut.into_iter().map(|range| ScanPart::of_whole_rows(vec![range], size)));
            continue;
        }
        small.push(range.clone());
        small_size += size;
        if small_size >= part_rows {
            all.push(ScanPart::of_whole_rows(std::mem::take(&mut small), std::mem::take(&mut small_size)));
        }
    }
    all.extend((!small.is_empty()).then(|| ScanPart::of_whole_rows(small, small_size)));
    Ok(all)
}

/// The rows of `range` that pass `filter`, among the layers that are stored by row.
pub(super) fn whole_rows(snapshot: &Snapshot, filter: &Filter, range: &KeyRange) -> Matches {
    let cursor = TableCursor::new(snapshot.layers().rows(), &[], range, Direction::Forward);
    Matches::over(cursor, snapshot, &filter.clone().into())
}
