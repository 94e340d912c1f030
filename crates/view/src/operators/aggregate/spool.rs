//! A result in a temporary file. It is read, not mapped, and so takes one descriptor and next to no memory.
//!
//! ```text
//! for each batch   length: u64, little-endian   its printed rows, each after a varint length
//! ```

use std::io::{Read, Seek, Write};

use keyfold_index::TempFile;
use keyfold_table::Result;
use keyfold_wire::{Reader, varint};

use crate::printed::PrintedRows;

pub(super) struct Spool {
    file: TempFile,
    batches_left: u64,
}

impl Spool {
    pub(super) fn of(batches: impl Iterator<Item = Result<PrintedRows>>) -> Result<Self> {
        let (mut spool, mut bytes) = (Self { file: TempFile::new()?, batches_left: 0 }, Vec::new());
        for rows in batches {
            let rows = rows?;
            bytes.clear();
            (0..rows.len()).for_each(|row| varint::put_bytes(&mut bytes, rows.row(row)));
            spool.file.write_all(&(bytes.len() as u64).to_le_bytes())?;
            spool.file.write_all(&bytes)?;
            spool.batches_left += 1;
        }
        spool.file.rewind()?;
        Ok(spool)
    }

    pub(super) fn next_batch(&mut self) -> Result<Option<PrintedRows>> {
        let Some(left) = self.batches_left.checked_sub(1) else { return Ok(None) };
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
