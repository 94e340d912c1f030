//! Transactions for code that blocks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use keyfold_log::Position;
use keyfold_runtime::check_cancelled;
use keyfold_table::{Error, Pair, Reads, Result, Row, RowSource, Rows, Scan};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{AsyncRows, AsyncSnapshot, AsyncStore, AsyncTransaction, Pending, TransactionRows};
use crate::{Commit, Positions, Request, Store, StoreSnapshot};

impl Store {
    /// Runs `work` as one transaction: all its writes are stored, or none. If another writer changes what it read, it
    /// is run again, so it should do nothing else that lasts. An error from it ends it with nothing written.
    ///
    /// ```
    /// let store = keyfold_store::Store::in_memory();
    /// store.table("stock")?.put("figs", "9")?;
    ///
    /// store.transaction(|tx| {
    ///     let left: u32 = tx.get_typed("stock", "figs")?.unwrap_or(0);
    ///     if left >= 2 {
    ///         tx.put_typed("stock", "figs", &(left - 2))?;
    ///         tx.put("orders", "7", r#"{"figs":2}"#)?;
    ///     }
    ///     Ok(())
    /// })?;
    /// assert_eq!(store.table("stock")?.get("figs")?.unwrap(), "7");
    /// # Ok::<(), keyfold_table::Error>(())
    /// ```
    pub fn transaction<T>(&self, work: impl FnMut(&mut Transaction) -> Result<T>) -> Result<T> {
        self.try_transaction(work)
    }

    /// Like [`transaction`](Self::transaction), for `work` that has errors of its own.
    pub fn try_transaction<T, E: From<Error>>(
        &self,
        mut work: impl FnMut(&mut Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut transaction = self.begin(&[])?;
        loop {
            let outcome = work(&mut transaction);
            if ready(transaction.0.end_attempt(outcome.is_ok()))? {
                return outcome;
            }
            check_cancelled().map_err(Error::from)?;
        }
    }

    /// Starts a transaction for the caller to commit, and takes its snapshot of `tables` now. It may use others too.
    pub fn begin(&self, tables: &[&str]) -> Result<Transaction> {
        ready(AsyncTransaction::begin(Arc::new(self.clone()), tables)).map(Transaction)
    }
}

/// Reads of one state of a store, and writes that are stored together or not at all.
///
/// It holds no lock. Its writes stay in its own memory until the commit, and its reads see them. Dropping it writes
/// nothing. A table that does not exist reads as empty, and a commit that writes anything makes it.
///
/// Transactions are serializable: the commit fails with [`ConditionFailed`](keyfold_table::ErrorKind::ConditionFailed)
/// if a row that was read, or the result of a scan, has changed. So does the first read of a table that
/// [`Store::begin`] did not name, since it moves the snapshot forward.
#[derive(Debug)]
pub struct Transaction(AsyncTransaction);

impl Transaction {
    /// The value of `key` in `table`.
    pub fn get(&mut self, table: &str, key: impl AsRef<[u8]>) -> Result<Option<Bytes>> {
        ready(self.0.get(table, key))
    }

    /// The same, read from JSON as by [`Typed`](crate::Typed).
    pub fn get_typed<T: DeserializeOwned>(
        &mut self,
        table: &str,
        key: impl AsRef<[u8]>,
    ) -> Result<Option<T>> {
        ready(self.0.get_typed(table, key))
    }

    /// The values of `keys` in `table`, in their order.
    pub fn get_many(&mut self, table: &str, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Option<Bytes>>> {
        ready(self.0.get_many(table, keys))
    }

    /// The rows that a [`Scan`] or a plain filter selects in `table`. Writes after this call do not change them.
    ///
    /// The commit runs the scan again, as far as it was read, while other writers wait. So keep it narrow.
    pub fn scan(&mut self, table: &str, scan: impl Into<Scan>) -> Result<Rows> {
        Ok(Rows::new(BlockingRows { rows: ready(self.0.scan(table, scan))?, current: None }))
    }

    /// Sets `key` in `table`.
    pub fn put(&mut self, table: &str, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        self.0.put(table, key, value)
    }

    /// The same, written as JSON as by [`Typed`](crate::Typed).
    pub fn put_typed<T: Serialize>(&mut self, table: &str, key: impl AsRef<[u8]>, value: &T) -> Result<()> {
        self.0.put_typed(table, key, value)
    }

    /// Deletes `key` from `table`, whether or not it is there.
    pub fn delete(&mut self, table: &str, key: impl AsRef<[u8]>) -> Result<()> {
        self.0.delete(table, key)
    }

    /// Stores its writes, and gives a position for each table that it wrote.
    pub fn commit(self) -> Result<Positions> {
        ready(self.0.commit())
    }
}

fn ready<T>(future: impl Future<Output = T>) -> T {
    match std::pin::pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => unreachable!("a store that blocks is never pending"),
    }
}

struct BlockingRows {
    rows: TransactionRows,
    current: Option<(Bytes, Bytes)>,
}

impl RowSource for BlockingRows {
    fn next_row(&mut self) -> Result<Option<Pair<'_>>> {
        self.current = ready(self.rows.next())?;
        Ok(self.current.as_ref().map(|(key, value)| (&key[..], &value[..])))
    }
}

impl AsyncStore for Store {
    fn snapshot(&self, tables: BTreeMap<String, Reads>) -> Pending<'_, Box<dyn AsyncSnapshot>> {
        Box::pin(async { Ok(Box::new(self.snapshot_if(tables)?) as _) })
    }

    fn commit(&self, commit: Commit) -> Pending<'_, Positions> {
        Box::pin(async move { Store::commit(self, &commit) })
    }
}

impl AsyncSnapshot for StoreSnapshot {
    fn position(&self, table: &str) -> Option<&Position> {
        StoreSnapshot::position(self, table)
    }

    fn get_many<'a>(&'a self, table: &'a str, keys: &'a [&'a [u8]]) -> Pending<'a, Vec<Option<Row>>> {
        Box::pin(async move { self.table(table)?.get_many(keys) })
    }

    fn bind(&self, table: &str, scan: &Scan) -> Pending<'_, Scan> {
        Box::pin(std::future::ready(
            self.table(table).and_then(|table| table.call(Request::Bind(scan.clone()))),
        ))
    }

    fn scan<'a>(&'a self, table: &'a str, scan: Scan) -> Pending<'a, Box<dyn AsyncRows>> {
        Box::pin(async move { Ok(Box::new(self.table(table)?.scan(scan)?) as _) })
    }
}

impl AsyncRows for Rows {
    fn next(&mut self) -> Pending<'_, Option<(Bytes, Bytes)>> {
        Box::pin(async { Iterator::next(self).transpose() })
    }
}
