//! Gives a local store the layers that are built on it: SQL, views, and the answers to its requests.

use std::collections::BTreeMap;
use std::sync::Arc;

use keyfold_log::LogStore;
use keyfold_table::{Error, Reads, Result, Snapshot, TableOptions};

use crate::backend::misdirected;
use crate::names::table_names;
use crate::{LocalStore, Request, Response, SnapshotTables, StoreBackend, TableBackend};

impl LocalStore {
    /// The tables of `logs`. Each is opened with `options` at its first use, and stays open.
    pub fn new(logs: Arc<dyn LogStore>, options: TableOptions) -> Self {
        Self::with_views(logs, options, crate::sql::start_view)
    }
}

impl StoreBackend for LocalStore {
    fn call(&self, request: Request<'_>) -> Result<Response> {
        Ok(match request {
            Request::Tables => table_names(&**self.logs())?.into(),
            Request::Roles => keyfold_coord::describe_all(&**self.logs())?.into(),
            Request::Commit(commit) => {
                self.set(commit.parts.keys().cloned().collect())?.commit(&commit)?.into()
            }
            Request::WatchSql(statement) => crate::sql::watch(self.unfenced(), statement)?.into(),
            Request::Sql(..) => return Err(Error::invalid("a local store runs statements in a session")),
            _ => return Err(misdirected(&request)),
        })
    }

    fn snapshot(&self, tables: BTreeMap<String, Reads>) -> Result<SnapshotTables> {
        let bind = |(name, rows): (String, Snapshot)| (name, (rows.position().clone(), Arc::new(rows) as _));
        Ok(self.snapshots(&tables)?.into_iter().map(bind).collect())
    }

    fn bind(&self, name: &str) -> Result<Arc<dyn TableBackend>> {
        Ok(self.table(name)?)
    }
}
