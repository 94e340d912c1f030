//! keyfold and its peers behind one interface. Every write is synced before it returns.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use fjall::PersistMode;
use redb::{ReadableDatabase, ReadableTable};

pub(crate) type Pair<'a> = (&'a [u8], &'a [u8]);
pub(crate) type Visit<'a> = &'a mut dyn FnMut(&[u8]);

pub(crate) trait Writes: Sync {
    fn write(&self, rows: &[Pair<'_>]) -> Result<()>;
}

/// Each reads from one snapshot, and lends values where it can.
pub(crate) trait Engine: Writes {
    fn get_each(&self, keys: &[&[u8]], visit: Visit<'_>) -> Result<()>;
    fn scan(&self, reverse: bool, visit: Visit<'_>) -> Result<()>;
}

pub(crate) struct Keyfold(pub(crate) keyfold::Table);

impl Keyfold {
    pub(crate) fn open(folder: &Path) -> Result<Self> {
        Ok(Self(keyfold::open(folder)?.open_or_create("rows")?))
    }
}

impl Writes for Keyfold {
    fn write(&self, rows: &[Pair<'_>]) -> Result<()> {
        let mut batch = keyfold::Batch::new();
        for (key, value) in rows {
            batch.put(key, value);
        }
        Ok(self.0.write(&batch).map(drop)?)
    }
}

impl Engine for Keyfold {
    fn get_each(&self, keys: &[&[u8]], visit: Visit<'_>) -> Result<()> {
        let snapshot = self.0.snapshot()?;
        keys.iter().try_for_each(|key| {
            snapshot.get(key).map(|found| found.into_iter().for_each(|row| visit(&row.value)))
        })?;
        Ok(())
    }

    fn scan(&self, reverse: bool, visit: Visit<'_>) -> Result<()> {
        let mut rows = self.0.scan(keyfold::Scan { reverse, ..keyfold::Scan::all() })?;
        while let Some((_, value)) = rows.next_row()? {
            visit(value);
        }
        Ok(())
    }
}

pub(crate) struct Fjall(fjall::Database, fjall::Keyspace);

impl Fjall {
    pub(crate) fn open(folder: &Path) -> Result<Self> {
        let database = fjall::Database::builder(folder).cache_size(1 << 30).open()?;
        let rows = database.keyspace("rows", fjall::KeyspaceCreateOptions::default)?;
        Ok(Self(database, rows))
    }
}

impl Writes for Fjall {
    fn write(&self, rows: &[Pair<'_>]) -> Result<()> {
        let mut batch = self.0.batch().durability(Some(PersistMode::SyncData));
        rows.iter().for_each(|&(key, value)| batch.insert(&self.1, key, value));
        Ok(batch.commit()?)
    }
}

impl Engine for Fjall {
    fn get_each(&self, keys: &[&[u8]], visit: Visit<'_>) -> Result<()> {
        keys.iter().try_for_each(|key| {
            self.1.get(key).map(|found| found.into_iter().for_each(|value| visit(&value)))
        })?;
        Ok(())
    }

    fn scan(&self, reverse: bool, visit: Visit<'_>) -> Result<()> {
        let each = |row: fjall::Guard| row.value().map(|value| visit(&value));
        Ok(if reverse { self.1.iter().rev().try_for_each(each) } else { self.1.iter().try_for_each(each) }?)
    }
}

const REDB_ROWS: redb::TableDefinition<&[u8], &[u8]> = redb::TableDefinition::new("rows");

pub(crate) struct Redb(redb::Database);

impl Redb {
    pub(crate) fn open(folder: &Path) -> Result<Self> {
        Ok(Self(redb::Database::builder().set_cache_size(2 << 30).create(folder.join("redb"))?))
    }
}

impl Writes for Redb {
    fn write(&self, rows: &[Pair<'_>]) -> Result<()> {
        let transaction = self.0.begin_write()?;
        let mut table = transaction.open_table(REDB_ROWS)?;
        rows.iter().try_for_each(|(key, value)| table.insert(key, value).map(drop))?;
        drop(table);
        Ok(transaction.commit()?)
    }
}

impl Engine for Redb {
    fn get_each(&self, keys: &[&[u8]], visit: Visit<'_>) -> Result<()> {
        let table = self.0.begin_read()?.open_table(REDB_ROWS)?;
        keys.iter().try_for_each(|key| {
            table.get(key).map(|found| found.into_iter().for_each(|value| visit(value.value())))
        })?;
        Ok(())
    }

    fn scan(&self, reverse: bool, visit: Visit<'_>) -> Result<()> {
        let table = self.0.begin_read()?.open_table(REDB_ROWS)?;
        let mut rows = table.iter()?;
        while let Some(row) = if reverse { rows.next_back() } else { rows.next() } {
            visit(row?.1.value());
        }
        Ok(())
    }
}

/// The limit: the same bytes appended to a file and synced.
pub(crate) struct PlainFile(File);

impl PlainFile {
    pub(crate) fn open(folder: &Path) -> Result<Self> {
        Ok(Self(File::options().create(true).append(true).open(folder.join("plain"))?))
    }
}

impl Writes for PlainFile {
    fn write(&self, rows: &[Pair<'_>]) -> Result<()> {
        (&self.0)
            .write_all(&rows.iter().flat_map(|&(key, value)| [key, value]).collect::<Vec<_>>().concat())?;
        Ok(self.0.sync_data()?)
    }
}
