//! Eight processes edit one row at once.

use std::ffi::OsStr;

use keyfold::Typed;

use crate::{scratch, this_test};

const STORE: &str = "KEYFOLD_TEST_COUNTER_STORE";

fn counters(store: impl AsRef<OsStr>) -> Typed<u64> {
    keyfold::open(store).unwrap().table("counters").unwrap().typed()
}

/// Each process is the calling test again, with the store in its environment.
fn count_in_processes(store: impl AsRef<OsStr>) {
    if let Some(store) = std::env::var_os(STORE) {
        let counters = counters(store);
        (0..1000).for_each(|_| _ = counters.update("hits", |old| Some(old.unwrap_or(0) + 1)).unwrap());
        return;
    }
    let mut command = this_test();
    command.env(STORE, &store);
    let processes: Vec<_> = (0..8).map(|_| command.spawn().unwrap()).collect();
    processes.into_iter().for_each(|mut process| assert!(process.wait().unwrap().success()));
    assert_eq!(counters(store).get("hits"), Ok(Some(8000)));
}

#[test]
fn eight_processes_on_one_directory_lose_no_increment() {
    let folder = scratch();
    count_in_processes(folder.path().join("store"));
}

#[cfg(feature = "net")]
#[test]
fn eight_processes_behind_a_server_lose_no_increment() {
    let folder = scratch();
    let (server, _) = crate::served(keyfold::open(folder.path().join("store")).unwrap());
    count_in_processes(server.url());
}
