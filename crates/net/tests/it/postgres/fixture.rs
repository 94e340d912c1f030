//! A server with PostgreSQL's face, over a store in memory.

use std::sync::Arc;

use keyfold_log::{Batch, LogStore, MemoryStore};
use keyfold_net::{Server, ServerOptions};
use keyfold_runtime::{Budget, Share};
use keyfold_store::{LocalStore, Store};
use keyfold_table::TableOptions;

use super::client::Pg;
use crate::harness::{eventually, writable};

/// A result of so many rows takes several parts.
pub(super) const MANY: usize = 6000;
/// It runs for hours. It needs the table `many`.
pub(super) const ENDLESS: &str = "SELECT count(*) FROM many a, many b, many c WHERE a.n + b.n + c.n < 0";

pub(super) struct Fixture {
    pub(super) server: Server,
    pub(super) store: Store,
    pub(super) budget: Budget,
}

impl Fixture {
    /// It is writable, and has the table `t` with the rows `1|a` and `2|b`.
    pub(super) fn new() -> Self {
        Self::with(writable())
    }

    pub(super) fn with(options: ServerOptions) -> Self {
        Self::over(Arc::new(MemoryStore::new()), 1024, options)
    }

    pub(super) fn over(logs: Arc<dyn LogStore>, mib: usize, options: ServerOptions) -> Self {
        let budget = Budget::new(mib << 20);
        let tables = TableOptions { budget: budget.clone(), ..TableOptions::default() };
        let store = Store::new(LocalStore::new(logs, tables));
        let set_up =
            "CREATE TABLE t (id integer PRIMARY KEY, name text); INSERT INTO t VALUES (1, 'a'), (2, 'b')";
        store.execute(set_up, ()).unwrap();
        let options = ServerOptions { pg: Some(writable().listen), ..options };
        Self { server: Server::start(store.clone(), options).unwrap(), store, budget }
    }

    /// Adds the undeclared table `many`, whose field `n` counts from 0.
    pub(super) fn with_many(self) -> Self {
        let mut batch = Batch::new();
        (0..MANY).for_each(|n| _ = batch.put(format!("{n:05}"), format!(r#"{{"n":{n},"pad":"{n:0100}"}}"#)));
        self.store.table("many").unwrap().write(&batch).unwrap();
        self
    }

    pub(super) fn put(&self, table: &str, key: &str, value: &str) {
        self.store.table(table).unwrap().put(key, value).unwrap();
    }

    pub(super) fn connect(&self) -> Pg {
        Pg::connect(self.server.pg_address().unwrap())
    }

    /// The ids in `t`, as another client sees them.
    pub(super) fn ids(&self) -> Vec<i32> {
        self.store.query_as("SELECT id FROM t ORDER BY id", ()).unwrap()
    }

    /// Sends `bytes`, and waits until the server has begun a statement.
    pub(super) fn start(&self, pg: &mut Pg, bytes: &[u8]) {
        let before = self.server.stats().requests;
        pg.send(bytes);
        eventually(|| self.server.stats().requests > before);
    }

    /// Waits until no stream is open, and clients hold no memory.
    #[track_caller]
    pub(super) fn expect_nothing_held(&self) {
        eventually(|| self.server.stats().streams == 0);
        eventually(|| self.budget.used(Share::Requests) == 0);
        eventually(|| self.budget.used(Share::Queries) == 0);
        eventually(|| self.budget.used(Share::Readers) == 0);
    }
}
