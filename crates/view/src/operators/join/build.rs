//! Reading the input that is to be held: into memory while it fits, and otherwise into partitions.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use keyfold_runtime::{Reservation, Share};
use keyfold_table::Result;
use parking_lot::Mutex;

use super::block::Block;
use super::held::{HeldRows, Piece, bytes_to_hold};
use super::keys::KeyCoder;
use super::partition::{BlockScan, Partitioner, rows_in};
use super::resources::{hold, side_by_side, try_hold_rows};
use super::shape::{Alone, JoinShape};
use super::stored::StoredRows;
use crate::batch::WeightedBatch;
use crate::key_column::KeyHasher;
use crate::operator::{Arrival, Operator, StepOutcome, step_with};
use crate::operators::columnar::lend;

pub(super) struct Build {
    pub(super) input: Box<dyn Operator>,
    pub(super) most_bytes: usize,
    collected: Collected,
    coder: Arc<KeyCoder>,
    /// For each thread, once it has spilled.
    partitioners: Vec<Option<Partitioner>>,
}

/// What came of a [`Build`].
pub(super) enum Built {
    InMemory(Box<HeldRows>),
    /// The blocks of each partition, and what chose the partition of each row.
    Spilled(Vec<Vec<Block>>, Arc<KeyCoder>),
}

struct Collected {
    rows: StoredRows,
    memory: Reservation,
    is_refused: bool,
}

impl Collected {
    fn new(shape: &JoinShape) -> Self {
        let memory = shape.execution.budget.reservation(Share::Queries);
        Self { rows: StoredRows::new(shape.held_columns.len()), memory, is_refused: false }
    }

    fn add(&mut self, columns: &[keyfold_rows::Column<'_>], len: usize) {
        self.rows.append(columns, 0..len);
        self.is_refused = self.rows.is_full() || !try_hold_rows(&mut self.memory, bytes_to_hold(&self.rows));
    }
}

impl Build {
    pub(super) fn new(shape: &JoinShape, input: Box<dyn Operator>) -> Self {
        let coder = Arc::new(KeyCoder::Hashed(KeyHasher::default()));
        Self { input, most_bytes: 0, collected: Collected::new(shape), coder, partitioners: Vec::new() }
    }

    /// Takes one step of the input. True if it was the last.
    pub(super) fn step(&mut self, shape: &JoinShape, threads: usize) -> Result<bool> {
        let Self { input, most_bytes, collected, coder, partitioners } = self;
        let new_partitioner = || Partitioner::new(shape, shape.held_columns.len(), coder);
        partitioners.resize_with(threads, || None);
        // Threads take turns to copy their batches, which costs less than merging copies of their own.
        let shared = &Mutex::new(&mut *collected);
        let takers = partitioners.iter_mut().map(|partitioner| {
            move |batch: &WeightedBatch<'_>| {
                let mut collected = shared.lock();
                if !collected.is_refused {
                    collected.add(batch.typed(), batch.len);
                    return Ok(());
                }
                drop(collected);
                partitioner.get_or_insert_with(new_partitioner).add(shape, batch.typed(), 0..batch.len)
            }
        });
        let outcome = step_with(&mut **input, Arrival::Nothing, takers)?;
        *most_bytes = collected.memory.bytes().max(*most_bytes);
        if collected.is_refused && collected.rows.len() > 0 {
            let Collected { mut rows, memory: _memory, .. } =
                std::mem::replace(collected, Collected { is_refused: true, ..Collected::new(shape) });
            rows.finish();
            let (columns, next) = (rows.columns(), Mutex::new(0));
            side_by_side(partitioners.iter_mut(), |partitioner| {
                std::iter::from_fn(|| rows.next_batch(&mut next.lock())).try_for_each(|batch| {
                    partitioner.get_or_insert_with(new_partitioner).add(shape, &columns, batch)
                })
            })?;
        }
        Ok(outcome == StepOutcome::Commit)
    }

    pub(super) fn finish(self, shape: &JoinShape) -> Result<Built> {
        let Self { input, collected, coder, partitioners, .. } = self;
        drop(input);
        if collected.is_refused {
            return Ok(Built::Spilled(
                Partitioner::finish(shape, partitioners.into_iter().flatten())?,
                coder,
            ));
        }
        Ok(Built::InMemory(HeldRows::new(shape, collected.rows, collected.memory, None)?.into()))
    }
}

/// A partition that hashing cannot split. It is held a piece at a time, and all its probe rows meet each piece.
pub(super) struct Pieces {
    held: Vec<Block>,
    probe: Vec<Block>,
    matched: Arc<[AtomicU64]>,
    _memory: Reservation,
}

impl Pieces {
    pub(super) fn new(shape: &JoinShape, held: Vec<Block>, probe: Vec<Block>) -> Self {
        let words = if shape.probe_alone == Alone::None { 0 } else { rows_in(&probe).div_ceil(64) };
        let matched = (0..words).map(|_| 0.into()).collect();
        Self { held, probe, matched, _memory: hold(&shape.execution.budget, words * 8) }
    }

    pub(super) fn is_finished(&self) -> bool {
        self.held.is_empty()
    }

    /// The next piece, and the rows that probe it.
    pub(super) fn next(&mut self, shape: &JoinShape) -> Result<(HeldRows, Box<dyn Operator>)> {
        let mut collected = Collected::new(shape);
        while !collected.is_refused
            && let Some(block) = self.held.pop()
        {
            collected.add(&lend(&block.read()?.vectors), block.rows);
        }
        let piece = Piece { matched: self.matched.clone(), is_last: self.is_finished() };
        let held = HeldRows::new(shape, collected.rows, collected.memory, Some(piece))?;
        Ok((held, BlockScan::open(self.probe.clone(), true)))
    }
}
