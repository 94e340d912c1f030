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
        self.0.settings.lock().clone()
    }

    fn set_history(&self, history: Option<std::time::Duration>) -> Result<()> {
        self.verify().map(|()| self.0.settings.lock().keep_history = history)
    }

    fn size(&self) -> Result<Option<u64>> {
        Ok(Some(self.0.history()?.size as u64))
    }

    fn surely_ends_at(&self, position: &Position) -> bool {
        self.0.history().is_ok_and(|history| history.end == *position)
    }

    fn writer(&self) -> Result<Arc<dyn Writer>> {
        Ok(self.fenced_writer(None))
    }

    fn follow(&self, from: Option<&Position>, partitions: Option<&[u32]>) -> Result<Box<dyn Follower>> {
        Ok(Box::new(MemoryFollower::new(self.0.clone(), from, partitions)?))
    }

    fn compact(&self) -> Result<()> {
        let now = self.0.clock.now_ms();
        self.0.history()?.compact(&self.settings(), now, 0);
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
            history.compact_if_due(&self.log.settings(), now);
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

    fn append_if(
        &self,
        batches: &[&Batch],
        admit: &mut dyn FnMut() -> bool,
    ) -> Result<Option<Receipt>, AppendError> {
        for batch in batches {
            batch.check_limits()?;
            batch.check_partitions(self.log.settings().partitions.unwrap_or(1))?;
        }
        let _turn = self.log.0.take_turn()?;
        if !admit() {
            return Ok(None);
        }
        let empty = Batch::new();
        let (first, rest) = batches.split_first().map_or((&empty, batches), |(first, rest)| (first, rest));
        let receipt = self.append_in_turn(first)?;
        let last = rest.iter().try_fold(receipt, |_, batch| self.append_in_turn(batch));
        last.map(Some).map_err(AppendError::Unknown)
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
