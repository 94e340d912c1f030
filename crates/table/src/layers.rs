//! A table's memtables and runs, read as one.

use std::borrow::Cow;

use keyfold_index::{Cursor, Direction, Entry, KeyRange, Layers, Map, Result, Run};

/// An immutable layer of a table. Clones share it.
#[derive(Clone, Debug)]
pub(crate) enum StoredRun {
    Rows(Run),
}

impl StoredRun {
    /// Its file.
    pub(crate) fn file(&self) -> &Run {
        match self {
            Self::Rows(run) => run,
        }
    }

    /// How many keys it has, removed ones included.
    pub(crate) fn len(&self) -> u64 {
        self.file().len()
    }

    /// How many bytes it takes as rows, which is the measure of the work to merge it.
    pub(crate) fn weight(&self) -> u64 {
        self.file().size()
    }
}

impl From<Run> for StoredRun {
    fn from(run: Run) -> Self {
        Self::Rows(run)
    }
}

/// The newest layer that has a key decides it. Clones share the layers.
#[derive(Clone, Default)]
pub(crate) struct TableLayers {
    rows: Layers,
}

impl TableLayers {
    /// Each list starts with its newest.
    pub(crate) fn new(
        maps: impl IntoIterator<Item = Map>,
        runs: impl IntoIterator<Item = StoredRun>,
    ) -> Self {
        Self { rows: Layers::new(maps, runs.into_iter().map(|StoredRun::Rows(run)| run)) }
    }

    /// The same runs under other maps.
    pub(crate) fn with_maps(&self, maps: impl IntoIterator<Item = Map>) -> Self {
        Self { rows: self.rows.with_maps(maps) }
    }

    pub(crate) fn maps(&self) -> &[Map] {
        self.rows.maps()
    }

    /// Newest first.
    pub(crate) fn runs(&self) -> impl Iterator<Item = StoredRun> {
        self.rows.runs().iter().cloned().map(StoredRun::Rows)
    }

    /// The [entry](crate::entry) of `key`.
    #[inline]
    pub(crate) fn get(&self, key: &[u8]) -> Result<Option<Cow<'_, [u8]>>> {
        Ok(self.rows.get(key)?.map(Cow::Borrowed))
    }

    /// The entry of each of `keys`.
    pub(crate) fn get_batch(&self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Option<Cow<'_, [u8]>>>> {
        Ok(self.rows.get_batch(keys)?.into_iter().map(|entry| entry.map(Cow::Borrowed)).collect())
    }

    pub(crate) fn cursor(&self, range: &KeyRange, direction: Direction) -> TableCursor {
        TableCursor { rows: self.rows.cursor(range, direction) }
    }

    /// See [`Layers::split`].
    pub(crate) fn split(&self, range: &KeyRange, parts: usize) -> Result<Vec<KeyRange>> {
        self.rows.split(range, parts)
    }
}

/// Shows each key of a range once, as its newest layer has it.
pub(crate) struct TableCursor {
    rows: Cursor,
}

impl TableCursor {
    /// See [`Cursor::read_once`].
    pub(crate) fn read_once(self) -> Self {
        Self { rows: self.rows.read_once() }
    }

    /// The next key, and its entry or `None` if it was removed.
    #[inline]
    pub(crate) fn next_entry(&mut self) -> Result<Option<Entry<'_>>> {
        self.rows.next_entry()
    }

    #[inline(always)]
    pub(crate) fn advance(&mut self) -> Result<bool> {
        self.rows.advance()
    }

    #[inline(always)]
    pub(crate) fn key(&self) -> &[u8] {
        self.rows.key()
    }

    #[inline(always)]
    pub(crate) fn entry(&self) -> Option<&[u8]> {
        self.rows.value()
    }
}
