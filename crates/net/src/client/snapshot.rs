//! Snapshots and transactions through a server.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use keyfold_log::Position;
use keyfold_store::transaction::{AsyncRows, AsyncSnapshot, AsyncStore, Pending};
use keyfold_store::{AsyncTransaction, Commit, Positions, Request, StoreSnapshot, not_in_snapshot};
use keyfold_table::{Error, Reads, Result, Row, Scan};

use super::link::Link;
use super::{Client, RemoteRows, RemoteTable, Reply};
use crate::protocol::Message;

impl Client {
    /// Runs `work` as one transaction, and again after a conflict, as [`Store::transaction`] does.
    ///
    /// [`Store::transaction`]: keyfold_store::Store::transaction
    pub async fn transaction<T>(
        &self,
        work: impl AsyncFnMut(&mut AsyncTransaction) -> Result<T>,
    ) -> Result<T> {
        self.try_transaction(work).await
    }

    /// Like [`transaction`](Self::transaction), for `work` that has errors of its own.
    pub async fn try_transaction<T, E: From<Error>>(
        &self,
        work: impl AsyncFnMut(&mut AsyncTransaction) -> Result<T, E>,
    ) -> Result<T, E> {
        AsyncTransaction::run(Arc::new(self.clone()), work).await
    }

    /// Starts a transaction for the caller to commit, and takes its snapshot of `tables`. It may use others too.
    pub async fn begin(&self, tables: &[&str]) -> Result<AsyncTransaction> {
        AsyncTransaction::begin(Arc::new(self.clone()), tables).await
    }

    /// `tables` as they all are now, with all that anyone had committed before this call.
    pub fn snapshot(&self, tables: &[&str]) -> Reply<RemoteSnapshot> {
        let tables = tables.iter().map(|&name| (name.into(), Reads::default())).collect();
        RemoteSnapshot::take(&self.0, Request::snapshot(tables))
    }

    /// Stores all the writes of `commit` if all its conditions hold. If the connection breaks before the answer, the
    /// error is of kind `UnknownOutcome`, and it is not sent again.
    pub fn commit(&self, commit: &Commit) -> Reply<Positions> {
        match commit.check_limits() {
            Ok(()) => Reply::to(&self.0, "", &Request::Commit(Cow::Borrowed(commit))),
            Err(error) => Reply::composed(self.0.home, async { Err(error) }),
        }
    }
}

/// A snapshot that the server keeps until this is dropped.
pub(super) struct Kept {
    link: Arc<Link>,
    pub(super) number: u64,
}

impl Drop for Kept {
    fn drop(&mut self) {
        drop(Reply::<()>::to_message(&self.link, &Message::Release { snapshot: self.number }));
    }
}

/// A [`StoreSnapshot`] for async code. It ends with its connection, or when the server runs short of memory.
#[derive(Clone)]
pub struct RemoteSnapshot {
    kept: Arc<Kept>,
    names: Vec<String>,
    positions: Positions,
}

impl RemoteSnapshot {
    /// Sends `request`, which is a [`Request::Snapshot`].
    pub(super) fn take(link: &Arc<Link>, request: Result<Request<'_>>) -> Reply<Self> {
        let sent = request.map(|request| {
            let Request::Snapshot(tables, number) = &request else { unreachable!("it asks for a snapshot") };
            let kept = Arc::new(Kept { link: Arc::clone(link), number: *number });
            (Reply::to(link, "", &request), kept, tables.keys().cloned().collect())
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

    pub(super) fn into_blocking(self) -> StoreSnapshot {
        let find = |name: &str| Some((self.position(name)?.clone(), Arc::new(self.table(name).ok()?) as _));
        StoreSnapshot::new(self.names.clone(), find)
    }
}

impl std::fmt::Debug for RemoteSnapshot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("RemoteSnapshot").field(&self.positions).finish()
    }
}

impl AsyncStore for Client {
    fn snapshot(&self, tables: BTreeMap<String, Reads>) -> Pending<'_, Box<dyn AsyncSnapshot>> {
        let taking = RemoteSnapshot::take(&self.0, Request::snapshot(tables));
        Box::pin(async { Ok(Box::new(taking.await?) as _) })
    }

    fn commit(&self, commit: Commit) -> Pending<'_, Positions> {
        Box::pin(Client::commit(self, &commit))
    }
}

impl AsyncSnapshot for RemoteSnapshot {
    fn position(&self, table: &str) -> Option<&Position> {
        RemoteSnapshot::position(self, table)
    }

    fn get_many<'a>(&'a self, table: &'a str, keys: &'a [&'a [u8]]) -> Pending<'a, Vec<Option<Row>>> {
        Box::pin(async move { self.table(table)?.get_many(keys).await })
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
