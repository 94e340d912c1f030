//! Rank: each row, followed by its rank by some terms among the rows of its partition.
//!
//! Partitions are dealt into buckets, one for each thread. Each bucket is sorted by partition and terms, and then
//! numbered in one pass. If only the first few ranks are wanted, most rows are dropped before that.

mod leaders;

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use keyfold_runtime::check_cancelled;
use keyfold_table::Result;
use keyfold_wire::{Reader, varint};
use parking_lot::Mutex;

use self::leaders::{Leaders, MOST_LEADERS};
use super::sorting::{RowSorter, SortedRows, Usage, put_key};
use crate::batch::WeightedBatch;
use crate::execution::Execution;
use crate::key_filter::KeyFilter;
use crate::operator::{Arrival, Operator, Sink, StepOutcome, map_shares, step_into};
use crate::packed::{BatchBuilder, Typed, pack_row};
use crate::printed::PrintedRows;
use crate::{OrderTerm, RankFunction};

/// Less than this is not worth another thread.
const PARALLEL_BYTES: usize = 128 << 10;

/// The fields of [`Node::Rank`](crate::Node::Rank), and the width of its input.
pub(crate) struct Ranks {
    pub(crate) function: RankFunction,
    pub(crate) partition: Vec<usize>,
    pub(crate) terms: Vec<OrderTerm>,
    pub(crate) ties: Vec<OrderTerm>,
    pub(crate) most: Option<u64>,
    pub(crate) width: usize,
}

pub(crate) struct BulkRank {
    /// Until it has been read.
    input: Option<Box<dyn Operator>>,
    buckets: Buckets,
    /// One for each thread.
    leaders: Vec<Option<Leaders>>,
    readers: Vec<(BatchBuilder, Numbering)>,
    usage: Usage,
    execution: Execution,
}

/// Sorts entries of this form:
///
/// ```text
/// partition, terms, ties   →   end of the partition: varint   end of the terms: varint   the packed row
/// ```
struct Buckets {
    ranks: Ranks,
    partition_terms: Vec<OrderTerm>,
    hasher: RandomState,
    sorters: Vec<Mutex<RowSorter>>,
}

/// A pass over sorted entries.
#[derive(Default)]
struct Numbering {
    sorted: SortedRows,
    /// The partition and terms of the last row.
    last: Vec<u8>,
    /// That row's rank by each function.
    row_number: u64,
    rank: u64,
    dense_rank: u64,
}

impl BulkRank {
    pub(crate) fn new(input: Box<dyn Operator>, mut ranks: Ranks, execution: &Execution) -> Self {
        if ranks.function != RankFunction::RowNumber {
            ranks.ties.clear();
        }
        let ascending = |&column| OrderTerm { column, descending: false, nulls_first: true };
        let buckets = Buckets {
            partition_terms: ranks.partition.iter().map(ascending).collect(),
            ranks,
            hasher: RandomState::default(),
            sorters: Vec::new(),
        };
        let (leaders, readers, usage) = Default::default();
        Self { input: Some(input), buckets, leaders, readers, usage, execution: execution.clone() }
    }

    fn sort(&mut self) -> Result<()> {
        let held: usize = self.leaders.iter().flatten().map(Leaders::heap_bytes).sum();
        let leaders = self.leaders.drain(..).flatten();
        map_shares(leaders, held > PARALLEL_BYTES, |mut leaders| self.buckets.take_from(&mut leaders))?;
        let (mut sorted, (sorted_bytes, spilled)) =
            RowSorter::finish_all(self.buckets.sorters.drain(..).map(Mutex::into_inner).collect())?;
        if self.buckets.ranks.partition.is_empty() || sorted_bytes + spilled <= PARALLEL_BYTES {
            sorted = vec![SortedRows::merge(sorted)];
        }
        self.usage = (held.max(sorted_bytes), spilled);
        let width = self.buckets.ranks.width + 1;
        let reader = |sorted| (BatchBuilder::new(width), Numbering { sorted, ..Numbering::default() });
        self.readers = sorted.into_iter().map(reader).collect();
        Ok(())
    }
}

impl Ranks {
    fn leaders(&self, execution: &Execution) -> Option<Leaders> {
        let count = self.most.filter(|&most| most <= MOST_LEADERS && self.first_term().is_some())?;
        Some(Leaders::new(count.max(1) as usize, self.function == RankFunction::DenseRank, execution))
    }

    fn first_term(&self) -> Option<OrderTerm> {
        self.terms.first().or(self.ties.first()).copied()
    }
}

impl Buckets {
    fn add(&self, leaders: &mut Option<Leaders>, batch: &WeightedBatch<'_>) -> Result<()> {
        let Some((leaders, term)) = leaders.as_mut().zip(self.ranks.first_term()) else {
            return self.deal(batch);
        };
        let has_room = leaders.add(&self.ranks.partition, term, batch.typed(), batch.len);
        if has_room { Ok(()) } else { self.take_from(leaders) }
    }

    fn take_from(&self, leaders: &mut Leaders) -> Result<()> {
        leaders.drain(|rows| {
            let mut builder = BatchBuilder::new(self.ranks.width);
            let mut add = |builder: &mut BatchBuilder| {
                let Some(row) = rows.next() else { return Ok(false) };
                builder.push_packed(row)?;
                builder.end_row();
                Ok(true)
            };
            while builder.give(&mut |batch| self.deal(batch), &mut add)? {
                check_cancelled()?;
            }
            Ok(())
        })
    }

    /// Entries are made outside the locks, and each bucket is locked once.
    fn deal(&self, batch: &WeightedBatch<'_>) -> Result<()> {
        let (Ranks { terms, ties, .. }, columns) = (&self.ranks, batch.typed());
        let (mut dealt, mut key) =
            (Vec::from_iter(self.sorters.iter().map(|_| PrintedRows::default())), Vec::new());
        for row in 0..batch.len {
            key.clear();
            put_key(&self.partition_terms, columns, row, &mut key);
            let partition_end = key.len();
            // The buckets of a single partition are merged afterwards.
            let bucket = if key.is_empty() { row } else { self.hasher.hash_one(&key) as usize } % dealt.len();
            put_key(terms, columns, row, &mut key);
            let terms_end = key.len();
            put_key(ties, columns, row, &mut key);
            dealt[bucket].push_with(1, |entry| {
                varint::put_bytes(entry, &key);
                varint::put(entry, partition_end as u64);
                varint::put(entry, terms_end as u64);
                pack_row(columns, row, entry);
            });
        }
        for (entries, sorter) in dealt.iter().zip(&self.sorters) {
            let mut sorter = sorter.lock();
            for entry in 0..entries.len() {
                let mut reader = Reader::new(entries.row(entry));
                sorter.push(reader.bytes()?, reader.rest())?;
            }
        }
        Ok(())
    }
}

impl Numbering {
    /// Adds the next row to `builder` if its rank is wanted, and says whether there was one.
    #[inline]
    fn next(&mut self, ranks: &Ranks, builder: &mut BatchBuilder) -> Result<bool> {
        let Some((key, value)) = self.sorted.next()? else { return Ok(false) };
        let mut reader = Reader::new(value);
        let (partition, peers) = (&key[..reader.varint_as()?], &key[..reader.varint_as()?]);
        if !self.last.starts_with(partition) {
            (self.row_number, self.dense_rank) = (0, 0);
        }
        self.row_number += 1;
        if self.row_number == 1 || self.last != peers {
            (self.rank, self.dense_rank) = (self.row_number, self.dense_rank + 1);
            peers.clone_into(&mut self.last);
        }
        let rank = match ranks.function {
            RankFunction::RowNumber => self.row_number,
            RankFunction::Rank => self.rank,
            RankFunction::DenseRank => self.dense_rank,
        };
        if ranks.most.is_some_and(|most| rank > most) {
            return Ok(!partition.is_empty());
        }
        builder.push_packed(reader.rest())?;
        builder.push(Typed::Number(rank as i64, 0));
        builder.end_row();
        Ok(true)
    }
}

impl Operator for BulkRank {
    fn step(&mut self, _: Arrival<'_>, sinks: &mut [Sink<'_>]) -> Result<StepOutcome> {
        if let Some(input) = &mut self.input {
            self.leaders.resize_with(sinks.len(), || self.buckets.ranks.leaders(&self.execution));
            self.buckets.sorters.resize_with(sinks.len(), || Mutex::new(RowSorter::new(&self.execution)));
            let add = |leaders: &mut _, batch: &WeightedBatch<'_>| self.buckets.add(leaders, batch);
            if step_into(&mut **input, &mut self.leaders, add)? != StepOutcome::Commit {
                return Ok(StepOutcome::Busy);
            }
            self.input = None;
            self.sort()?;
        }
        let more = map_shares(self.readers.iter_mut().zip(sinks), true, |((builder, numbering), sink)| {
            builder.give(*sink, |builder| numbering.next(&self.buckets.ranks, builder))
        })?;
        if more.contains(&true) {
            return Ok(StepOutcome::Busy);
        }
        self.readers.clear();
        Ok(StepOutcome::Commit)
    }

    fn bulk_threads(&self) -> Option<usize> {
        self.input.as_ref().map_or(Some(1), |input| input.bulk_threads())
    }

    /// Dropping whole partitions changes no other row's rank.
    fn narrow(&mut self, column: usize, keys: &Arc<KeyFilter>) {
        if let Some(input) = self.input.as_mut().filter(|_| self.buckets.ranks.partition.contains(&column)) {
            input.narrow(column, keys);
        }
    }

    fn state_bytes(&self) -> Usage {
        self.usage
    }
}
