//! Appends blocks to a file.

use std::fmt;
use std::io::Write;

use keyfold_index::{Error, Result, RunBuilder};

use super::EncodedBlock;
use crate::block::part;
use crate::encoding::SymbolTables;
use crate::parts::PartId;
use crate::run::Directory;

/// Streams blocks, in rising order of their keys, into a [`ColumnRun`](crate::ColumnRun).
pub struct ColumnRunBuilder<W> {
    file: RunBuilder<W>,
    directory: Directory,
    symbols: SymbolTables,
    last_key: Option<Vec<u8>>,
}

impl<W: Write> ColumnRunBuilder<W> {
    /// Starts a run at the start of `out`.
    pub fn new(out: W) -> Self {
        let (directory, symbols, last_key) = Default::default();
        Self { file: RunBuilder::new(out), directory, symbols, last_key }
    }

    /// Adds a block.
    pub fn push(&mut self, block: EncodedBlock) -> Result<()> {
        let [first_key, last_key] = block.keys;
        if self.last_key.as_ref().is_some_and(|last| *last >= first_key) {
            return Err(Error::OutOfOrder);
        }
        for (id, bytes) in &block.parts {
            self.file.push(&part(self.directory.key_count(), *id).key(), Some(bytes))?;
        }
        self.symbols.extend(block.symbols);
        self.directory.push_key(&first_key);
        self.directory.entries += block.entries;
        self.directory.entry_bytes += block.entry_bytes;
        self.last_key = Some(last_key);
        Ok(())
    }

    /// Ends the run, and flushes the writer. Syncing is left to the caller.
    pub fn finish(mut self) -> Result<W> {
        for (&id, table) in &self.symbols {
            self.file.push(&PartId::Symbols(id).key(), Some(table))?;
        }
        self.directory.push_key(&self.last_key.unwrap_or_default());
        self.file.push(&PartId::Directory.key(), Some(&self.directory.encode()))?;
        self.file.finish()
    }
}

impl<W> fmt::Debug for ColumnRunBuilder<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ColumnRunBuilder").field("entries", &self.directory.entries).finish_non_exhaustive()
    }
}
