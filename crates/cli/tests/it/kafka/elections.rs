//! Elections, while transactions are left open. Each stays open for far longer than a test waits.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use keyfold::Candidate;
use keyfold::coord::COORDINATION_LOG;
use keyfold::log::{Batch, LogStore, Write, partition_of};
use keyfold_broker::{Peer, shared_address, unique_name};

use super::{Topic, open, rows};
use crate::harness::Running;

/// Runs `test` while `holder`, a role, has a transaction open in the partition that holds the records of `role`.
fn with_open_transaction(holder: &str, role: &str, test: impl FnOnce()) {
    let store = open(&shared_address());
    drop(store.elector(&Candidate::new(role, "none")).unwrap());
    let logs = keyfold::kafka::KafkaStore::connect(&shared_address(), Default::default()).unwrap();
    let log = logs.open(COORDINATION_LOG).unwrap();
    let partition = Some(partition_of(role.as_bytes(), log.settings().partitions.unwrap()));
    let key = keyfold::coord::Key::Lease { role: keyfold::coord::Name::new(holder).unwrap() }.encode();
    let writer = logs.acquire(holder, Duration::from_secs(600)).unwrap().writer(&*log).unwrap();
    let mut transaction = writer.begin().unwrap();
    transaction.write(Batch::new().push(Write { key: &key, partition, ..Write::default() })).unwrap();
    test();
}

#[test]
fn an_election_does_not_wait_for_another_roles_transaction() {
    let Topic { name: role, cli, .. } = Topic::unmade();
    with_open_transaction(&unique_name("other"), &role, || {
        let member = cli.start(&["elect", &role, "--member", "a"]);
        assert_eq!(member.event()["event"], "leading");
        assert!(cli.json(&["roles"]).iter().any(|listed| listed["role"] == role && listed["leader"] == "a"));
    });
}

#[test]
fn an_election_does_not_wait_for_a_dead_leaders_transaction() {
    let Topic { name: role, cli, .. } = Topic::unmade();
    with_open_transaction(&role, &role, || {
        assert_eq!(cli.start(&["elect", &role, "--member", "a"]).event()["event"], "leading");
    });
}

#[test]
fn a_leader_that_waits_for_a_transaction_in_its_table_says_so() {
    let (topic, other) = (Topic::new(1, &[]), Peer::in_transaction());
    other.put(&topic.name, "a", "1");
    let mut put = topic.cli.command(&["put", &topic.name, "b", "2", "--role", &topic.name, "--member", "a"]);
    put.stderr(Stdio::piped());
    let mut put = Running::start(put);
    let mut notes = BufReader::new(put.child.stderr.take().unwrap()).lines();
    let note = notes.next().expect("a note").unwrap();
    assert!(note.contains("waiting for a transaction") && note.contains(&topic.name), "{note}");
    other.commit();
    assert!(put.child.wait().unwrap().success());
    assert_eq!((rows(&topic.fold()).as_str(), notes.count()), ("a=1 b=2", 0));
}
