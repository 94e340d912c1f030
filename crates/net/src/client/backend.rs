//! The client as a [`Store`](keyfold_store::Store), so that code for a local store works through a server.

use std::sync::Arc;
use std::time::Duration;

use keyfold_coord::RoleInfo;
use keyfold_log::{Batch, Position, Settings};
use keyfold_store::{StoreBackend, TableBackend, TableInfo};
use keyfold_table::{
    Condition, Error, ErrorKind, LiveTable, ReplaceOptions, ReplaceSummary, Result, Revision, Row, Rows,
    Scan, Subscription, WatchOptions,
};
use keyfold_view::{Groups, Query};

use super::{Client, RemoteRows, RemoteTable};

pub(super) struct Blocking<T>(pub(super) T);

impl StoreBackend for Blocking<Client> {
    fn table_names(&self) -> Result<Vec<String>> {
        self.0.table_names().wait()
    }

    fn create(&self, name: &str, settings: &Settings) -> Result<()> {
        self.0.create(name, settings).wait()
    }

    fn drop_table(&self, name: &str) -> Result<()> {
        self.0.drop_table(name).wait()
    }

    fn table(&self, name: &str) -> Result<Arc<dyn TableBackend>> {
        Ok(Arc::new(Blocking(self.0.table(name)?)))
    }

    fn roles(&self) -> Result<Vec<RoleInfo>> {
        self.0.roles().wait()
    }
}

impl TableBackend for Blocking<RemoteTable> {
    fn info(&self) -> Result<TableInfo> {
        self.0.info().wait()
    }

    fn get(&self, key: &[u8]) -> Result<Option<Row>> {
        self.0.get_row(key).wait()
    }

    fn get_many(&self, keys: &[&[u8]]) -> Result<Vec<Option<Row>>> {
        self.0.get_many(keys).wait()
    }

    fn scan(&self, scan: &Scan) -> Result<Rows> {
        self.0.scan(scan.clone()).wait().map(RemoteRows::into_blocking)
    }

    fn count(&self, scan: &Scan) -> Result<u64> {
        self.0.count(scan.clone()).wait()
    }

    fn history(&self, key: &[u8]) -> Result<Vec<Revision>> {
        self.0.history(key).wait()
    }

    fn write(&self, batch: &Batch, conditions: &[Condition]) -> Result<Position> {
        self.0.write_if(batch, conditions).wait()
    }

    fn replace(&self, sorted_rows: Rows, options: ReplaceOptions) -> Result<ReplaceSummary> {
        self.0.replace(sorted_rows, options).wait()
    }

    fn watch(&self, options: &WatchOptions) -> Result<Subscription> {
        self.0.watch(options.clone()).wait()
    }

    fn group(&self, query: &Query) -> Result<Groups> {
        let rows = self.0.group(query).wait()?;
        Ok(Groups {
            notes: rows.notes().iter().map(|note| note.as_str().into()).collect(),
            rows: rows.into_blocking(),
        })
    }

    fn watch_groups(&self, query: &Query) -> Result<Subscription> {
        self.0.watch_groups(query).wait()
    }

    fn catch_up(&self) -> Result<()> {
        self.0.catch_up().wait()
    }

    fn wait_for(&self, position: &Position, timeout: Duration) -> Result<()> {
        self.0.wait_for(position, timeout).wait()
    }

    fn expire(&self) -> Result<u64> {
        self.0.expire().wait()
    }

    fn compact(&self) -> Result<()> {
        self.0.compact().wait()
    }

    fn verify(&self) -> Result<()> {
        self.0.verify().wait()
    }

    fn live(&self) -> Result<LiveTable> {
        let message = "a table behind a server has no snapshots here: scan it, or keep a QueryCache of it";
        Err(Error::new(ErrorKind::Unsupported, message))
    }
}
