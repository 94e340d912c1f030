//! What a transaction needs of a store.
//!
//! Transactions are written once, as async code. A store that blocks gives futures that are ready when first polled.

use std::collections::BTreeMap;
use std::pin::Pin;

use bytes::Bytes;
use keyfold_log::Position;
use keyfold_table::{Reads, Result, Row, Scan};

use crate::{Commit, Positions};

/// A result to await.
pub type Pending<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + Send + 'a>>;

/// What stands behind an [`AsyncTransaction`](super::AsyncTransaction).
pub trait AsyncStore: Send + Sync {
    /// Sends a [`Request::Snapshot`](crate::Request::Snapshot).
    fn snapshot(&self, tables: BTreeMap<String, Reads>) -> Pending<'_, Box<dyn AsyncSnapshot>>;

    /// Sends a [`Request::Commit`](crate::Request::Commit).
    fn commit(&self, commit: Commit) -> Pending<'_, Positions>;
}

/// The reads of a [`StoreSnapshot`](crate::StoreSnapshot).
pub trait AsyncSnapshot: Send + Sync {
    /// Where `table` stands, if it exists.
    fn position(&self, table: &str) -> Option<&Position>;

    /// The rows of `keys` in `table`.
    fn get_many<'a>(&'a self, table: &'a str, keys: &'a [&'a [u8]]) -> Pending<'a, Vec<Option<Row>>>;

    /// Sends a [`Request::Bind`](crate::Request::Bind) at once, so that a scan can follow it with no wait between.
    fn bind(&self, table: &str, scan: &Scan) -> Pending<'_, Scan>;

    /// The rows that `scan` selects in `table`.
    fn scan<'a>(&'a self, table: &'a str, scan: Scan) -> Pending<'a, Box<dyn AsyncRows>>;
}

/// The rows of a scan.
pub trait AsyncRows: Send {
    /// The next key and value.
    fn next(&mut self) -> Pending<'_, Option<(Bytes, Bytes)>>;
}
