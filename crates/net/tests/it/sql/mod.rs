//! SQL statements and sessions, which work the same in memory, in a directory and through a server.

mod definitions;
mod literals;
mod live;
pub(crate) mod served;
mod transactions;
mod writes;

use std::sync::Arc;

use keyfold_disk::DiskStore;
use keyfold_net::Server;
use keyfold_store::{LocalStore, QueryRows, Store};
use keyfold_table::{ErrorKind, Result, TableOptions};

use crate::harness::{connect, writable};

fn on_each_store(check: impl Fn(&Store)) {
    check(&Store::in_memory());
    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let logs = DiskStore::open(folder.path().join("store")).unwrap();
    check(&Store::new(LocalStore::new(Arc::new(logs), TableOptions::default())));
    let server = Server::start(Store::in_memory(), writable()).unwrap();
    check(&connect(&server.url()).store());
}

/// The rows as JSON arrays, with a space between.
#[track_caller]
fn shown(rows: Result<QueryRows>) -> String {
    let rows = rows.unwrap().typed::<Vec<serde_json::Value>>();
    Vec::from_iter(rows.map(|row| serde_json::Value::from(row.unwrap()).to_string())).join(" ")
}

#[track_caller]
fn rows(store: &Store, sql: &str) -> String {
    shown(store.query(sql, ()))
}

#[track_caller]
fn run(store: &Store, sql: &str) -> u64 {
    store.execute(sql, ()).unwrap()
}

#[track_caller]
fn fails<T: std::fmt::Debug>(outcome: Result<T>, kind: ErrorKind, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{:?}: {error}", error.kind());
}
