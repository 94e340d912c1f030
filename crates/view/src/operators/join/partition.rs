//! Rows that are spilled by the hash of their keys, and read back.

use std::sync::Arc;

use keyfold_rows::{Column, Vector};
use keyfold_runtime::{Reservation, Share};
use keyfold_table::Result;
use parking_lot::Mutex;

use super::block::{Block, BlockWriter};
use super::keys::KeyCoder;
use super::resources::{hold, side_by_side};
use super::shape::JoinShape;
use super::stored::StoredRows;
use crate::operator::{Arrival, Operator, Sink, StepOutcome};
use crate::operators::columnar::{BATCH_ROWS, emit};

const PARTITIONS: usize = 32;
/// How many blocks a thread reads in a step.
const STEP_BLOCKS: usize = 16;

/// Spills one thread's share of one input.
pub(super) struct Partitioner {
    /// The same for both inputs, and another each time that rows are split again.
    coder: Arc<KeyCoder>,
    partitions: Vec<OpenPartition>,
    block_bytes: usize,
    writer: BlockWriter,
    words: Vec<u64>,
    _memory: Reservation,
}

struct OpenPartition {
    blocks: Vec<Block>,
    buffer: StoredRows,
    /// Its rows in the batch at hand.
    rows: Vec<usize>,
}

impl Partitioner {
    pub(super) fn new(shape: &JoinShape, width: usize, coder: &Arc<KeyCoder>) -> Self {
        let (budget, count) = (&shape.execution.budget, if shape.keys() == 0 { 1 } else { PARTITIONS });
        let room = budget.free(Share::Queries) / 8 / shape.execution.threads();
        let block_bytes = (room / count).clamp(1 << 10, 64 << 10);
        let open = |_| OpenPartition { blocks: Vec::new(), buffer: StoredRows::new(width), rows: Vec::new() };
        Self {
            coder: coder.clone(),
            partitions: (0..count).map(open).collect(),
            block_bytes,
            writer: BlockWriter::default(),
            words: Vec::new(),
            _memory: hold(budget, count * block_bytes * 2),
        }
    }

    pub(super) fn add(
        &mut self,
        shape: &JoinShape,
        columns: &[Column<'_>],
        rows: std::ops::Range<usize>,
    ) -> Result<()> {
        self.coder.code(columns, &shape.nulls_match, rows.clone(), &mut self.words);
        let mask = self.partitions.len() - 1;
        rows.zip(&self.words).for_each(|(row, &word)| self.partitions[word as usize & mask].rows.push(row));
        for partition in self.partitions.iter_mut().filter(|partition| !partition.rows.is_empty()) {
            if partition.buffer.len() + partition.rows.len() > BATCH_ROWS {
                partition.flush(shape, &mut self.writer)?;
            }
            partition.buffer.append(columns, partition.rows.iter().copied());
            partition.rows.clear();
            if partition.buffer.bytes() >= self.block_bytes {
                partition.flush(shape, &mut self.writer)?;
            }
        }
        Ok(())
    }

    /// The blocks of each partition, from all threads.
    pub(super) fn finish(shape: &JoinShape, all: impl Iterator<Item = Self>) -> Result<Vec<Vec<Block>>> {
        let mut partitions = vec![Vec::new(); PARTITIONS];
        for mut partitioner in all {
            for (blocks, mut partition) in partitions.iter_mut().zip(partitioner.partitions) {
                partition.flush(shape, &mut partitioner.writer)?;
                blocks.append(&mut partition.blocks);
            }
        }
        Ok(partitions)
    }
}

impl OpenPartition {
    fn flush(&mut self, shape: &JoinShape, writer: &mut BlockWriter) -> Result<()> {
        if self.buffer.len() > 0 {
            self.buffer.finish();
            self.blocks.push(writer.spill(shape, &self.buffer.columns(), self.buffer.len())?);
            self.buffer.clear();
        }
        Ok(())
    }
}

pub(super) fn rows_in(blocks: &[Block]) -> usize {
    blocks.iter().map(|block| block.rows).sum()
}

/// Gives the rows of some blocks.
pub(super) struct BlockScan {
    /// The blocks that are left, and how many rows came before them.
    rest: Mutex<(std::vec::IntoIter<Block>, i64)>,
    /// Whether to add a column with the number of each row.
    is_numbered: bool,
}

impl BlockScan {
    pub(super) fn open(blocks: Vec<Block>, is_numbered: bool) -> Box<dyn Operator> {
        Box::new(Self { rest: Mutex::new((blocks.into_iter(), 0)), is_numbered })
    }

    fn next_block(&self) -> Option<(Block, std::ops::Range<i64>)> {
        let (blocks, rows) = &mut *self.rest.lock();
        let (block, first) = (blocks.next()?, *rows);
        *rows += block.rows as i64;
        Some((block, first..*rows))
    }
}

impl Operator for BlockScan {
    fn step(&mut self, _: Arrival<'_>, sinks: &mut [Sink<'_>]) -> Result<StepOutcome> {
        let threads = self.rest.get_mut().0.len().div_ceil(STEP_BLOCKS / 2);
        side_by_side(sinks.iter_mut().take(threads), |sink| {
            for (block, numbers) in std::iter::from_fn(|| self.next_block()).take(STEP_BLOCKS) {
                let mut batch = block.read()?;
                if self.is_numbered {
                    batch.vectors.push(Vector::Numbers {
                        mantissas: numbers.collect(),
                        scale: 0,
                        nulls: None,
                    });
                }
                emit(batch.len, &batch.vectors, sink)?;
            }
            Ok(())
        })?;
        Ok(if self.rest.get_mut().0.len() == 0 { StepOutcome::Commit } else { StepOutcome::Busy })
    }
}
