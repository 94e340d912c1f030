//! Topics that are kept equal to a query.

use std::collections::BTreeMap;

use keyfold_broker::{Peer, java, shared_address};
use serde_json::{Value, json};

use super::{Topic, cli_at};
use crate::derived::{note_with, start_job};
use crate::derived_roles::{LAST_ROUND, ORDERS, join_through_a_kill_and_a_freeze, joined_rows};
use crate::harness::PATIENCE;

const COMPACTED: (&str, &str) = ("cleanup.policy", "compact");

/// The first `count` committed records of `topic`, with null for a tombstone.
fn read_with_java(topic: &str, count: u64) -> Vec<(String, Value)> {
    let mut consumer = java("org.apache.kafka.tools.consumer.ConsoleConsumer").unwrap();
    consumer.args(["--bootstrap-server", &shared_address(), "--topic", topic, "--from-beginning"]);
    consumer.args(["--isolation-level", "read_committed", "--formatter-property", "print.key=true"]);
    consumer.args(["--max-messages", &count.to_string(), "--timeout-ms", &PATIENCE.as_millis().to_string()]);
    let output = consumer.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    let records = text.lines().filter_map(|line| line.split_once('\t'));
    records.map(|(key, value)| (key.into(), serde_json::from_str(value).unwrap())).collect()
}

#[test]
fn java_reads_a_derived_join_of_two_topics_whose_leader_was_killed_and_frozen() {
    let (cli, peer) = (cli_at(&shared_address()), Peer::shared());
    for (stem, partitions) in [("orders", 5), ("customers", 2), ("joined", 3)] {
        peer.create(&cli.name(stem), partitions, &[COMPACTED, ("min.compaction.lag.ms", "3600000")]);
    }
    join_through_a_kill_and_a_freeze(&cli);

    let joined = cli.name("joined");
    let count = (0..ORDERS).map(|id| cli.json(&["history", &joined, &id.to_string()]).len() as u64).sum();
    let mut table = BTreeMap::<String, Value>::new();
    for (key, value) in read_with_java(&joined, count) {
        // No row comes back, so a tombstone is newer than any round.
        let age = |row: &Value| row["round"].as_u64().unwrap_or(u64::MAX);
        let old = table.insert(key, value.clone());
        assert!(old.as_ref().is_none_or(|old| age(old) < age(&value)), "{value} came after {old:?}");
    }
    assert_eq!(table.len() as u64, ORDERS);
    let rows = table.iter().filter(|(_, value)| !value.is_null());
    assert_eq!(
        Vec::from_iter(rows.map(|(key, value)| json!({"key": key, "value": value}))),
        joined_rows(LAST_ROUND)
    );
}

#[test]
fn a_derived_row_that_is_too_long_for_its_topic_is_left_out() {
    let (source, target) = (Topic::new(1, &[]), Topic::new(1, &[COMPACTED, ("max.message.bytes", "2000")]));
    source.put("a", r#"{"note":"short"}"#);
    source.put("b", &json!({"note": "x".repeat(3000)}).to_string());
    let query = format!("SELECT _key AS id, note FROM \"{}\"", source.name);
    let job = start_job(&source.cli, &[&query, "--into", &target.name, "--key", "id"]);
    note_with(&job, r#"1 that the table refuses. For example, the row "b" has"#);
    assert_eq!(super::rows(&target.fold()), r#"a={\"id\":\"a\",\"note\":\"short\"}"#);
}

#[test]
fn a_first_result_and_a_commit_of_many_megabytes_are_written_whole() {
    const ROWS: u64 = 100;
    let (source, target) = (Topic::new(1, &[]), Topic::new(3, &[COMPACTED]));
    let set_pad = |letter: &str| source.put("pad", &json!({"pad": letter.repeat(100_000)}).to_string());
    (0..ROWS).for_each(|id| source.put(&id.to_string(), &json!({"id": id}).to_string()));
    set_pad("x");
    let query = format!(
        "SELECT a.id, b.pad FROM \"{0}\" a, \"{0}\" b WHERE a.id >= 0 AND b._key = 'pad'",
        source.name
    );
    let job = start_job(&source.cli, &[&query, "--into", &target.name, "--key", "id"]);
    note_with(&job, "100 added, 0 changed, 0 removed, 0 unchanged");

    set_pad("y");
    let records = read_with_java(&target.name, 2 * ROWS);
    let rows = BTreeMap::from_iter(records);
    assert!(rows.len() == ROWS as usize && rows.values().all(|row| row["pad"] == "y".repeat(100_000)));
}

#[test]
fn a_leader_fills_a_derived_table_in_several_transactions() {
    const ROWS: u64 = 4000;
    let (source, target) = (Topic::new(1, &[]), Topic::new(1, &[COMPACTED]));
    let lines =
        String::from_iter((0..ROWS).map(|id| format!("{}\n", json!({"id": id, "pad": "x".repeat(1000)}))));
    let ran = source.cli.pipe(&lines, &["import", &source.name, "-", "--format", "jsonl", "--key", "id"]);
    assert_eq!(ran.code, Some(0), "{ran:?}");
    let (query, role) = (format!("SELECT id, pad FROM \"{}\"", source.name), source.cli.name("role"));
    let args = [&query, "--into", &target.name, "--key", "id", "--role", &role, "--member", "a"];
    note_with(&start_job(&source.cli, &args), "4,000 added, 0 changed, 0 removed, 0 unchanged");

    let info = target.fold().info().unwrap();
    // The marker that ends a transaction takes an offset.
    let markers = info.position.position().offset(0) - ROWS;
    assert!(info.rows == ROWS && (3..=5).contains(&markers), "{} rows, {markers} markers", info.rows);
}

#[test]
fn a_derived_table_is_refused_with_only_some_partitions() {
    let (source, target) = (Topic::new(2, &[]), Topic::new(2, &[COMPACTED]));
    let query = format!("SELECT _key AS id FROM \"{}\"", source.name);
    let args = ["sql", "--watch", &query, "--into", &target.name, "--key", "id", "--only-partitions", "0"];
    assert!(source.cli.refuses(&args).contains("all the partitions"));
}
