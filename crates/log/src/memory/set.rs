//! Several logs in memory. A commit and a reading of the ends both lock all their histories.

use parking_lot::{MappedMutexGuard, MutexGuard};

use super::history::History;
use super::log::MemoryLog;
use super::roles::MemoryTerm;
use crate::{AppendError, Batch, Log, LogSet, Position, Receipt, Result, SetTransaction, Span, lock_order};

pub(super) struct MemorySet {
    logs: Vec<MemoryLog>,
    lock_order: Vec<usize>,
    fence: Option<MemoryTerm>,
}

impl MemorySet {
    pub(super) fn new(
        logs: &[&dyn Log],
        own: impl Fn(&dyn Log) -> Result<MemoryLog>,
        fence: Option<MemoryTerm>,
    ) -> Result<Self> {
        let lock_order = lock_order(logs)?;
        Ok(Self { logs: logs.iter().map(|log| own(*log)).collect::<Result<_>>()?, lock_order, fence })
    }

    /// In the order of the logs.
    fn histories(&self) -> Result<Vec<MappedMutexGuard<'_, History>>> {
        let mut locked = Vec::new();
        for &log in &self.lock_order {
            locked.push((log, self.logs[log].0.history()?));
        }
        locked.sort_by_key(|(log, _)| *log);
        Ok(locked.into_iter().map(|(_, history)| history).collect())
    }

    fn append(&self, batches: &[Batch]) -> Result<Vec<Receipt>> {
        let _role = self.fence.as_ref().map(MemoryTerm::hold).transpose()?;
        let mut histories = self.histories()?;
        let (mut chunks, mut spans) = (Vec::new(), Vec::<Span>::new());
        for ((MemoryLog(log), history), batch) in self.logs.iter().zip(&mut histories).zip(batches) {
            let now = log.clock.now_ms();
            history.compact_if_due(&log.settings.lock(), now);
            let chunk = history.next_chunk(batch, now)?;
            spans.extend(chunk.iter().flat_map(|chunk| chunk.spans_after(&history.end)));
            chunks.push(chunk);
        }
        if chunks.iter().flatten().count() < 2 {
            spans.clear();
        }
        for (history, chunk) in histories.iter_mut().zip(chunks) {
            if let Some(mut chunk) = chunk {
                chunk.transaction = spans.clone();
                history.push(chunk);
            }
        }
        Ok(histories.iter().map(|history| Receipt { end: history.end.clone() }).collect())
    }
}

impl LogSet for MemorySet {
    fn begin(&self) -> Result<Box<dyn SetTransaction + '_>> {
        let turns = self.lock_order.iter().map(|&log| self.logs[log].0.take_turn()).collect::<Result<_>>()?;
        drop(self.fence.as_ref().map(MemoryTerm::hold).transpose()?);
        drop(self.histories()?);
        let batches = vec![Batch::new(); self.logs.len()];
        Ok(Box::new(MemorySetTransaction { set: self, batches, _turns: turns }))
    }

    fn ends(&self) -> Result<Vec<Position>> {
        Ok(self.histories()?.iter().map(|history| history.end.clone()).collect())
    }
}

struct MemorySetTransaction<'a> {
    set: &'a MemorySet,
    batches: Vec<Batch>,
    _turns: Vec<MutexGuard<'a, ()>>,
}

impl SetTransaction for MemorySetTransaction<'_> {
    fn write(&mut self, log: usize, part: &Batch) -> Result<()> {
        part.check_limits()?;
        self.batches[log].append(part);
        Ok(())
    }

    fn commit(self: Box<Self>) -> Result<Vec<Receipt>, AppendError> {
        let receipts = self.set.append(&self.batches)?;
        self.set.logs.iter().for_each(|log| log.0.wakers.wake_all());
        Ok(receipts)
    }
}
