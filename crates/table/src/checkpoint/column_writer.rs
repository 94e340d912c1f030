//! Writes a run of columns, encoding its blocks side by side.

use std::collections::VecDeque;
use std::io::Write;

use keyfold_columns::{BlockEncoder, ColumnRunBuilder, EncodedBlock, EntryBuffer};
use keyfold_runtime::{Budget, Job, Pool, Queue, Share, cores};

use crate::{Result, entry};

/// One thread merges about as fast as this many encode.
const MOST_ENCODERS: usize = 4;
/// At most what one holds: a block, its values taken apart, and a compressor for each column of text.
const ENCODER_BYTES: usize = 16 << 20;
/// A block that has a very large value is not held beside others.
const LARGE_BLOCK: usize = 8 << 20;

type Tools = (BlockEncoder, EntryBuffer);

pub(super) struct ColumnWriter<W> {
    builder: ColumnRunBuilder<W>,
    filling: Tools,
    /// Oldest first.
    encoding: VecDeque<Job<(EncodedBlock, Tools)>>,
    encoders: usize,
    queue: Queue,
}

impl<W: Write> ColumnWriter<W> {
    pub(super) fn new(out: W, budget: &Budget) -> Self {
        let (builder, queue) = (ColumnRunBuilder::new(out), Queue::new(Pool::background()));
        let encoders = cores().min(MOST_ENCODERS).min(budget.limit(Share::Writes) / 2 / ENCODER_BYTES);
        Self { builder, filling: Tools::default(), encoding: VecDeque::new(), encoders, queue }
    }

    #[inline]
    pub(super) fn push(&mut self, key: &[u8], stored: Option<&[u8]>) -> Result<()> {
        entry::push_to(&mut self.filling.1, key, stored);
        if self.filling.1.is_full() { self.encode() } else { Ok(()) }
    }

    fn encode(&mut self) -> Result<()> {
        let (mut encoder, mut entries) = std::mem::take(&mut self.filling);
        let most_pending = if entries.byte_len() > LARGE_BLOCK { 0 } else { self.encoders };
        self.encoding.push_back(self.queue.spawn(move || {
            let block = encoder.encode(&entries);
            entries.clear();
            (block, (encoder, entries))
        }));
        self.append(most_pending)
    }

    /// Waits for blocks and writes them, until so many are `pending`.
    fn append(&mut self, pending: usize) -> Result<()> {
        while self.encoding.len() > pending
            && let Some(job) = self.encoding.pop_front()
        {
            let block;
            (block, self.filling) = job.wait();
            self.builder.push(block)?;
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<W> {
        if !self.filling.1.is_empty() {
            self.encode()?;
        }
        self.append(0)?;
        Ok(self.builder.finish()?)
    }
}
