//! Indexes on Kafka, where each machine builds its own in its cache.

use keyfold::{Batch, OpenOptions};
use keyfold_broker::shared_address;

use super::Topic;

#[test]
fn another_machine_builds_an_index_in_its_cache_and_reads_the_same_rows_through_it() {
    let topic = Topic::new(2, &[("cleanup.policy", "compact")]);
    let (name, mut batch) = (&*topic.name, Batch::new());
    for n in 0..3000 {
        batch.put(format!("{n:04}"), format!(r#"{{"customer":{}}}"#, n % 500));
    }
    topic.fold().write(&batch).unwrap();
    let run = |cache: &str, flags: &[&str]| {
        topic.cli.ok(&[&["--cache", cache, "scan", name, "--where", "customer = 7"], flags].concat())
    };
    let uses_index = |cache: &str| run(cache, &["--explain"]).contains("Index by_customer");
    let scanned = run("first", &[]);
    assert_eq!((scanned.lines().count(), uses_index("first")), (6, false));

    topic.cli.ok(&["--cache", "first", "index", "create", name, "by_customer", "customer"]);
    assert!(uses_index("first"));
    assert_eq!(run("first", &[]), scanned);

    // With a cold cache, a table that fits in memory is indexed as it is folded.
    assert!(uses_index("cold"));
    assert_eq!(run("also-cold", &[]), scanned);

    // A process that keeps the table open saves the index, and later ones start from that.
    let mut options = OpenOptions::default();
    options.kafka.cache = Some(topic.cli.folder().join("warm"));
    let store = options.open(format!("kafka://{}", shared_address())).unwrap();
    store.table(name).unwrap().live().unwrap().wait_for_indexes().unwrap();
    drop(store);
    assert!(uses_index("warm"));
    assert_eq!(run("warm", &[]), scanned);

    // Another program moves one row to another customer, and adds one.
    topic.put("0007", r#"{"customer":8}"#);
    topic.put("new", r#"{"customer":7}"#);
    let indexed = ["first", "warm", "cold-again"].map(|cache| run(cache, &[]));
    topic.cli.ok(&["--cache", "first", "index", "drop", name, "by_customer"]);
    assert!(!uses_index("warm"));
    let scanned = run("warm", &[]);
    assert!(scanned.contains(r#""new""#) && !scanned.contains(r#""0007""#), "{scanned}");
    assert_eq!(indexed, [&*scanned; 3]);
}
