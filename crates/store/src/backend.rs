//! What answers a store's requests, whether it is a log in this process or a server.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use keyfold_log::Position;
use keyfold_table::{Error, Reads, Result};

use crate::request::{Request, Response};
use crate::sql::SessionBackend;

/// The tables that exist in a snapshot, each with its position and what answers its reads.
pub type SnapshotTables = BTreeMap<String, (Position, Arc<dyn TableBackend>)>;

/// What stands behind a [`Store`](crate::Store).
pub trait StoreBackend: Any + Send + Sync {
    /// Answers a request about the whole store. It blocks.
    fn call(&self, request: Request<'_>) -> Result<Response>;

    /// Binds to the name, without asking whether such a table exists.
    fn bind(&self, name: &str) -> Result<Arc<dyn TableBackend>>;

    /// Does a [`Request::Snapshot`], and binds to the snapshot's tables. It lasts as long as any of them.
    fn snapshot(&self, tables: BTreeMap<String, Reads>) -> Result<SnapshotTables>;

    /// What runs the statements of a new SQL session, if the store is not a [`LocalStore`](crate::LocalStore).
    fn session(&self) -> Option<Box<dyn SessionBackend>> {
        None
    }
}

/// What stands behind a [`Table`](crate::Table).
pub trait TableBackend: Any + Send + Sync {
    /// Answers a request about this table. It blocks.
    fn call(&self, request: Request<'_>) -> Result<Response>;
}

/// The refusal of a store's request that was sent to a table, or the reverse.
pub(crate) fn misdirected(request: &Request<'_>) -> Error {
    let kind = request.kind();
    Error::invalid(format!("{kind:?} is a request for a {:?}", kind.subject()))
}
