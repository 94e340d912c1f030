//! Estimates from a sample: short stretches of neighbouring rows, spread evenly over each layer.

use std::hash::BuildHasher;

use hashbrown::HashMap;
use keyfold_index::{Direction, KeyRange};
use keyfold_rows::sql::DateSample;
use keyfold_rows::{Column, Filter};

use super::column::ScanColumn;
use super::overlay::Overlay;
use super::part::{ScanPart, scan_within};
use super::scanner::FieldScanner;
use crate::matches::Matches;
use crate::{Result, RowSource, Scan, Snapshot};

/// How many stretches a sample has, and how many rows each has if they are stored by column.
const STRETCHES: usize = 64;
const STRETCH_ROWS: usize = 96;
/// Rows that must be parsed cost more, so fewer are taken.
const PARSED_STRETCH_ROWS: usize = 24;
/// Dates are judged by so many values from each end of a table. Even a query for one row may have to read them.
const DATES_AT_EACH_END: usize = 16;

/// A stretch, and how many rows each of its rows stands for.
type Stretch = (ScanPart, f64);

impl Overlay {
    /// About how many rows pass the [bound](Filter::bind) `filter`. All that do must be in `keys`, as for
    /// [`scan_parts`](Self::scan_parts).
    pub fn estimate(&self, filter: &Filter, keys: Option<&[KeyRange]>) -> Result<f64> {
        if let Some(known) = self.statistics().matches.get(filter) {
            return Ok(known);
        }
        let (mut scanner, mut rows, mut unseen) = (FieldScanner::new(self, filter, &[]), 0.0, 0.0_f64);
        let (_, ranges) = scan_within(filter, keys);
        // Of many ranges, a few stand for the rest.
        let chosen = ranges.iter().step_by(ranges.len().div_ceil(8).max(1));
        let scale = ranges.len() as f64 / chosen.len().max(1) as f64;
        for range in chosen {
            for (part, weight) in self.sample(range, (STRETCHES / ranges.len()).max(2))? {
                rows += scanner.count(part)? as f64 * weight * scale;
                unseen = unseen.max((weight * scale - 1.0) / 2.0);
            }
        }
        Ok(self.statistics().matches.keep(filter.clone(), rows.max(unseen)))
    }

    /// About how many different values `field` has.
    pub fn distinct(&self, field: &str) -> Result<f64> {
        if let Some(known) = self.statistics().distinct.get(&field.into()) {
            return Ok(known);
        }
        let mut scanner = FieldScanner::new(self, &Filter::all(), &[ScanColumn::Field(field.into())]);
        let mut estimator = DistinctEstimator::default();
        for (mut part, weight) in self.sample(&KeyRange::all(), STRETCHES)? {
            while scanner.step(&mut part, &mut |batch| {
                estimator.add_stretch(batch.columns[0], batch.len, weight);
                Ok(())
            })? {}
        }
        Ok(self.statistics().distinct.keep(field.into(), estimator.estimate()))
    }

    /// How `field` writes dates, judged by the first and the last rows.
    pub fn dates(&self, field: &str) -> Result<DateSample> {
        if let Some(known) = self.statistics().dates.get(&field.into()) {
            return Ok(known);
        }
        let (mut sample, written) = (DateSample::default(), || self.writes.values().flatten());
        for scan in [Scan::all(), Scan::all().reversed()] {
            if sample.is_settled() {
                break;
            }
            let mut take = sample.taking(DATES_AT_EACH_END);
            let see = |row: &bytes::Bytes| take(&keyfold_rows::field(row, field));
            _ = if scan.reverse { written().rev().all(see) } else { written().all(see) };
            drop(take);
            let Some(snapshot) = &self.snapshot else { continue };
            let mut take = sample.taking(DATES_AT_EACH_END);
            let mut stored = Matches::new(snapshot, &scan, &KeyRange::all());
            while let Some((key, row)) = stored.next_row()?
                && (self.is_written(key) || take(&keyfold_rows::field(row, field)))
            {}
        }
        Ok(self.statistics().dates.keep(field.into(), sample))
    }

    /// About so many `stretches` of `range`. Each layer has its share of them.
    fn sample(&self, range: &KeyRange, stretches: usize) -> Result<Vec<Stretch>> {
        let mut sample = Vec::new();
        let written = self.writes_in(range).count();
        let step = written.div_ceil(stretches * PARSED_STRETCH_ROWS).max(1);
        if step > 1 {
            let keys =
                Vec::from_iter(self.writes_in(range).step_by(step).map(|(key, _)| KeyRange::only(key)));
            sample.push((ScanPart::of_writes(keys, 0), step as f64));
        } else if written > 0 {
            sample.push((ScanPart::of_writes(vec![range.clone()], 0), 1.0));
        }
        if let Some(snapshot) = &self.snapshot {
            sample_stored(snapshot, range, stretches, &mut sample).map_err(|cause| snapshot.damage(cause))?;
        }
        Ok(sample)
    }
}

fn sample_stored(
    snapshot: &Snapshot,
    range: &KeyRange,
    stretches: usize,
    sample: &mut Vec<Stretch>,
) -> keyfold_index::Result<()> {
    let (layers, runs) = (snapshot.layers().rows(), snapshot.layers().columns());
    let whole = layers.estimate(range)? as usize;
    let sizes =
        runs.iter().map(|run| run.entries() as usize * run.blocks_in(range).len() / run.block_count().max(1));
    let total = whole + sizes.clone().sum::<usize>();
    let share = |size: usize| (stretches * size).div_ceil(total.max(1)).max(1);
    if whole <= share(whole) * PARSED_STRETCH_ROWS {
        sample.push((ScanPart::of_whole_rows(vec![range.clone()], 0), 1.0));
    } else {
        let pieces = layers.split(range, share(whole))?;
        for piece in &pieces {
            let (mut cursor, mut keys) = (layers.cursor(piece, Direction::Forward), Vec::new());
            while keys.len() < PARSED_STRETCH_ROWS && cursor.advance()? {
                keys.push(cursor.key().to_vec());
            }
            let weight = whole as f64 / (pieces.len() * PARSED_STRETCH_ROWS) as f64;
            sample.push((ScanPart::of_keys(keys), weight.max(1.0)));
        }
    }
    for (at, (run, size)) in runs.iter().zip(sizes).enumerate() {
        let blocks = run.blocks_in(range);
        let count = share(size).min(blocks.len());
        for place in 0..count {
            let number = blocks.start + (2 * place + 1) * blocks.len() / (2 * count);
            let block = run.block(number)?;
            let rows = if *range == KeyRange::all() { 0..block.rows() } else { block.keys()?.rows_in(range) };
            let in_block = share(size).div_ceil(count);
            let weight = blocks.len() as f64 / count as f64;
            if rows.len() <= in_block * STRETCH_ROWS {
                sample.push((ScanPart::of_block(at, number, Some(rows.collect())), weight));
                continue;
            }
            let spacing = rows.len() / in_block;
            for piece in 0..in_block {
                let start =
                    rows.start + piece * spacing + (place + piece) * 1237 % (spacing - STRETCH_ROWS + 1);
                let part = ScanPart::of_block(at, number, Some((start..start + STRETCH_ROWS).collect()));
                sample.push((part, weight * rows.len() as f64 / (in_block * STRETCH_ROWS) as f64));
            }
        }
    }
    Ok(())
}

/// Estimates how many different values a column has, from stretches of neighbouring rows.
///
/// Neighbours are often alike, such as the lines of one order. So a value counts once in each stretch, and those
/// *clusters* are the population for Haas and Stokes's estimator. Integers are also limited by their range.
#[derive(Debug, Default)]
pub struct DistinctEstimator {
    /// By a value's hash: the last stretch that had it, and whether that was the only one.
    seen: HashMap<u64, (usize, bool)>,
    hasher: foldhash::fast::FixedState,
    stretches: usize,
    sampled_clusters: f64,
    all_clusters: f64,
    integers: Option<[i64; 2]>,
    has_others: bool,
}

impl DistinctEstimator {
    /// Adds the first `len` rows of `column`, each of which stands for `weight` rows.
    pub fn add_stretch(&mut self, column: Column<'_>, len: usize, weight: f64) {
        self.stretches += 1;
        let (mut clusters, mut values) = (0.0, 0.0);
        for value in (0..len).map(|row| column.value(row)).filter(|value| !value.is_null()) {
            let hash = match value.as_number().and_then(|number| number.as_i64()) {
                Some(integer) => {
                    let [least, most] = self.integers.unwrap_or([integer; 2]);
                    self.integers = Some([least.min(integer), most.max(integer)]);
                    integer as u64
                }
                None => {
                    self.has_others = true;
                    self.hasher.hash_one(&value)
                }
            };
            let (last, is_alone) = self.seen.entry(hash).or_insert((0, true));
            if *last != self.stretches {
                (*last, *is_alone) = (self.stretches, *last == 0);
                clusters += 1.0;
            }
            values += 1.0;
        }
        self.sampled_clusters += clusters;
        // The first cluster would be there however long clusters were, so only the changes tell their length.
        let changes = if values > 1.0 { (clusters - 1.0) / (values - 1.0) } else { 1.0 };
        self.all_clusters += clusters + (weight - 1.0) * values * changes;
    }

    /// The same, if its stretches and what they stand for are only this `share` of the rows.
    #[must_use]
    pub fn of_part(self, share: f64) -> Self {
        // Integers that rise have not shown their range.
        Self { all_clusters: self.all_clusters / share, has_others: true, ..self }
    }

    /// The estimate, which is at least 1.
    pub fn estimate(&self) -> f64 {
        let (seen, sampled) = (self.seen.len() as f64, self.sampled_clusters);
        let alone = self.seen.values().filter(|(_, is_alone)| *is_alone).count() as f64;
        let estimate = sampled * seen / (sampled - alone + alone * sampled / self.all_clusters);
        let range =
            self.integers.filter(|_| !self.has_others).map(|[least, most]| most as f64 - least as f64 + 1.0);
        // With no values the estimate is not a number, which `max` passes over.
        estimate.max(1.0).min(range.unwrap_or(f64::INFINITY).max(seen).max(1.0))
    }
}
