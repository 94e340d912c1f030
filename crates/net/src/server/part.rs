//! Bytes on their way to a client, counted against the memory budget until its socket has taken them.

use bytes::Bytes;
use keyfold_runtime::{Budget, Reservation, Share};
use keyfold_table::{Result, Rows};

use crate::protocol::PART_LEN;

pub(crate) struct Part {
    bytes: Vec<u8>,
    memory: Reservation,
}

impl Part {
    pub(crate) fn new(budget: &Budget) -> Self {
        Self { bytes: Vec::new(), memory: budget.reservation(Share::Readers) }
    }

    /// Where to append about `len` bytes. A row that is larger than a usual part is refused if the budget has no room.
    #[inline]
    pub(crate) fn room_for(&mut self, len: usize) -> Result<&mut Vec<u8>> {
        if len > PART_LEN {
            let room = len + len / 16;
            self.memory.try_resize(self.bytes.len() + room, "sending the row")?;
            self.bytes.reserve_exact(room);
        }
        Ok(&mut self.bytes)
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
