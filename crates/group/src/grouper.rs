//! One thread's share of a grouping.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use keyfold_index::{Run, Spills};
use keyfold_runtime::Reservation;

use crate::allowance::Allowance;
use crate::block::{Block, Layout};
use crate::column::BATCH_ROWS;
use crate::kernels::{Scratch, Target};
use crate::limbs::Splitter;
use crate::pre_aggregate::PreAggregate;
use crate::table::GroupTable;
use crate::{
    Aggregator, Column, Datum, Error, Grouping, KeySerde, Result, RowSerde, Sort, SortColumn, spill, top,
};

/// A grouper's budget stays within these, so that groups and strings have 32-bit numbers.
const GROUPER_MEMORY: (u64, u64) = (48 << 10, 16 << 30);
/// Under a limit, so many groups are held before any are dropped.
const MIN_PRUNED: usize = 4096;

/// Takes in rows or column batches, and spills when it has used its budget. [`Grouping`] makes it.
pub struct Grouper<S> {
    pub(crate) grouping: Grouping,
    serde: S,
    table: GroupTable,
    allowance: Allowance,
    /// The outlook of the allowance when the table was made.
    budget: usize,
    /// The limit, if groups beyond it may be dropped at any time.
    early_limit: Option<usize>,
    spills: Spills,
    /// The serialized key of a single row.
    key: Vec<u64>,
    /// For each word of the key, that word of each row of a batch.
    keys: Vec<[u64; BATCH_ROWS]>,
    scratch: Scratch,
    splitters: Vec<Splitter>,
}

impl Grouping {
    /// One grouper with the whole budget.
    pub fn grouper<S: KeySerde>(&self, serde: S) -> Result<Grouper<S>> {
        self.share_for(serde, 1)
    }

    /// A grouper for each of `serdes`, with equal shares of the budget. Give each any of the rows, on a
    /// thread of its own, and then pass them all to [`finish`](Self::finish).
    pub fn groupers<S: KeySerde>(&self, serdes: impl IntoIterator<Item = S>) -> Result<Vec<Grouper<S>>> {
        let serdes: Vec<S> = serdes.into_iter().collect();
        let sharers = serdes.len();
        serdes.into_iter().map(|serde| self.share_for(serde, sharers)).collect()
    }

    fn share_for<S: KeySerde>(&self, serde: S, sharers: usize) -> Result<Grouper<S>> {
        let exists = |sort: &Sort| match sort.column {
            SortColumn::Key(column) => column < serde.columns(),
            SortColumn::Cell(aggregator) => aggregator < self.aggregators.len(),
        };
        if !self.terms().iter().all(exists) {
            return Err(Error::Mismatch("the order names a key column or an aggregator that is not there"));
        }
        // An eighth is left for ordering the result.
        let share = ((self.memory - self.memory / 8) / sharers) as u64;
        let most = share.clamp(GROUPER_MEMORY.0, GROUPER_MEMORY.1) as usize;
        let layout = Arc::new(Layout::new(serde.key_size(), &self.aggregators));
        // A batch of each word of the key, and three for each aggregator.
        let fixed = (layout.key_words + 3 * layout.places.len()) * size_of::<[u64; BATCH_ROWS]>();
        let allowance = Allowance::new(most, fixed, self.budget.as_ref(), self.may_overdraw)?;
        Ok(Grouper::new(self.clone(), serde, layout, allowance))
    }
}

impl<S: KeySerde> Grouper<S> {
    fn new(grouping: Grouping, serde: S, layout: Arc<Layout>, allowance: Allowance) -> Self {
        let (early_limit, budget) = (grouping.early_limit(), allowance.outlook());
        let mut grouper = Self {
            serde,
            allowance,
            budget,
            early_limit,
            spills: Spills::new(&grouping.directory),
            key: vec![0; layout.key_words],
            keys: vec![[0; BATCH_ROWS]; layout.key_words],
            scratch: Scratch::default(),
            splitters: vec![Splitter::default(); layout.places.len()],
            table: GroupTable::new(layout, budget, early_limit.is_none()),
            grouping,
        };
        // With no key there is one group, even of no rows.
        if grouper.keys.is_empty() {
            grouper.table.find_all(&[], &mut [0]);
        }
        grouper
    }

    /// Adds one row, whose columns the aggregators read. A column that it lacks is null.
    pub fn add(&mut self, key: &S::Key, row: &[Datum<'_>]) -> Result<()> {
        let group = self.group_of(key)?;
        for (index, aggregator) in self.grouping.aggregators.iter().enumerate() {
            let mut target = Target::new(&mut self.table.open, index);
            match aggregator.column().map(|column| row.get(column)) {
                None => target.count_rows(&[group]),
                Some(Some(datum)) if !datum.is_null() => target.add(group, datum),
                Some(_) => {}
            }
        }
        self.keep_within_budget()
    }

    fn group_of(&mut self, key: &S::Key) -> Result<u32> {
        let size = self.serde.key_size();
        if self.serde.serialize(key, &mut bytemuck::cast_slice_mut(&mut self.key)[..size]).is_err() {
            if !self.serde.fits(key) {
                return Err(Error::Mismatch(
                    "the key has more columns than the grouper's serde was made for",
                ));
            }
            self.spill()?;
            let out = &mut bytemuck::cast_slice_mut(&mut self.key)[..size];
            self.serde.serialize(key, out).map_err(|_| Error::KeyTooLarge)?;
        }
        self.keys.iter_mut().zip(&self.key).for_each(|(column, &word)| column[0] = word);
        let mut group = [0];
        self.table.find_all(&self.keys, &mut group);
        Ok(group[0])
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.table.heap_bytes() + self.serde.heap_bytes()
    }

    #[inline]
    fn keep_within_budget(&mut self) -> Result<()> {
        if let Some(limit) = self.early_limit
            && self.table.open.len() / 2 > limit
            && (self.table.open.len() >= MIN_PRUNED || !self.allowance.covers(self.heap_bytes()))
        {
            self.prune(limit)?;
        }
        if self.allowance.covers(self.heap_bytes()) { Ok(()) } else { self.spill() }
    }

    /// Keeps only the first `limit` groups, and their part of the dictionary. A group that is dropped
    /// may come back with a part of its rows, but never ahead of these.
    fn prune(&mut self, limit: usize) -> Result<()> {
        let mut old = self.take_table().open;
        let kept = top::select(&self.serde, &old, 0..old.len() as u32, self.grouping.terms(), limit);
        let keys = kept.iter().map(|&group| {
            let mut key = self.serde.create_key();
            self.serde.read(
                &mut key,
                bytemuck::cast_slice(&old.words),
                size_of_val(old.words_of(0)) * group as usize,
            );
            key
        });
        let keys: Vec<S::Key> = keys.collect();
        self.serde.reset();
        for (key, from) in keys.iter().zip(kept) {
            let to = self.group_of(key)?;
            self.table.open.take_states(to as usize, &mut old, from as usize);
        }
        Ok(())
    }

    fn take_table(&mut self) -> GroupTable {
        self.table.pre_aggregate.empty_into(&mut self.table.open);
        self.budget = self.allowance.outlook();
        let empty =
            GroupTable::new(Arc::clone(&self.table.open.layout), self.budget, self.early_limit.is_none());
        mem::replace(&mut self.table, empty)
    }

    /// Writes every group to a run, and starts afresh.
    fn spill(&mut self) -> Result<()> {
        let blocks = self.take_table().into_blocks();
        if blocks.iter().any(|block| block.len() > 0) {
            let mut run = self.spills.builder()?;
            spill::write(&self.serde, &blocks, &mut run)?;
            drop(blocks);
            self.spills.push(run)?;
        }
        self.serde.reset();
        Ok(())
    }

    /// Whether some of its groups are in temporary files.
    pub fn has_spilled(&self) -> bool {
        !self.spills.is_empty()
    }

    pub(crate) fn take_reservation(&mut self) -> Option<Reservation> {
        self.allowance.take_reservation()
    }

    pub(crate) fn may_repeat(&self) -> bool {
        self.table.may_repeat()
    }

    pub(crate) fn key_columns(&self) -> usize {
        self.serde.columns()
    }

    /// Whether it holds what a grouper of `grouping` would.
    pub(crate) fn serves(&self, grouping: &Grouping) -> bool {
        let (own, theirs) = (&self.grouping.aggregators, &grouping.aggregators);
        let has_dropped_the_same =
            || self.early_limit == grouping.early_limit() && self.grouping.terms() == grouping.terms();
        own.len() == theirs.len()
            && own.iter().zip(theirs).all(|(own, theirs)| own.is_same_as(theirs))
            && (self.early_limit.is_none() || has_dropped_the_same())
    }

    pub(crate) fn into_runs(mut self) -> Result<Vec<Run>> {
        self.spill()?;
        Ok(self.spills.into_runs())
    }

    pub(crate) fn into_blocks(self) -> (S, Vec<Block>) {
        (self.serde, self.table.into_blocks())
    }
}

impl Grouper<RowSerde> {
    /// Adds a batch of so many `rows`. Aggregators read `inputs`.
    ///
    /// The budget is checked every 128 rows, and not by the serde.
    pub fn add_columns(&mut self, rows: usize, keys: &[Column<'_>], inputs: &[Column<'_>]) -> Result<()> {
        check_columns(rows, keys, inputs)?;
        self.add_range(0..rows, keys, inputs)
    }

    pub(crate) fn add_range(
        &mut self,
        rows: Range<usize>,
        keys: &[Column<'_>],
        inputs: &[Column<'_>],
    ) -> Result<()> {
        let mut read = self.grouping.aggregators.iter().filter_map(|aggregator| aggregator.column());
        if keys.len() != self.serde.columns() || read.any(|column| column >= inputs.len()) {
            return Err(Error::Mismatch("the columns are not those of the key and the aggregators"));
        }
        let mut groups = [0; BATCH_ROWS];
        self.serde.forget_codes();
        for start in rows.clone().step_by(BATCH_ROWS) {
            let batch = start..rows.end.min(start + BATCH_ROWS);
            let groups = &mut groups[..batch.len()];
            // Loading the next batch overlaps with the work on this one.
            let next = batch.end..rows.end.min(batch.end + BATCH_ROWS);
            for (index, (column, words)) in keys.iter().zip(&mut self.keys).enumerate() {
                let (words, spare_bytes) = (&mut words[..batch.len()], self.budget / 16);
                self.serde.pack_column(index, &column.slice(batch.clone()), spare_bytes, words);
                column.slice(next.clone()).prefetch();
            }
            self.table.find_all(&self.keys, groups);
            self.add_inputs(groups, |aggregator| {
                let column = &inputs[aggregator.column()?];
                column.slice(next.clone()).prefetch();
                Some(column.slice(batch.clone()))
            });
            self.keep_within_budget()?;
        }
        Ok(())
    }

    fn add_inputs<'a>(&mut self, groups: &[u32], input: impl Fn(&Aggregator) -> Option<Column<'a>>) {
        let Self { grouping, table, scratch, splitters, .. } = self;
        if !(table.keys_recur() && table.open.layout.places.iter().all(|place| PreAggregate::serves(place.0)))
        {
            table.prefetch(groups);
        }
        let is_pre_aggregated =
            table.keys_recur() && table.pre_aggregate.add(&mut table.open, groups, &input, splitters);
        for (index, (aggregator, splitter)) in grouping.aggregators.iter().zip(splitters).enumerate() {
            if !(is_pre_aggregated && PreAggregate::serves(table.open.layout.places[index].0)) {
                let mut target = Target::new(&mut table.open, index);
                match input(aggregator) {
                    None => target.count_rows(groups),
                    Some(column) => target.add_column(groups, &column, scratch, splitter),
                }
            }
        }
    }
}

impl<S> std::fmt::Debug for Grouper<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Grouper").field(&self.grouping).finish()
    }
}

pub(crate) fn check_columns(rows: usize, keys: &[Column<'_>], inputs: &[Column<'_>]) -> Result<()> {
    if keys.iter().chain(inputs).all(|column| column.has_len(rows)) {
        Ok(())
    } else {
        Err(Error::Mismatch("a column's length is not the number of rows"))
    }
}
