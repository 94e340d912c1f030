//! The commands and flags that are particular to Kafka.

use std::net::TcpListener;

use super::{Topic, cli_at};

#[test]
fn create_makes_a_compacted_topic_and_drop_needs_consent() {
    let Topic { name, peer, cli } = Topic::unmade();
    assert!(cli.fails(2, &["create", &name, "--ttl", "5m"]).contains("ttl"));
    cli.ok(&["create", &name, "--partitions", "3", "--replicas", "1", "--keep-history", "7d"]);
    assert_eq!(peer.setting(&name, "cleanup.policy"), "compact");
    assert_eq!(peer.setting(&name, "min.compaction.lag.ms"), "604800000");
    assert!(cli.fails(2, &["compact", &name]).contains("cannot compact on demand"));
    assert!(cli.fails(2, &["drop", &name]).contains("--yes"));
    assert_eq!(cli.ok(&["scan", &name, "--only-partitions", "2"]), "");
    cli.ok(&["drop", &name, "--yes"]);
    assert!(cli.fails(2, &["scan", &name]).contains("there is no table"));
}

#[test]
fn a_topic_that_deletes_is_read_but_not_written() {
    let topic = Topic::new(1, &[("cleanup.policy", "delete")]);
    topic.put("a", "1");
    assert!(topic.cli.fails(2, &["put", &topic.name, "b", "2"]).contains("set cleanup.policy=compact"));
    assert_eq!(topic.scan(&[]), "a=1");
}

#[test]
fn a_file_with_a_row_past_the_topics_limit_changes_nothing() {
    let topic = Topic::new(2, &[("max.message.bytes", "2000")]);
    let file = format!("id,note\na,x\nb,{}\nc,y\n", "x".repeat(2000));
    std::fs::write(topic.cli.folder().join("rows.csv"), file).unwrap();
    for flags in [&[][..], &["--replace"]] {
        let message =
            topic.cli.fails(2, &[&["import", &topic.name, "rows.csv", "--key", "id"], flags].concat());
        assert!(message.contains("rows.csv, line 3") && message.contains("max.message.bytes"), "{message}");
        assert_eq!(topic.scan(&[]), "");
    }
}

#[test]
fn a_condition_needs_a_role() {
    let Topic { name, cli, .. } = Topic::new(1, &[]);
    assert!(cli.fails(2, &["put", &name, "k", "1", "--if-absent"]).contains("fenced writer"));
    let as_leader = ["put", &name, "k", "1", "--if-absent", "--role", &name, "--member", "a"];
    cli.ok(&as_leader);
    cli.fails(1, &as_leader);
}

#[test]
fn a_restart_reads_only_what_is_new() {
    // Once a checkpoint holds a record, the broker can lose it unnoticed.
    let topic = Topic::new(1, &[("cleanup.policy", "delete")]);
    topic.put("a", "1");
    let flags = ["--allow-partial", "--cache", "elsewhere"];
    assert_eq!(topic.scan(&flags), "a=1");
    topic.peer.delete_before(&topic.name, 0, 1);
    topic.put("b", "2");
    assert_eq!(topic.scan(&flags), "a=1 b=2");
    assert_eq!(topic.scan(&flags[..1]), "b=2");
}

#[test]
fn subsets_split_a_topic_and_keep_their_own_checkpoints() {
    let topic = Topic::new(6, &[]);
    ["apple", "plum", "fig", "lime"].iter().for_each(|key| topic.put(key, "1"));
    for _ in ["afresh", "from checkpoints"] {
        assert_eq!(topic.scan(&["--only-partitions", "1,2,3"]), "apple=1 plum=1");
        assert_eq!(topic.scan(&["--only-partitions", "0,4,5"]), "fig=1 lime=1");
        assert_eq!(topic.scan(&[]), "apple=1 fig=1 lime=1 plum=1");
    }
}

#[test]
fn settings_come_from_a_file_and_flags_and_are_never_echoed() {
    let Topic { name, cli, .. } = Topic::new(1, &[]);
    std::fs::write(cli.folder().join("kafka.conf"), "sasl.password=Hunter2\ncompression.type=Hunter2\n")
        .unwrap();
    let put = ["put", &name, "k", "1", "--kafka-config", "kafka.conf"];
    let message = cli.fails(2, &put);
    assert!(message.contains("compression.type") && !message.contains("Hunter2"), "{message}");
    let ran = cli.run(&[&put[..], &["-X", "compression.type=zstd", "-X", "debug=all"]].concat());
    assert_eq!((ran.code, ran.stderr.as_str()), (Some(0), ""));
    assert!(!cli.fails(2, &["tables", "-X", "sasl.password:Hunter2"]).contains("Hunter2"));
}

#[test]
fn a_protected_setting_is_refused_under_the_topic_prefix() {
    let Topic { name, cli, .. } = Topic::new(1, &[]);
    let message = cli.fails(2, &["put", &name, "k", "1", "-X", "topic.acks=1"]);
    assert!(message.contains("keyfold needs acks=all"), "{message}");
}

#[test]
fn an_unreachable_broker_is_an_error_and_never_an_empty_table() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    let ran = cli_at(&address).run(&["scan", "planes", "--count"]);
    assert_eq!((ran.code, ran.stdout.as_str()), (Some(2), ""));
    let (note, error) = ran.stderr.split_once('\n').unwrap();
    assert_eq!(note, format!("waiting for Kafka at {address}, to connect"));
    assert!(error.contains(&address) && error.lines().count() == 1, "{error}");
}
