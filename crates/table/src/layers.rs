//! A table's memtables and runs, read as one.

use std::borrow::Cow;
use std::sync::Arc;

use keyfold_columns::ColumnRun;
use keyfold_index::{Direction, KeyRange, Layers, Map, Result, Run};

use crate::table_cursor::TableCursor;

/// How many gets from columns wait for memory together.
const BATCH: usize = 16;

/// An immutable layer of a table. Clones share it.
#[derive(Clone, Debug)]
pub(crate) enum StoredRun {
    Rows(Run),
    Columns(ColumnRun),
}

impl StoredRun {
    pub(crate) fn open(file: Run, is_columnar: bool) -> Result<Self> {
        Ok(if is_columnar { Self::Columns(ColumnRun::open(file)?) } else { Self::Rows(file) })
    }

    pub(crate) fn is_columnar(&self) -> bool {
        matches!(self, Self::Columns(_))
    }

    /// Its file.
    pub(crate) fn file(&self) -> &Run {
        match self {
            Self::Rows(run) => run,
            Self::Columns(run) => run.file(),
        }
    }

    /// How many keys it has, removed ones included.
    pub(crate) fn len(&self) -> u64 {
        match self {
            Self::Rows(run) => run.len(),
            Self::Columns(run) => run.entries(),
        }
    }

    /// How many bytes it takes as rows, which is the measure of the work to merge it.
    pub(crate) fn weight(&self) -> u64 {
        match self {
            Self::Rows(run) => run.size(),
            Self::Columns(run) => run.entry_bytes(),
        }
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
    /// Newest first, and all older than `rows`.
    columns: Arc<[ColumnRun]>,
}

impl TableLayers {
    /// Each list starts with its newest. No run of rows may be older than a run of columns.
    pub(crate) fn new(
        maps: impl IntoIterator<Item = Map>,
        runs: impl IntoIterator<Item = StoredRun>,
    ) -> Self {
        let (mut rows, mut columns) = (Vec::new(), Vec::new());
        for run in runs {
            match run {
                StoredRun::Rows(run) if columns.is_empty() => rows.push(run),
                StoredRun::Rows(_) => unreachable!("a checkpoint's runs of rows are its newest"),
                StoredRun::Columns(run) => columns.push(run),
            }
        }
        Self {
            rows: Layers::new(maps, rows),
            columns: if columns.is_empty() { Arc::default() } else { columns.into() },
        }
    }

    /// The same runs under other maps.
    pub(crate) fn with_maps(&self, maps: impl IntoIterator<Item = Map>) -> Self {
        Self { rows: self.rows.with_maps(maps), columns: Arc::clone(&self.columns) }
    }

    pub(crate) fn maps(&self) -> &[Map] {
        self.rows.maps()
    }

    /// Newest first.
    pub(crate) fn runs(&self) -> impl Iterator<Item = StoredRun> {
        let rows = self.rows.runs().iter().cloned().map(StoredRun::Rows);
        rows.chain(self.columns.iter().cloned().map(StoredRun::Columns))
    }

    /// The layers that are stored by row.
    pub(crate) fn rows(&self) -> &Layers {
        &self.rows
    }

    /// The runs beneath those, newest first.
    pub(crate) fn columns(&self) -> &[ColumnRun] {
        &self.columns
    }

    /// The [entry](crate::entry) of `key`.
    #[inline]
    pub(crate) fn get(&self, key: &[u8]) -> Result<Option<Cow<'_, [u8]>>> {
        match self.rows.entry(key)? {
            Some(entry) => Ok(entry.map(Cow::Borrowed)),
            None => self.get_from_columns(key),
        }
    }

    fn get_from_columns(&self, key: &[u8]) -> Result<Option<Cow<'_, [u8]>>> {
        let found = self.columns.iter().find_map(|run| run.entry(key).transpose());
        Ok(found.transpose()?.flatten())
    }

    /// The entry of each of `keys`.
    pub(crate) fn get_batch(&self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Option<Cow<'_, [u8]>>>> {
        if !self.columns.is_empty() {
            let mut entries = vec![None; keys.len()];
            for (keys, entries) in keys.chunks(BATCH).zip(entries.chunks_mut(BATCH)) {
                let mut sought = [None; BATCH];
                for (at, key) in keys.iter().map(AsRef::as_ref).enumerate() {
                    match self.rows.entry(key)? {
                        Some(entry) => entries[at] = entry.map(Cow::Borrowed),
                        None => sought[at] = Some(key),
                    }
                }
                for run in self.columns() {
                    run.entries_of(sought, |at, entry| (entries[at], sought[at]) = (entry, None))?;
                }
            }
            return Ok(entries);
        }
        Ok(self.rows.get_batch(keys)?.into_iter().map(|entry| entry.map(Cow::Borrowed)).collect())
    }

    pub(crate) fn cursor(&self, range: &KeyRange, direction: Direction) -> TableCursor {
        TableCursor::new(&self.rows, &self.columns, range, direction)
    }
}
