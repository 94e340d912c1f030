//! Bytes on their way to a client, counted against the memory budget until its socket has taken them.

use std::time::{Duration, Instant};

use bytes::Bytes;
use keyfold_runtime::{Budget, Reservation, Share, Wait};
use keyfold_table::{Result, Rows, reclaim_memory};

use crate::protocol::PART_LEN;

const PATIENCE: Duration = Duration::from_secs(4);

pub(crate) struct Part {
    bytes: Vec<u8>,
    memory: Reservation,
    patience: Duration,
}

impl Part {
    /// One that never waits, for a worker of the runtime.
    pub(crate) fn new(budget: &Budget) -> Self {
        Self { bytes: Vec::new(), memory: budget.reservation(Share::Readers), patience: Duration::ZERO }
    }

    /// One that waits for room while slow readers are made to give theirs up.
    pub(crate) fn patient(budget: &Budget) -> Self {
        Self { patience: PATIENCE, ..Self::new(budget) }
    }

    /// Where to append about `len` bytes. A row that is larger than a usual part is refused if the budget has no room.
    #[inline]
    pub(crate) fn room_for(&mut self, len: usize) -> Result<&mut Vec<u8>> {
        if len > PART_LEN {
            self.reserve(len + len / 16)?;
        }
        Ok(&mut self.bytes)
    }

    #[cold]
    fn reserve(&mut self, room: usize) -> Result<()> {
        let (needed, start) = (self.bytes.len() + room, Instant::now());
        let mut wait = Wait::new(|| "memory to send a large row".into());
        while let Err(refusal) = self.memory.try_resize(needed, "sending the row") {
            if start.elapsed() >= self.patience || needed > self.memory.budget().limit(Share::Readers) {
                return Err(refusal.into());
            }
            reclaim_memory();
            std::thread::sleep(wait.slice()?);
        }
        self.bytes.reserve_exact(room);
        Ok(())
    }

    /// Where to append a few bytes.
    #[inline]
    pub(crate) fn tail(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.bytes.len() >= PART_LEN
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Fills it with rows as `write` spells them, and says whether there may be more.
    #[inline]
    pub(crate) fn fill(
        &mut self,
        rows: &mut Rows,
        write: impl Fn(&mut Vec<u8>, &[u8], &[u8]),
    ) -> Result<bool> {
        while !self.is_full() {
            let Some((key, value)) = rows.next_row()? else { return Ok(false) };
            write(self.room_for(key.len() + value.len())?, key, value);
        }
        Ok(true)
    }

    pub(crate) fn finish(mut self) -> Bytes {
        self.memory.resize(self.bytes.capacity());
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for Part {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
