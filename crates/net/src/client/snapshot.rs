//! Several tables at one state, which a server keeps.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use keyfold_log::Position;
use keyfold_store::transaction::{AsyncRows, AsyncSnapshot, Pending};
use keyfold_store::{Positions, Request, SnapshotTables, check_names, not_in_snapshot};
use keyfold_table::{Reads, Result, Row, Scan};

use super::kept::Kept;
use super::link::Link;
use super::{RemoteRows, RemoteTable, Reply};

/// A [`StoreSnapshot`](keyfold_store::StoreSnapshot) for async code. It ends with its connection, or when the server runs short of memory.
#[derive(Clone)]
pub struct RemoteSnapshot {
    kept: Arc<Kept>,
    names: Vec<String>,
    positions: Positions,
}

impl RemoteSnapshot {
    /// Takes one of `tables`, if what was read of them still holds.
    pub(super) fn take(link: &Arc<Link>, tables: BTreeMap<String, Reads>) -> Reply<Self> {
        let sent = check_names(tables.keys()).map(|()| {
            let (kept, names) = (Arc::new(Kept::new(link)), tables.keys().cloned().collect());
            (Reply::to(link, "", &Request::Snapshot(tables, kept.number)), kept, names)
        });
        Reply::composed(link.home, async {
            let (positions, kept, names) = sent?;
            Ok(Self { positions: positions.await?, kept, names })
        })
    }

    /// One of its tables, to get from, scan, count and group. Other calls on it are refused.
    pub fn table(&self, name: &str) -> Result<RemoteTable> {
        if !self.positions.contains_key(name) {
            return Err(not_in_snapshot(name, self.names.iter().any(|named| named == name)));
        }
        Ok(RemoteTable::new(&self.kept.link, name)?.in_snapshot(Arc::clone(&self.kept)))
    }

    /// Where the table called `name` stands in its log, if the snapshot has such a table.
    pub fn position(&self, name: &str) -> Option<&Position> {
        self.positions.get(name)
    }

    pub(super) fn tables(&self) -> Result<SnapshotTables> {
        let bind = |(name, position): (&String, &Position)| {
            Ok((name.clone(), (position.clone(), Arc::new(self.table(name)?) as _)))
        };
        self.positions.iter().map(bind).collect()
    }
}

impl std::fmt::Debug for RemoteSnapshot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("RemoteSnapshot").field(&self.positions).finish()
    }
}

impl AsyncSnapshot for RemoteSnapshot {
    fn position(&self, table: &str) -> Option<&Position> {
        RemoteSnapshot::position(self, table)
    }

    fn get_many<'a>(&'a self, table: &'a str, keys: &'a [&'a [u8]]) -> Pending<'a, Vec<Option<Row>>> {
        Box::pin(async move { self.table(table)?.get_many(keys).await })
    }

    fn bind(&self, table: &str, scan: &Scan) -> Pending<'_, Scan> {
        let sent = self.table(table).map(|table| table.value(&Request::Bind(scan.clone())));
        Box::pin(async { sent?.await })
    }

    fn scan<'a>(&'a self, table: &'a str, scan: Scan) -> Pending<'a, Box<dyn AsyncRows>> {
        Box::pin(async move { Ok(Box::new(self.table(table)?.scan(scan).await?) as _) })
    }
}

impl AsyncRows for RemoteRows {
    fn next(&mut self) -> Pending<'_, Option<(Bytes, Bytes)>> {
        Box::pin(RemoteRows::next(self))
    }
}
