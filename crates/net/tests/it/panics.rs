//! A panic on one of a server's threads ends the waits that depend on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use keyfold_log::{Clock, MemoryStore};
use keyfold_net::Server;
use keyfold_store::{LocalStore, Store};
use keyfold_table::{ErrorKind, TableOptions};

use crate::harness::{PATIENCE, connect, writable};

#[test]
fn a_panic_in_the_committer_fails_its_writes_and_no_later_ones() {
    static IS_BROKEN: AtomicBool = AtomicBool::new(false);
    let clock = Clock::from_fn(|| if IS_BROKEN.load(Ordering::SeqCst) { panic!("no clock") } else { 0 });
    let store =
        Store::new(LocalStore::new(Arc::new(MemoryStore::with_clock(clock)), TableOptions::default()));
    let server = Server::start(store, writable()).unwrap();
    let table = connect(&server.url()).table("t").unwrap();
    table.put("a", "1").wait().unwrap();

    IS_BROKEN.store(true, Ordering::SeqCst);
    let error = table.put("a", "2").wait_timeout(PATIENCE).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnknownOutcome);
    assert!(error.to_string().contains("no clock"), "{error}");

    IS_BROKEN.store(false, Ordering::SeqCst);
    table.put("a", "3").wait_timeout(PATIENCE).unwrap();
    assert_eq!(table.get("a").wait(), Ok(Some("3".into())));
}
