//! Threads and descriptors follow the brokers, not the topics.
#![cfg(target_os = "linux")]

use std::time::{Duration, Instant};

use keyfold_broker::{Broker, Setup};
use keyfold_kafka::{KafkaOptions, KafkaStore};
use keyfold_log::conformance::{Tail, batch};
use keyfold_log::{LogStore, Settings};

const TOPICS: usize = 300;

/// How many threads and descriptors this process has.
fn usage() -> [usize; 2] {
    ["task", "fd"].map(|kind| std::fs::read_dir(format!("/proc/self/{kind}")).unwrap().count())
}

#[track_caller]
fn assert_few() {
    let [threads, descriptors] = usage();
    assert!(threads < 40 && descriptors < 64, "{threads} threads and {descriptors} descriptors");
}

#[test]
fn three_hundred_topics_are_followed_and_written_with_a_few_threads_and_descriptors() {
    let broker = Broker::start(&Setup::default()).unwrap();
    let before = usage();
    let mut options = KafkaOptions { cache: None, ..KafkaOptions::default() };
    options.client.set("socket.timeout.ms", "30000").unwrap();
    let store = KafkaStore::connect(&broker.address(), options).unwrap();
    let mut tables = Vec::new();
    for number in 0..TOPICS {
        let log = store.create(&format!("t{number}"), &Settings::default()).unwrap();
        let writer = log.writer().unwrap();
        writer.append(&batch(&format!("first={number}"))).unwrap();
        tables.push((writer, Tail::read(&*log, None).unwrap()));
        assert_few();
    }

    // Long enough for every follower to move to the consumer that polls long.
    let started = Instant::now();
    while started.elapsed() < Duration::from_secs(4) {
        tables.iter_mut().for_each(|(_, tail)| _ = tail.step().unwrap());
        std::thread::sleep(Duration::from_millis(50));
    }
    tables.iter().for_each(|(writer, _)| _ = writer.append(&batch("second=2")).unwrap());
    for (number, (_, tail)) in tables.iter_mut().enumerate() {
        tail.catch_up().unwrap();
        assert_eq!(tail.text(), format!("first={number} second=2"));
        assert_few();
    }
    eprintln!("{:?} threads and descriptors, from {before:?}", usage());

    drop((tables, store));
    let dropped = Instant::now();
    while usage().iter().zip(before).any(|(&now, before)| now > before) {
        assert!(dropped.elapsed() < Duration::from_secs(60), "{:?} are left of {before:?}", usage());
        std::thread::sleep(Duration::from_millis(50));
    }
}
