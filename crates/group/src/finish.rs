//! From groupers to the result: merging, ordering and the limit.

use std::collections::BinaryHeap;

use keyfold_index::{Cursor, Direction, KeyRange, Layers, Markers, Run, RunBuilder, Sorter, Spills};
use keyfold_wire::{Reader, varint};
use rayon::prelude::*;
use smallvec::SmallVec;

use crate::datum::{put_cell, read_cell};
use crate::groups::{Source, Visit, visit_encoded};
use crate::order::put_terms;
use crate::spill::Merge;
use crate::{Error, Grouper, Grouping, Groups, KeySerde, Result, Sort, SortColumn, held};

const MIN_SORTER_MEMORY: usize = 64 << 10;
/// A result of fewer parts is sorted on one thread.
const MIN_PARALLEL_PARTS: usize = 16;

pub(crate) fn finish<S: KeySerde>(grouping: &Grouping, groupers: Vec<Grouper<S>>) -> Result<Groups> {
    let key_columns = groupers.first().map_or(0, Grouper::key_columns);
    if !groupers.iter().all(|grouper| grouper.key_columns() == key_columns && grouper.serves(grouping)) {
        return Err(Error::Mismatch("the groupers must all be of this grouping, with the same key columns"));
    }
    let spilled = groupers.iter().any(Grouper::has_spilled);
    let (sources, held_bytes) = if spilled {
        let runs = groupers.into_par_iter().map(Grouper::into_runs).collect::<Result<Vec<_>>>()?;
        (vec![Box::new(Merge::new(runs.concat(), grouping.aggregators.clone(), key_columns)?) as _], 0)
    } else {
        let held_bytes = groupers.iter().map(Grouper::heap_bytes).sum();
        (held::parts(grouping, groupers), held_bytes)
    };
    let by_key =
        (0..).zip(grouping.terms()).all(|(column, sort)| *sort == Sort::ascending(SortColumn::Key(column)));
    if (spilled && by_key) || (grouping.order.is_none() && grouping.limit.is_none()) {
        return Ok(Groups::new(sources, grouping.limit, spilled));
    }
    let budget = grouping.memory.saturating_sub(held_bytes).max(MIN_SORTER_MEMORY);
    let cursors = if grouping.limit.is_none() && sources.len() >= MIN_PARALLEL_PARTS {
        sort_in_ranges(grouping, sources, budget)?
    } else {
        let mut sorting = Sorting::new(grouping, budget);
        sources.into_iter().try_for_each(|source| sorting.add(source))?;
        vec![sorting.sorter.finish()?]
    };
    let sources = cursors.into_iter().map(|cursor| Box::new(Sorted { cursor, key_columns }) as _);
    Ok(Groups::new(sources.collect(), grouping.limit, spilled))
}

/// Sorts on every core, and cuts the result into ranges that can be read side by side.
fn sort_in_ranges(grouping: &Grouping, sources: Vec<Box<dyn Source>>, budget: usize) -> Result<Vec<Cursor>> {
    let (threads, ranges) = (grouping.threads(), sources.len());
    let mut shares = Vec::from_iter((0..threads).map(|_| Vec::new()));
    sources.into_iter().enumerate().for_each(|(index, source)| shares[index % threads].push(source));
    let runs = shares.into_par_iter().map(|sources| {
        let mut sorting = Sorting::new(grouping, budget / threads);
        sources.into_iter().try_for_each(|source| sorting.add(source))?;
        sorting.into_run()
    });
    let layers = Layers::new([], runs.collect::<Result<Vec<_>>>()?);
    let ranges = layers.split(&KeyRange::all(), ranges)?;
    Ok(ranges.iter().map(|range| layers.cursor(range, Direction::Forward)).collect())
}

/// Sorts entries whose key is a group's sort key, and whose value is where the group's own key starts in
/// that, and then the cells.
struct Sorting<'a> {
    grouping: &'a Grouping,
    sorter: Sorter,
    cutoff: Option<Cutoff>,
    budget: usize,
    bytes: usize,
}

impl<'a> Sorting<'a> {
    fn new(grouping: &'a Grouping, budget: usize) -> Self {
        let cutoff = grouping.limit.and_then(|limit| Cutoff::new(limit, budget));
        Self { grouping, sorter: Sorter::new(budget, &grouping.directory), cutoff, budget, bytes: 0 }
    }

    fn add(&mut self, mut source: Box<dyn Source>) -> Result<()> {
        let (mut sort_key, mut value) = (Vec::new(), Vec::new());
        while source.next(&mut |key, cells| {
            sort_key.clear();
            put_terms(&mut sort_key, self.grouping.terms(), key, cells);
            value.clear();
            varint::put(&mut value, sort_key.len() as u64);
            key.iter().for_each(|column| column.encode(&mut sort_key));
            cells.iter().for_each(|cell| put_cell(&mut value, cell));
        })? {
            if self.cutoff.as_mut().is_none_or(|cutoff| cutoff.admits(&sort_key)) {
                self.bytes += sort_key.len() + value.len();
                self.sorter.push(&sort_key, &value)?;
            }
        }
        Ok(())
    }

    /// The run is in memory if the budget has room for it beside the sorter.
    fn into_run(self) -> Result<Run> {
        let sorted = self.sorter.finish()?;
        if self.bytes < self.budget / 4 {
            let mut run = RunBuilder::for_scans(Vec::new());
            run.extend(sorted, Markers::Keep)?;
            return Ok(Run::from_bytes(run.finish()?)?);
        }
        let mut run = Spills::new(&self.grouping.directory).builder()?;
        run.extend(sorted, Markers::Keep)?;
        Ok(Run::from_temp_file(run.finish()?)?)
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

impl Source for Sorted {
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
