//! Rows in a temporary file. It is read, not mapped, and so takes one descriptor and next to no memory.
//!
//! ```text
//! for each batch   length: u64, little-endian   its rows, each after a varint length
//! ```

use std::io::{Read, Seek, Write};

use keyfold_index::TempFile;
use keyfold_table::Result;
use keyfold_wire::{Reader, varint};

use crate::printed::PrintedRows;

/// All its batches are pushed before any is read.
pub(crate) struct Spool {
    file: TempFile,
    batches_left: u64,
    is_being_read: bool,
    /// How many have been written.
    pub(crate) bytes: usize,
}

impl Spool {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self { file: TempFile::new()?, batches_left: 0, is_being_read: false, bytes: 0 })
    }

    pub(crate) fn of(mut batches: impl Iterator<Item = Result<PrintedRows>>) -> Result<Self> {
        let mut spool = Self::new()?;
        batches.try_for_each(|rows| spool.push(&rows?))?;
        Ok(spool)
    }

    pub(crate) fn push(&mut self, rows: &PrintedRows) -> Result<()> {
        let mut bytes = Vec::with_capacity(rows.heap_bytes());
        (0..rows.len()).for_each(|row| varint::put_bytes(&mut bytes, rows.row(row)));
        self.file.write_all(&(bytes.len() as u64).to_le_bytes())?;
        self.file.write_all(&bytes)?;
        self.batches_left += 1;
        self.bytes += bytes.len();
        Ok(())
    }

    pub(crate) fn next_batch(&mut self) -> Result<Option<PrintedRows>> {
        let Some(left) = self.batches_left.checked_sub(1) else { return Ok(None) };
        if !std::mem::replace(&mut self.is_being_read, true) {
            self.file.rewind()?;
        }
        self.batches_left = left;
        let mut len = [0; 8];
        self.file.read_exact(&mut len)?;
        let mut bytes = vec![0; u64::from_le_bytes(len) as usize];
        self.file.read_exact(&mut bytes)?;
        let (mut reader, mut rows) = (Reader::new(&bytes), PrintedRows::default());
        while !reader.is_empty() {
            rows.push(reader.bytes()?, 1);
        }
        Ok(Some(rows))
    }
}
