//! A client's calls on several tables.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use keyfold_store::transaction::{AsyncSnapshot, AsyncStore, Pending};
use keyfold_store::{AsyncTransaction, Commit, Positions, Request};
use keyfold_table::{Error, Reads, Result};

use super::{Client, RemoteSnapshot, Reply};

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
        RemoteSnapshot::take(&self.0, tables)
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

impl AsyncStore for Client {
    fn snapshot(&self, tables: BTreeMap<String, Reads>) -> Pending<'_, Box<dyn AsyncSnapshot>> {
        let taking = RemoteSnapshot::take(&self.0, tables);
        Box::pin(async { Ok(Box::new(taking.await?) as _) })
    }

    fn commit(&self, commit: Commit) -> Pending<'_, Positions> {
        Box::pin(Client::commit(self, &commit))
    }
}
