//! One thread's share of the probe rows.
//!
//! An input cannot be stopped in mid-step. So once a step has given enough, the batches that still come are set aside,
//! and later steps work through them before the input is asked for more.

use std::collections::VecDeque;

use keyfold_rows::Column;
use keyfold_table::Result;

use super::block::{Block, BlockWriter, OwnedBatch};
use super::held::HeldRows;
use super::matcher::{Matcher, Probe};
use super::shape::JoinShape;
use crate::operator::Sink;
use crate::operators::columnar::lend;

/// How many pairs a step may try, beyond one for each row that it is given.
const STEP_PAIRS: isize = 1 << 16;

#[derive(Default)]
pub(super) struct Prober {
    matcher: Matcher,
    credit: isize,
    /// The batch that the matcher is in the middle of.
    current: Option<OwnedBatch>,
    backlog: VecDeque<Block>,
    writer: BlockWriter,
}

impl Prober {
    pub(super) fn begin_step(&mut self) {
        self.credit = STEP_PAIRS;
    }

    pub(super) fn is_behind(&self) -> bool {
        self.current.is_some() || !self.backlog.is_empty()
    }

    /// Takes a batch from the input.
    pub(super) fn take(
        &mut self,
        shape: &JoinShape,
        held: &HeldRows,
        columns: &[Column<'_>],
        len: usize,
        sink: Sink<'_>,
    ) -> Result<()> {
        if self.is_behind() {
            self.backlog.push_back(self.writer.keep(shape, columns, len)?);
            return Ok(());
        }
        self.credit += len as isize;
        let probe = Probe { shape, held, held_columns: &held.rows.columns(), columns, len };
        self.matcher.start(probe);
        if !self.matcher.resume(probe, &mut self.credit, sink)? {
            self.current = Some(OwnedBatch::copy(columns, len)?);
        }
        Ok(())
    }

    /// Does a step's work on what was set aside.
    pub(super) fn catch_up(&mut self, shape: &JoinShape, held: &HeldRows, sink: Sink<'_>) -> Result<()> {
        let held_columns = &held.rows.columns();
        while self.credit > 0 {
            let (batch, is_new) = match self.current.take() {
                Some(batch) => (batch, false),
                None if let Some(block) = self.backlog.pop_front() => (block.read()?, true),
                None => break,
            };
            let columns = lend(&batch.vectors);
            let probe = Probe { shape, held, held_columns, columns: &columns, len: batch.len };
            if is_new {
                self.matcher.start(probe);
            }
            let is_finished = self.matcher.resume(probe, &mut self.credit, sink)?;
            drop(columns);
            self.current = (!is_finished).then_some(batch);
        }
        if self.backlog.is_empty() {
            self.writer = BlockWriter::default();
        }
        Ok(())
    }
}
