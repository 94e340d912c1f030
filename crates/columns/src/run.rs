//! A whole file of blocks.

mod batch;
mod summary;

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use hashbrown::HashMap;
use keyfold_index::{KeyRange, Result, Run};
use keyfold_wire::{Reader, varint};

use crate::block::{Block, part};
use crate::keys::KeyGroup;
use crate::parts::{BlockPart, PADDING, PartError, PartId};
use crate::row_block::{OwnedBlock, PREFETCH_STAGES, RowBlock};
use crate::summaries::Summaries;
use crate::{Form, RowSet};

const VERSION: u8 = 1;

/// A run remembers where the parts of its blocks are, in up to so many bytes. That is enough for 40 million rows of
/// twenty fields. A get in any other block takes some microseconds more.
const MOST_REMEMBERED: usize = 64 << 20;

/// What opening a run reads.
///
/// ```text
/// [version: u8] [varint: entries] [varint: their bytes, keys included]
/// [varint: count] and that many keys, each with its length: the first of each block, then the last of all
/// ```
#[derive(Debug, Default)]
pub(crate) struct Directory {
    pub(crate) entries: u64,
    pub(crate) entry_bytes: u64,
    keys: Vec<u8>,
    key_spans: Vec<Range<usize>>,
}

impl Directory {
    pub(crate) fn push_key(&mut self, key: &[u8]) {
        self.key_spans.push(self.keys.len()..self.keys.len() + key.len());
        self.keys.extend_from_slice(key);
    }

    /// While it is being built, this is the count of blocks.
    pub(crate) fn key_count(&self) -> usize {
        self.key_spans.len()
    }

    fn key(&self, at: usize) -> &[u8] {
        &self.keys[self.key_spans[at].clone()]
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = vec![VERSION];
        [self.entries, self.entry_bytes, self.key_count() as u64]
            .into_iter()
            .for_each(|it| varint::put(&mut out, it));
        (0..self.key_count()).for_each(|at| varint::put_bytes(&mut out, self.key(at)));
        out
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, PartError> {
        let version = reader.byte()?;
        let (entries, entry_bytes) = (reader.varint()?, reader.varint()?);
        let mut directory = Self { entries, entry_bytes, ..Self::default() };
        for _ in 0..reader.count()? {
            directory.push_key(reader.bytes()?);
        }
        let is_sorted = (0..directory.key_count()).map(|at| directory.key(at)).is_sorted();
        let is_sane = directory.key_count() > 0 && is_sorted && (entries | entry_bytes) >> 48 == 0;
        if version == VERSION && is_sane { Ok(directory) } else { Err(PartError::Malformed) }
    }
}

/// What a run has been found to hide, by the older run's id and block. Runs never change, so it stays true. It takes
/// a bit for each row of the blocks that the run overlaps.
type HiddenRows = Mutex<HashMap<(u64, usize), Arc<RowSet>>>;

/// Sorted entries that never change, stored by column and read in place. Clones share them.
#[derive(Clone)]
pub struct ColumnRun(Arc<Contents>);

struct Contents {
    file: Run,
    /// Tells it from any other run in this process.
    id: u64,
    hidden_rows: HiddenRows,
    directory: Directory,
    remembered: Box<[OnceLock<Arc<OwnedBlock>>]>,
    remembered_bytes: AtomicUsize,
    summaries: Summaries,
}

impl ColumnRun {
    /// Reads what a [`ColumnRunBuilder`](crate::ColumnRunBuilder) wrote. Each part is checked when it is first used.
    pub fn open(file: Run) -> Result<Self> {
        let directory = PartId::Directory.decode(&file, Directory::decode)?;
        let remembered = (1..directory.key_count()).map(|_| OnceLock::new()).collect();
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let (id, hidden_rows) = (OPENED.fetch_add(1, Ordering::Relaxed), HiddenRows::default());
        Ok(Self(Arc::new(Contents {
            file,
            id,
            hidden_rows,
            summaries: Summaries::new(directory.key_count() - 1),
            directory,
            remembered,
            remembered_bytes: 0.into(),
        })))
    }

    /// Its file.
    pub fn file(&self) -> &Run {
        &self.0.file
    }

    /// How many entries it has, removal markers included.
    pub fn entries(&self) -> u64 {
        self.0.directory.entries
    }

    /// The bytes of their keys and entries, before compression.
    pub fn entry_bytes(&self) -> u64 {
        self.0.directory.entry_bytes
    }

    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    pub(crate) fn hidden_rows(&self) -> &HiddenRows {
        &self.0.hidden_rows
    }

    /// How many blocks it has.
    pub fn block_count(&self) -> usize {
        self.0.remembered.len()
    }

    /// How many blocks start with a key for which `is_before` holds.
    #[inline]
    fn count_blocks(&self, is_before: impl Fn(&[u8]) -> bool) -> usize {
        let Directory { keys, key_spans, .. } = &self.0.directory;
        key_spans[..self.block_count()].partition_point(|span| is_before(&keys[span.clone()]))
    }

    /// The block that would hold `key`.
    #[inline]
    fn block_of(&self, key: &[u8]) -> Option<usize> {
        let is_past_the_end = key > self.0.directory.key(self.block_count());
        if is_past_the_end { None } else { self.count_blocks(|first| first <= key).checked_sub(1) }
    }

    /// The blocks that may have keys in `range`.
    pub fn blocks_in(&self, range: &KeyRange) -> Range<usize> {
        if range.is_empty() || range.start() > self.0.directory.key(self.block_count()) {
            return 0..0;
        }
        let end = range.end().map_or(self.block_count(), |end| self.count_blocks(|first| first < end));
        self.block_of(range.start()).unwrap_or(0)..end
    }

    /// A range that holds the keys of `block`, and no other key of the run.
    pub fn key_range(&self, block: usize) -> KeyRange {
        let [first, next] = [block, block + 1].map(|at| self.0.directory.key(at));
        if block + 1 < self.block_count() {
            KeyRange::new(first, Some(next))
        } else {
            KeyRange::bounds(first..=next)
        }
    }

    /// The block with this number, for reading some of its fields.
    pub fn block(&self, number: usize) -> Result<Block<'_>> {
        Block::open(self.file(), number)
    }

    /// The block with all its parts. If `remember`, it is kept for later reads, while there is room.
    pub(crate) fn row_block(&self, number: usize, remember: bool) -> Result<Cow<'_, Arc<OwnedBlock>>> {
        let Contents { file, remembered, remembered_bytes, .. } = &*self.0;
        if let Some(block) = remembered[number].get() {
            return Ok(Cow::Borrowed(block));
        }
        let block = Arc::new(OwnedBlock::load(file, number)?);
        if remember && self.has_room() {
            remembered_bytes.fetch_add(block.borrow_dependent().heap_bytes(), Ordering::Relaxed);
            return Ok(Cow::Borrowed(remembered[number].get_or_init(|| block)));
        }
        Ok(Cow::Owned(block))
    }

    fn has_room(&self) -> bool {
        self.0.remembered_bytes.load(Ordering::Relaxed) < MOST_REMEMBERED
    }

    /// The block and the row of `key`.
    #[inline]
    fn find(&self, key: &[u8]) -> Result<Option<(usize, usize)>> {
        let Some(number) = self.block_of(key) else { return Ok(None) };
        let row = if self.0.remembered[number].get().is_some() || self.has_room() {
            self.row_block(number, true)?.borrow_dependent().keys.find(key)
        } else {
            self.block(number)?.keys()?.find(key)
        };
        Ok(row.map(|row| (number, row)))
    }

    /// Whether it has an entry or a removal marker for `key`.
    pub fn has_key(&self, key: &[u8]) -> Result<bool> {
        Ok(self.find(key)?.is_some())
    }

    /// The entry of `key`. A removal marker is `Some(None)`.
    pub fn entry(&self, key: &[u8]) -> Result<Option<Option<Cow<'_, [u8]>>>> {
        let Some((number, row)) = self.find(key)? else { return Ok(None) };
        let block = self.row_block(number, true)?;
        let block = block.borrow_dependent();
        (0..PREFETCH_STAGES).for_each(|stage| block.prefetch(row, stage));
        self.rebuild(block, row).map(Some)
    }

    #[inline]
    fn rebuild(&self, block: &RowBlock<'_>, row: usize) -> Result<Option<Cow<'_, [u8]>>> {
        // The head is no longer than the padding.
        let mut rebuilt = Vec::with_capacity(block.shapes.value_len(row) + 2 * PADDING);
        Ok(match self.read(block, row, &mut rebuilt)? {
            Stored::Removed => None,
            Stored::Verbatim(entry) => Some(Cow::Borrowed(entry)),
            Stored::Rebuilt => Some(Cow::Owned(rebuilt)),
        })
    }

    /// Shows `visit` the key and entry of each of `rows` of a block, except for removal markers.
    pub fn for_each_entry(
        &self,
        block: usize,
        rows: &[usize],
        mut visit: impl FnMut(&[u8], &[u8]),
    ) -> Result<()> {
        let block = self.row_block(block, false)?;
        let (block, mut keys, mut rebuilt) = (block.borrow_dependent(), KeyGroup::default(), Vec::new());
        for &row in rows {
            keys.load(&block.keys, row);
            match self.read(block, row, &mut rebuilt)? {
                Stored::Removed => {}
                Stored::Verbatim(entry) => visit(keys.key(row), entry),
                Stored::Rebuilt => visit(keys.key(row), &rebuilt),
            }
        }
        Ok(())
    }

    pub(crate) fn verbatim(&self, block: &RowBlock<'_>, row: usize) -> Result<&[u8]> {
        part(block.block.number, BlockPart::Verbatim(row as u16)).bytes(self.file())
    }

    #[inline]
    pub(crate) fn read(&self, block: &RowBlock<'_>, row: usize, rebuilt: &mut Vec<u8>) -> Result<Stored<'_>> {
        Ok(match block.heads.form(row) {
            Form::Removed => Stored::Removed,
            Form::Verbatim => Stored::Verbatim(self.verbatim(block, row)?),
            Form::Shredded | Form::Opaque => {
                rebuilt.clear();
                block.put_entry(row, rebuilt);
                Stored::Rebuilt
            }
        })
    }
}

/// Where an entry is, once it has been read.
pub(crate) enum Stored<'a> {
    Removed,
    Verbatim(&'a [u8]),
    Rebuilt,
}

impl fmt::Debug for ColumnRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ColumnRun").field("file", self.file()).field("entries", &self.entries()).finish()
    }
}
