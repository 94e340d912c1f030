//! What the store has promised so far, and the check that a store keeps it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use keyfold_disk::{DiskStore, Options, salvage};
use keyfold_log::conformance::{Tail, batch};
use keyfold_log::{Batch, Error, Log, LogStore, Operation, Position, Reset};
use keyfold_table::{LiveTable, Scan, TableOptions};

use crate::support::{Rows, SMALL, intercepted, rows, scratch};

/// A broken promise.
pub(super) type Violation = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    /// Acknowledged, or seen by a reader.
    Present,
    Unknown,
    Absent,
}

#[derive(Clone)]
pub(super) struct Table {
    pub(super) fate: Fate,
    /// In the order tried. Each starts with a key of its own, by which it is known after compaction.
    pub(super) batches: Vec<(Batch, Fate)>,
    /// The furthest that a reader has got.
    seen: Option<Position>,
}

impl Table {
    pub(super) fn new() -> Self {
        Self { fate: Fate::Unknown, batches: Vec::new(), seen: None }
    }

    /// Checks that `found` is the fold of whole batches, and says which.
    fn check(&self, found: &Rows) -> Result<Vec<bool>, Violation> {
        let (mut expected, mut present) = (Rows::new(), Vec::new());
        for (index, (batch, fate)) in self.batches.iter().enumerate() {
            let is_present = batch.iter().next().is_some_and(|first| found.contains_key(first.key));
            match (fate, is_present) {
                (Fate::Present, false) => return Err(format!("batch {index} is lost").into()),
                (Fate::Absent, true) => return Err(format!("batch {index} was refused, but is there").into()),
                _ => present.push(is_present),
            }
            for write in batch.iter().filter(|_| is_present) {
                match write.value {
                    Some(value) => expected.insert(write.key.into(), value.into()),
                    None => expected.remove(write.key),
                };
            }
        }
        if expected == *found { Ok(present) } else { Err("the rows are not those of whole batches".into()) }
    }

    /// Checks what a reader that has caught up holds, and holds the store to it from now on.
    pub(super) fn witness(&mut self, tail: &Tail) -> Result<Vec<bool>, Violation> {
        let present = self.check(&rows(tail))?;
        for (&is_present, (_, fate)) in present.iter().zip(&mut self.batches) {
            if is_present {
                *fate = Fate::Present;
            }
        }
        self.seen = Some(tail.position());
        Ok(present)
    }
}

#[derive(Clone, Default)]
pub(super) struct Ledger {
    pub(super) tables: BTreeMap<String, Table>,
    /// For each transaction over several tables, its batches, by table and index.
    pub(super) transactions: Vec<Vec<(String, usize)>>,
    /// Whether a write has been acknowledged, after which no table may be of version 1. An upgrade passes over a table
    /// that a fault strikes, so after one this also takes a marker that says that the upgrade is over.
    pub(super) is_upgraded: bool,
}

/// Which batches of each table a reader has found.
pub(super) type Presence = BTreeMap<String, Vec<bool>>;

impl Ledger {
    pub(super) fn check_transactions(&self, found: &Presence) -> Result<(), Violation> {
        for batches in &self.transactions {
            let present: Vec<_> =
                batches.iter().filter_map(|(name, index)| Some(found.get(name)?[*index])).collect();
            if present.contains(&true) && present.contains(&false) {
                return Err(format!("the transaction of {batches:?} is partial").into());
            }
        }
        Ok(())
    }

    /// Checks the store that a crash has left at `path`, and that it can be used again.
    pub(super) fn check_after_crash(&self, path: &Path, random: &mut Rng) -> Result<(), Violation> {
        let options = intercepted(|operation| match operation {
            Operation::Sync(_) | Operation::SyncPath(_) => Ok(()),
            _ => operation.perform(),
        });
        let options = Options { tuning: SMALL, ..options };
        let store = DiskStore::open_with(path, options.clone())?;
        let (mut presence, mut readers) = (Presence::new(), Vec::new());
        for (name, table) in &self.tables {
            let log = match (LogStore::open(&store, name), table.fate) {
                (Err(Error::NotFound { .. }), Fate::Unknown | Fate::Absent) => continue,
                (Ok(_), Fate::Absent) => return Err(format!("the dropped table {name} is back").into()),
                (opened, _) => opened?,
            };
            log.verify()?;
            if self.is_upgraded && !log.is_upgraded() {
                return Err(format!("an old keyfold could write to {name}").into());
            }
            let tail = Tail::read(&*log, None)?;
            let found = rows(&tail);
            presence.insert(name.clone(), table.check(&found)?);
            if Tail::read(&*log, table.seen.as_ref())?.resets.contains(&Reset::OtherHistory) {
                return Err("a reader's position is no longer part of the history".into());
            }
            if log.cache_dir().is_some_and(|cache| cache.exists()) {
                let options = TableOptions { follow: false, ..TableOptions::default() };
                LiveTable::verify(&store, log.clone(), &options)?;
                if scan(&LiveTable::open(&store, log.clone(), &options)?)? != found {
                    return Err("the checkpoint does not agree with the log".into());
                }
            }
            readers.push(Reader { log, tail, found });
        }
        self.check_transactions(&presence)?;
        if !readers.is_empty() && random.u8(..8) == 0 {
            check_copies(path, &options, &readers)?;
        }
        // Neither the end of one table nor a write to it may change what the others hold.
        if readers.len() > 1 && random.u8(..4) == 0 {
            store.remove(readers.remove(random.usize(..readers.len())).log.name())?;
        }
        check_next_writes(&store, &mut readers, random.bool())
    }
}

/// What has been read of a table since the crash.
struct Reader {
    log: Arc<dyn Log>,
    tail: Tail,
    found: Rows,
}

fn check_copies(path: &Path, options: &Options, readers: &[Reader]) -> Result<(), Violation> {
    let (backup, salvaged) = (scratch(), scratch());
    DiskStore::open_with(path, options.clone())?.backup(backup.path())?;
    let reports = salvage(path, salvaged.path(), options)?;
    let read = |store: &Path, log: &dyn Log| -> Result<Rows, Error> {
        Ok(rows(&Tail::read(&*LogStore::open(&DiskStore::open(store)?, log.name())?, None)?))
    };
    for Reader { log, tail, found } in readers {
        if read(backup.path(), &**log)? != *found {
            return Err(format!("a backup of {} has other rows than a reader found", log.name()).into());
        }
        // Salvage goes on past a torn batch to the whole ones of the same append, and reports the gap.
        let report =
            reports.iter().find(|report| report.table == log.name()).ok_or("a table was not salvaged")?;
        let is_right = match &report.losses[..] {
            [] => read(salvaged.path(), &**log)? == *found,
            [first, ..] => first.offsets.as_ref().is_some_and(|lost| lost.start >= tail.position().offset(0)),
        };
        if !is_right {
            return Err(format!("salvage does not agree with a reader: {report:?}").into());
        }
    }
    Ok(())
}

fn check_next_writes(store: &DiskStore, readers: &mut [Reader], together: bool) -> Result<(), Violation> {
    let write = batch("after=crash");
    if together {
        let set = store.log_set(&readers.iter().map(|reader| &*reader.log).collect::<Vec<_>>())?;
        let mut transaction = set.begin()?;
        (0..readers.len()).try_for_each(|log| transaction.write(log, &write))?;
        transaction.commit()?;
    }
    for Reader { log, tail, found } in readers {
        if !together {
            log.writer()?.append(&write)?;
        }
        found.insert(b"after".into(), b"crash".into());
        tail.catch_up()?;
        if rows(tail) != *found || rows(&Tail::read(&**log, None)?) != *found {
            return Err("the first write after the crash changed other rows".into());
        }
    }
    Ok(())
}

fn scan(table: &LiveTable) -> Result<Rows, Violation> {
    let (mut cursor, mut found) = (table.snapshot()?.scan(&Scan::default()), Rows::new());
    while let Some((key, value)) = cursor.next_row()? {
        found.insert(key.into(), value.into());
    }
    Ok(found)
}
