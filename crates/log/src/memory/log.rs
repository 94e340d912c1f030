//! A log in memory, and its writers.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::MutexGuard;

use super::contents::LogContents;
use super::follower::MemoryFollower;
use super::roles::MemoryTerm;
use crate::{AppendError, Batch, Follower, Log, Position, Receipt, Result, Settings, Transaction, Writer};

#[derive(Clone)]
pub(super) struct MemoryLog(pub(super) Arc<LogContents>);

impl MemoryLog {
    pub(super) fn fenced_writer(&self, fence: Option<MemoryTerm>) -> Arc<dyn Writer> {
        Arc::new(MemoryWriter { log: self.clone(), fence })
    }
}

impl Log for MemoryLog {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn settings(&self) -> Settings {
        self.0.settings.clone()
    }

    fn size(&self) -> Result<Option<u64>> {
        Ok(Some(self.0.history()?.size as u64))
    }

    fn writer(&self) -> Result<Arc<dyn Writer>> {
        Ok(self.fenced_writer(None))
    }

    fn follow(&self, from: Option<&Position>, partitions: Option<&[u32]>) -> Result<Box<dyn Follower>> {
        Ok(Box::new(MemoryFollower::new(self.0.clone(), from, partitions)?))
    }

    fn compact(&self) -> Result<()> {
        let now = self.0.clock.now_ms();
        self.0.history()?.compact(&self.0.settings, now, 0);
        Ok(())
    }

    fn verify(&self) -> Result<()> {
        self.0.history().map(drop)
    }

    fn cache_dir(&self) -> Option<PathBuf> {
        None
    }
}

struct MemoryWriter {
    log: MemoryLog,
    fence: Option<MemoryTerm>,
}

impl MemoryWriter {
    fn append_in_turn(&self, batch: &Batch) -> Result<Receipt> {
        let contents = &self.log.0;
        let now = contents.clock.now_ms();
        let receipt = {
            let _role = self.fence.as_ref().map(MemoryTerm::hold).transpose()?;
            let mut history = contents.history()?;
            history.compact_if_due(&contents.settings, now);
            if let Some(chunk) = history.next_chunk(batch, now)? {
                history.push(chunk);
            }
            Receipt { end: history.end.clone() }
        };
        contents.wakers.wake_all();
        Ok(receipt)
    }
}

impl Writer for MemoryWriter {
    fn append(&self, batch: &Batch) -> Result<Receipt, AppendError> {
        batch.check_limits()?;
        let _turn = self.log.0.take_turn()?;
        Ok(self.append_in_turn(batch)?)
    }

    fn begin(&self) -> Result<Box<dyn Transaction + '_>> {
        let turn = self.log.0.take_turn()?;
        drop(self.fence.as_ref().map(MemoryTerm::hold).transpose()?);
        self.log.verify()?;
        Ok(Box::new(MemoryTransaction { writer: self, batch: Batch::new(), _turn: turn }))
    }
}

struct MemoryTransaction<'a> {
    writer: &'a MemoryWriter,
    batch: Batch,
    _turn: MutexGuard<'a, ()>,
}

impl Transaction for MemoryTransaction<'_> {
    fn write(&mut self, part: &Batch) -> Result<()> {
        part.check_limits()?;
        self.batch.append(part);
        Ok(())
    }

    fn commit(self: Box<Self>) -> Result<Receipt, AppendError> {
        Ok(self.writer.append_in_turn(&self.batch)?)
    }
}
