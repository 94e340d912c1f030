//! The layer that takes writes, with its part of each index.

use std::sync::Arc;
use std::time::Instant;

use keyfold_index::{Direction, KeyRange, Map, Result};

use crate::indexes::{IndexDefinition, IndexEntry, IndexPart, StaleRanges};
use crate::memory::MemoryAccount;

/// A backfill reads the clock after this many rows.
const ROWS_BETWEEN_CHECKS: usize = 64;

pub(crate) struct Memtable {
    rows: Map,
    indexes: Vec<MemtableIndex>,
    entry: IndexEntry,
}

struct MemtableIndex {
    definition: IndexDefinition,
    /// Every write keeps these right, even during a backfill.
    entries: Map,
    stale: Arc<StaleRanges>,
    /// The key from which rows that are older than the index have yet to be added, if any have.
    backfill: Option<Vec<u8>>,
}

impl Memtable {
    pub(crate) fn new(account: &MemoryAccount, lies_over_runs: bool, indexes: &[IndexDefinition]) -> Self {
        let rows = account.new_memtable(lies_over_runs);
        let mut memtable = Self { rows, indexes: Vec::new(), entry: IndexEntry::default() };
        memtable.set_indexes(account, indexes);
        memtable
    }

    #[inline]
    pub(crate) fn rows(&self) -> &Map {
        &self.rows
    }

    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        self.rows.heap_bytes() + self.indexes.iter().map(|index| index.entries.heap_bytes()).sum::<usize>()
    }

    /// Sets the [entry](crate::entry) of `key` to `parts`, end to end.
    #[inline]
    pub(crate) fn put(&mut self, key: &[u8], parts: &[&[u8]]) -> Result<()> {
        self.write(key, |rows| rows.put_parts(key, parts))
    }

    /// Hides `key` in older layers.
    pub(crate) fn mark_removed(&mut self, key: &[u8]) -> Result<()> {
        self.write(key, |rows| rows.mark_removed(key))
    }

    /// Forgets `key`, which no older layer has.
    pub(crate) fn remove(&mut self, key: &[u8]) {
        self.write(key, |rows| rows.remove(key));
    }

    #[inline(always)]
    fn write<T>(&mut self, key: &[u8], change: impl FnOnce(&mut Map) -> T) -> T {
        if self.indexes.is_empty() {
            return change(&mut self.rows);
        }
        self.for_each_entry(key, |entries, key, _| _ = entries.remove(key));
        let outcome = change(&mut self.rows);
        self.for_each_entry(key, put_entry);
        outcome
    }

    fn for_each_entry(&mut self, row_key: &[u8], visit: fn(&mut Map, &[u8], &[u8])) {
        let Some(stored) = self.rows.get(row_key) else { return };
        for index in &mut self.indexes {
            if let Some((key, value)) = self.entry.of(index.definition.extractor(), row_key, stored) {
                visit(&mut index.entries, key, value);
            }
        }
    }

    /// Makes the writes of `newer`, which lay over it.
    pub(crate) fn absorb(&mut self, newer: &Self) {
        // What `newer` had made stale is replaced here.
        self.indexes.iter_mut().for_each(|index| index.stale = Arc::default());
        let mut cursor = newer.rows.cursor(&KeyRange::all(), Direction::Forward);
        while let Some((key, stored)) = cursor.next_entry() {
            let written = match stored {
                Some(stored) => self.put(key, &[stored]),
                None => self.mark_removed(key),
            };
            written.expect("it came from a map");
        }
    }

    /// Keeps just these indexes, no two of which have the same fields. New ones need a [`backfill`](Self::backfill).
    pub(crate) fn set_indexes(&mut self, account: &MemoryAccount, wanted: &[IndexDefinition]) {
        self.indexes.retain(|index| wanted.iter().any(|other| other.fields() == index.definition.fields()));
        for definition in wanted {
            if self.index(definition).is_none() {
                self.indexes.push(MemtableIndex {
                    definition: definition.clone(),
                    entries: account.new_memtable(false),
                    stale: Arc::default(),
                    backfill: (!self.rows.is_empty()).then(Vec::new),
                });
            }
        }
    }

    fn index(&self, definition: &IndexDefinition) -> Option<&MemtableIndex> {
        self.indexes.iter().find(|index| index.definition.fields() == definition.fields())
    }

    /// Its part of an index, unless that lacks some rows.
    pub(crate) fn part(&self, definition: &IndexDefinition) -> Option<IndexPart> {
        let index = self.index(definition).filter(|index| index.backfill.is_none())?;
        Some(IndexPart::of_map(index.entries.snapshot(), Arc::clone(&index.stale)))
    }

    pub(crate) fn needs_backfill(&self) -> bool {
        self.indexes.iter().any(|index| index.backfill.is_some())
    }

    /// Adds older rows to new indexes, until all have been added or it is `until`.
    pub(crate) fn backfill(&mut self, until: Instant) {
        for index in &mut self.indexes {
            let Some(start) = index.backfill.take() else { continue };
            let mut rows = self.rows.cursor(&KeyRange::new(start, None), Direction::Forward);
            for passed in 1_usize.. {
                let Some((row_key, stored)) = rows.next_entry() else { break };
                if passed.is_multiple_of(ROWS_BETWEEN_CHECKS) && Instant::now() >= until {
                    index.backfill = Some(row_key.into());
                    return;
                }
                let entry =
                    stored.and_then(|stored| self.entry.of(index.definition.extractor(), row_key, stored));
                entry.inspect(|(key, value)| put_entry(&mut index.entries, key, value));
            }
        }
    }
}

fn put_entry(entries: &mut Map, key: &[u8], value: &[u8]) {
    entries.put(key, value).expect("a long entry is cut");
}
