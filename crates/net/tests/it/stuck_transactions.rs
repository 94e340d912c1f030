//! Transactions and snapshots that wait for one table hold up no other.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use keyfold_log::{LogStore, MemoryStore, Settings};
use keyfold_runtime::{Budget, cores};
use keyfold_store::Commit;
use keyfold_table::{ErrorKind, TableOptions};

use crate::harness::{PATIENCE, eventually};
use crate::isolation::{soon, troubled, use_b};
use crate::served::Served;

fn both(one: &str, other: &str) -> Commit {
    Commit::new().put(one, "k", r#"{"n":3}"#).put(other, "k", r#"{"n":3}"#).clone()
}

#[test]
fn more_sets_than_there_are_threads_wait_for_one_table() {
    let logs = Arc::new(MemoryStore::new());
    let writer = logs.create("audit", &Settings::default()).unwrap().writer().unwrap();
    let (stopped, served) = (writer.begin().unwrap(), Served::new(logs, TableOptions::default()));
    let clients = Vec::from_iter((0..8 * cores() + 140).map(|_| served.client().0));
    let commit = |(tenant, client): (usize, &keyfold_net::Client)| {
        client.commit(&both("audit", &format!("t{tenant}")))
    };
    let commits = Vec::from_iter(clients.iter().enumerate().map(commit));
    served.expect_health(503, r#"writes to the table \"audit\""#);
    use_b(&served.client().0);
    assert!(!served.get("/healthz").1.contains(r#"table \"t"#));
    drop(stopped);
    commits.into_iter().for_each(|commit| assert_eq!(soon(commit).len(), 2));
    served.expect_health(200, "ok");
}

#[test]
fn snapshots_that_wait_for_one_table_hold_up_no_scan_of_another() {
    let (served, troubles, store) = troubled(false, |_| ());
    store.table("c").unwrap().put("k", "1").unwrap();
    let client = served.client().0;
    soon(client.snapshot(&["b", "c"]));
    troubles.held.lock().insert("c".into());
    store.table("c").unwrap().put("k", "2").unwrap();
    let snapshots = Vec::from_iter((0..8 * cores()).map(|_| client.snapshot(&["b", "c"])));
    eventually(|| served.server.stats().streams >= snapshots.len());
    served.log.expect(r#"reads of the table "c" are waiting"#);
    use_b(&served.client().0);
    troubles.held.lock().clear();
    for snapshot in snapshots {
        assert_eq!(soon(soon(snapshot).table("c").unwrap().get("k")).unwrap(), "2");
    }
}

#[test]
fn a_commit_that_waits_for_one_fold_lets_go_of_its_other_tables() {
    let (served, troubles, store) = troubled(false, |_| ());
    let client = served.client().0;
    soon(client.commit(&both("a", "b")));
    troubles.held.lock().insert("a".into());
    store.table("a").unwrap().put("k", "late").unwrap();
    let commit = client.commit(&both("a", "b"));
    served.log.expect(r#"writes to the table "a" are waiting"#);
    use_b(&served.client().0);
    troubles.held.lock().clear();
    soon(commit);
}

#[test]
fn a_snapshot_that_waits_for_one_fold_lets_go_of_the_others() {
    let (served, troubles, store) = troubled(false, |_| ());
    store.table("c").unwrap().put("k", "1").unwrap();
    let client = served.client().0;
    soon(client.snapshot(&["b", "c"]));
    troubles.frozen.lock().insert("c".into());
    store.table("c").unwrap().put("k", "2").unwrap();
    eventually(|| troubles.has_frozen.load(SeqCst));
    let snapshot = client.snapshot(&["b", "c"]);
    served.log.expect(r#"reads of the table "c" are waiting"#);
    use_b(&served.client().0);
    troubles.frozen.lock().clear();
    soon(snapshot);
}

#[test]
fn writes_behind_a_stuck_commit_hold_up_no_other_table_and_no_other_connection() {
    let logs = Arc::new(MemoryStore::new());
    let writer = logs.create("stuck", &Settings::default()).unwrap().writer().unwrap();
    let options = TableOptions { budget: Budget::new(1 << 30), ..TableOptions::default() };
    let (stopped, served) = (writer.begin().unwrap(), Served::new(logs, options));
    let (client, value) = (served.client().0, vec![b'.'; 1 << 20]);
    let (commit, a) = (client.commit(&both("a", "stuck")), client.table("a").unwrap());
    let puts = Vec::from_iter((0..24).map(|_| a.put("k", &value)));
    use_b(&client);
    soon(served.client().0.table("a").unwrap().put("other", [&value[..]; 8].concat()));
    drop(stopped);
    soon(commit);
    let refusals = Vec::from_iter(puts.into_iter().filter_map(|put| put.wait_timeout(PATIENCE).err()));
    assert!((1..24).contains(&refusals.len()));
    for refusal in refusals {
        assert!(matches!(refusal.kind(), ErrorKind::Unavailable | ErrorKind::Limit));
        assert!(refusal.to_string().contains(r#""stuck""#), "{refusal}");
    }
}

#[test]
fn a_waiting_commit_ends_with_its_client_while_another_waits_on() {
    let logs = Arc::new(MemoryStore::new());
    let writer = logs.create("stuck", &Settings::default()).unwrap().writer().unwrap();
    let (stopped, options) =
        (writer.begin().unwrap(), TableOptions { budget: Budget::new(1 << 30), ..TableOptions::default() });
    let served = Served::new(logs.clone(), options.clone());
    let used = || options.budget.used(keyfold_runtime::Share::Commits);
    let (staying, leaving) = (served.client().0, served.client().0);
    let commit = staying.commit(&both("a", "stuck"));
    served.log.expect("are waiting");
    let abandoned = leaving.commit(both("b", "stuck").put("b", "large", vec![0; 100_000]));
    eventually(|| used() > 100_000);
    drop((abandoned, leaving));
    eventually(|| used() < 100_000);
    drop(stopped);
    soon(commit);
    assert!(logs.open("b").is_err());
}
