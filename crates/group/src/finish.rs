//! From groupers to the result: merging, ordering and the limit.

use std::collections::BinaryHeap;

use keyfold_index::{Cursor, Direction, KeyRange, Layers, Markers, Run, RunBuilder, Sorter, Spills};
use keyfold_runtime::{Reservation, Share, check_cancelled};
use keyfold_wire::{Reader, varint};
use rayon::prelude::*;
use smallvec::SmallVec;

use crate::allowance::spare;
use crate::datum::{put_cell, read_cell};
use crate::grouping::cancellable;
use crate::groups::{Footprint, GroupSource, Visit, visit_encoded};
use crate::order::put_terms;
use crate::spill::Merge;
use crate::{Error, Grouper, Grouping, Groups, KeySerde, Result, Sort, SortColumn, held};

const MIN_SORTER_MEMORY: usize = 64 << 10;
/// Sorting asks for so many times the memory of the groups, whose keys it spells out.
const SORTING_FACTOR: usize = 16;
/// What a sorter keeps for each entry beside its bytes.
const ENTRY_BYTES: usize = 24;
/// A result of fewer parts is sorted on one thread.
const MIN_PARALLEL_PARTS: usize = 32;

impl<S: KeySerde> Grouper<S> {
    /// The result, if this grouper took all the rows.
    pub fn finish(self) -> Result<Groups> {
        self.grouping.clone().finish(vec![self])
    }
}

impl Grouping {
    /// Merges what groupers of this grouping have taken in.
    pub fn finish<S: KeySerde>(&self, mut groupers: Vec<Grouper<S>>) -> Result<Groups> {
        let key_columns = groupers.first().map_or(0, Grouper::key_columns);
        if !groupers.iter().all(|grouper| grouper.key_columns() == key_columns && grouper.serves(self)) {
            return Err(Error::Mismatch(
                "the groupers must all be of this grouping, with the same key columns",
            ));
        }
        let reservations = Vec::from_iter(groupers.iter_mut().filter_map(Grouper::take_reservation));
        let spilled = groupers.iter().any(Grouper::has_spilled);
        let (sources, footprint) = if spilled {
            let groupers = groupers.into_par_iter().with_min_len(self.min_job_len());
            let runs = groupers.map(cancellable(Grouper::into_runs)).collect::<Result<Vec<_>>>()?.concat();
            let footprint = Footprint { heap: 0, mapped: runs.iter().map(|run| run.size() as usize).sum() };
            (vec![Box::new(Merge::new(runs, self.aggregators.clone(), key_columns)?) as _], footprint)
        } else {
            let footprint = Footprint { heap: groupers.iter().map(Grouper::heap_bytes).sum(), mapped: 0 };
            (held::parts(self, groupers), footprint)
        };
        let by_key =
            (0..).zip(self.terms()).all(|(column, sort)| *sort == Sort::ascending(SortColumn::Key(column)));
        let (sources, footprint) = if (spilled && by_key) || (self.order.is_none() && self.limit.is_none()) {
            (sources, footprint)
        } else {
            let reserved = reservations.iter().map(Reservation::bytes).sum();
            let (memory, _more) = self.memory_for_sorting(footprint, reserved);
            let (cursors, footprint) = sort(self, sources, memory)?;
            (
                cursors.into_iter().map(|cursor| Box::new(Sorted { cursor, key_columns }) as _).collect(),
                footprint,
            )
        };
        Ok(Groups::new(sources, self.limit, spilled, footprint, self.budget.as_ref()))
    }

    /// What the sort of `groups` may use, and what that takes from the budget beyond the `reserved` bytes.
    fn memory_for_sorting(&self, groups: Footprint, reserved: usize) -> (usize, Option<Reservation>) {
        let most = self.memory.saturating_sub(groups.heap).max(MIN_SORTER_MEMORY);
        let Some(budget) = &self.budget else { return (most, None) };
        let wanted = (groups.heap + groups.mapped).saturating_mul(SORTING_FACTOR).min(most);
        let unused = reserved.saturating_sub(groups.heap);
        let more = wanted.saturating_sub(unused).min(spare(budget) / 2);
        let more = budget.reserve(Share::Queries, more, "the sort").ok();
        ((unused + more.as_ref().map_or(0, Reservation::bytes)).clamp(MIN_SORTER_MEMORY, most), more)
    }
}

/// Sorts many groups on every core, and cuts the result into ranges that can be read side by side.
fn sort(
    grouping: &Grouping,
    sources: Vec<Box<dyn GroupSource>>,
    budget: usize,
) -> Result<(Vec<Cursor>, Footprint)> {
    if grouping.limit.is_some() || sources.len() < MIN_PARALLEL_PARTS {
        let sorting = Sorting::of(grouping, sources, budget)?;
        let footprint = sorting.footprint();
        return Ok((vec![sorting.sorter.finish()?], footprint));
    }
    let (threads, ranges) = (grouping.threads(), sources.len());
    let mut shares = Vec::from_iter((0..threads).map(|_| Vec::new()));
    sources.into_iter().enumerate().for_each(|(index, source)| shares[index % threads].push(source));
    let sort_share = cancellable(|sources| Sorting::of(grouping, sources, budget / threads)?.into_run());
    let (runs, footprints): (Vec<_>, Vec<_>) =
        shares.into_par_iter().map(sort_share).collect::<Result<_>>()?;
    let layers = Layers::new([], runs);
    let ranges = layers.split(&KeyRange::all(), ranges)?;
    let footprint = Footprint {
        heap: footprints.iter().map(|part| part.heap).sum(),
        mapped: footprints.iter().map(|part| part.mapped).sum(),
    };
    Ok((ranges.iter().map(|range| layers.cursor(range, Direction::Forward)).collect(), footprint))
}

/// Sorts entries whose key is a group's sort key, and whose value is where the group's own key starts in
/// that, and then the cells.
struct Sorting<'a> {
    grouping: &'a Grouping,
    sorter: Sorter,
    cutoff: Option<Cutoff>,
    budget: usize,
    bytes: usize,
    entries: usize,
}

impl<'a> Sorting<'a> {
    fn of(grouping: &'a Grouping, sources: Vec<Box<dyn GroupSource>>, budget: usize) -> Result<Self> {
        let cutoff = grouping.limit.and_then(|limit| Cutoff::new(limit, budget));
        let sorter = Sorter::new(budget, &grouping.directory);
        let mut sorting = Self { grouping, sorter, cutoff, budget, bytes: 0, entries: 0 };
        sources.into_iter().try_for_each(|source| sorting.add(source))?;
        Ok(sorting)
    }

    fn add(&mut self, mut source: Box<dyn GroupSource>) -> Result<()> {
        let (mut sort_key, mut value) = (Vec::new(), Vec::new());
        while source.next(&mut |key, cells| {
            sort_key.clear();
            put_terms(&mut sort_key, self.grouping.terms(), key, cells);
            value.clear();
            varint::put(&mut value, sort_key.len() as u64);
            key.iter().for_each(|column| column.encode(&mut sort_key));
            cells.iter().for_each(|cell| put_cell(&mut value, cell));
        })? {
            check_cancelled()?;
            if self.cutoff.as_mut().is_none_or(|cutoff| cutoff.admits(&sort_key)) {
                self.bytes += sort_key.len() + value.len();
                self.entries += 1;
                self.sorter.push(&sort_key, &value)?;
            }
        }
        Ok(())
    }

    /// The sorter's lists double until they reach its budget, and then it spills.
    fn footprint(&self) -> Footprint {
        let needed = self.bytes + self.entries * ENTRY_BYTES;
        Footprint {
            heap: self.budget.min(2 * needed),
            mapped: if needed > self.budget { self.bytes } else { 0 },
        }
    }

    /// The run is in memory if the budget has room for it beside the sorter.
    fn into_run(self) -> Result<(Run, Footprint)> {
        let sorted = self.sorter.finish()?;
        if self.bytes < self.budget / 4 {
            let mut run = RunBuilder::for_scans(Vec::new());
            run.extend(sorted, Markers::Keep)?;
            let bytes = run.finish()?;
            let footprint = Footprint { heap: bytes.capacity(), mapped: 0 };
            return Ok((Run::from_bytes(bytes)?, footprint));
        }
        let mut run = Spills::new(&self.grouping.directory).builder()?;
        run.extend(sorted, Markers::Keep)?;
        let run = Run::from_temp_file(run.finish()?)?;
        let footprint = Footprint { heap: 0, mapped: run.size() as usize };
        Ok((run, footprint))
    }
}

/// The lowest sort keys so far, which spare the sorter what can no longer be within the limit.
struct Cutoff {
    limit: usize,
    lowest: BinaryHeap<Vec<u8>>,
}

impl Cutoff {
    /// `None` if so many keys might be a real part of the `budget`.
    fn new(limit: usize, budget: usize) -> Option<Self> {
        (limit <= budget >> 12).then(|| Self { limit, lowest: BinaryHeap::new() })
    }

    fn admits(&mut self, sort_key: &[u8]) -> bool {
        if self.lowest.len() < self.limit {
            self.lowest.push(sort_key.to_vec());
            return true;
        }
        let beaten = self.lowest.peek_mut().filter(|highest| sort_key < &highest[..]);
        beaten.map(|mut highest| sort_key.clone_into(&mut highest)).is_some()
    }
}

struct Sorted {
    cursor: Cursor,
    key_columns: usize,
}

impl GroupSource for Sorted {
    fn next(&mut self, visit: Visit<'_>) -> Result<bool> {
        let Some((sort_key, value)) = self.cursor.next_row()? else { return Ok(false) };
        let mut reader = Reader::new(value);
        let key = &sort_key[reader.varint_as()?..];
        let mut cells = SmallVec::<[_; 8]>::new();
        while !reader.is_empty() {
            cells.push(read_cell(&mut reader)?);
        }
        visit_encoded(key, self.key_columns, &cells, visit)?;
        Ok(true)
    }
}
