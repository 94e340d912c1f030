//! Follows a log in memory.

use std::sync::Arc;
use std::task::Waker;

use keyfold_wire::Reader;

use super::contents::LogContents;
use super::history::{Chunk, decode_record};
use crate::{Follower, Position, Record, Result, Span, Step};

const POLL_BYTES: usize = 1 << 20;

pub(super) struct MemoryFollower {
    log: Arc<LogContents>,
    partitions: Option<Vec<u32>>,
    position: Position,
    transaction: Vec<Span>,
    /// The batch being given, and how many of its bytes have been.
    reading: Option<(Arc<Chunk>, usize)>,
    /// The count of batches at which the catch-up that was asked for is proven.
    target: Option<u64>,
    waker: Option<Arc<Waker>>,
}

impl MemoryFollower {
    pub(super) fn new(
        log: Arc<LogContents>,
        from: Option<&Position>,
        partitions: Option<&[u32]>,
    ) -> Result<Self> {
        let history = log.history()?;
        let (position, target) = (from.cloned().unwrap_or_else(|| history.start()), Some(history.end.proof));
        drop(history);
        Ok(Self {
            log,
            partitions: partitions.map(Vec::from),
            position,
            transaction: Vec::new(),
            reading: None,
            target,
            waker: None,
        })
    }
}

impl Follower for MemoryFollower {
    fn poll(&mut self, sink: &mut dyn FnMut(Record<'_>)) -> Result<Step> {
        let history = self.log.history()?;
        let (chunk, given) = match self.reading.take() {
            Some(reading) => reading,
            None => match history.chunk_after(&self.position) {
                Err(reset) => {
                    (self.position, self.target) = (history.start(), Some(history.end.proof));
                    return Ok(Step::Reset(reset));
                }
                _ if self.target.take_if(|target| *target <= self.position.proof).is_some() => {
                    return Ok(Step::CaughtUp);
                }
                Ok(None) => return Ok(Step::Idle),
                Ok(Some(chunk)) => (chunk, 0),
            },
        };
        drop(history);
        let mut reader = Reader::new(&chunk.records[given..]);
        while let Some(record) = decode_record(&mut reader) {
            let followed = self.partitions.as_ref().is_none_or(|only| only.contains(&record.partition));
            if followed && record.offset >= self.position.offset(record.partition) {
                sink(record);
            }
            let read = chunk.records.len() - reader.rest().len();
            if read - given >= POLL_BYTES && !reader.is_empty() {
                self.reading = Some((chunk, read));
                return Ok(Step::More);
            }
        }
        self.position.clone_from(&chunk.end);
        self.transaction.clone_from(&chunk.transaction);
        Ok(Step::Commit)
    }

    fn position(&self) -> &Position {
        &self.position
    }

    fn transaction(&self) -> &[Span] {
        &self.transaction
    }

    fn catch_up(&mut self) -> Result<()> {
        self.target = Some(self.log.history()?.end.proof);
        Ok(())
    }

    fn set_waker(&mut self, waker: Waker) -> Result<()> {
        self.waker.insert(self.log.wakers.register(waker)).wake_by_ref();
        Ok(())
    }

    fn lag(&self) -> u64 {
        let Ok(history) = self.log.history() else { return 0 };
        let ends = (0..).zip(&history.end.offsets);
        ends.map(|(partition, end)| end.saturating_sub(self.position.offset(partition))).sum()
    }
}
