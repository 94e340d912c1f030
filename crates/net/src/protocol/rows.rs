//! Rows packed into parts, as scans, groups and uploads carry them: each key and value after its length.

use bytes::Bytes;
use keyfold_table::{Pair, Result, RowSource, Rows};
use keyfold_wire::{Reader, varint};

use super::PART_LEN;

#[inline]
pub(crate) fn put(part: &mut Vec<u8>, key: &[u8], value: &[u8]) {
    varint::put_bytes(part, key);
    varint::put_bytes(part, value);
}

/// Fills an empty `part` with the next rows, and says whether there may be more.
pub(crate) fn pack(rows: &mut Rows, part: &mut Vec<u8>) -> Result<bool> {
    while part.len() < PART_LEN {
        let Some((key, value)) = rows.next_row()? else { return Ok(false) };
        put(part, key, value);
    }
    Ok(true)
}

/// The rows of the parts that `next_part` gives.
pub(crate) fn unpack(next_part: impl FnMut() -> Result<Option<Bytes>> + Send + 'static) -> Rows {
    Rows::new(Unpacker { next_part, part: Bytes::new(), read: 0 })
}

struct Unpacker<F> {
    next_part: F,
    part: Bytes,
    read: usize,
}

impl<F: FnMut() -> Result<Option<Bytes>> + Send> RowSource for Unpacker<F> {
    fn next_row(&mut self) -> Result<Option<Pair<'_>>> {
        while self.read == self.part.len() {
            let Some(part) = (self.next_part)()? else { return Ok(None) };
            (self.part, self.read) = (part, 0);
        }
        let mut reader = Reader::new(&self.part[self.read..]);
        let row = (reader.bytes()?, reader.bytes()?);
        self.read = self.part.len() - reader.rest().len();
        Ok(Some(row))
    }
}
