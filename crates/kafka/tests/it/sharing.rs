//! The followers and writers of one store, which share its clients.

use std::time::Duration;

use keyfold_broker::{Broker, Peer, Setup, unique_name};
use keyfold_kafka::{KafkaOptions, KafkaStore};
use keyfold_log::conformance::{Tail, batch};
use keyfold_log::{Batch, Error, LogStore, Settings, Step};

use crate::{connect, with_settings};

#[test]
fn a_follower_that_is_not_polled_delays_no_other_and_loses_nothing() {
    let store = connect(KafkaOptions::default());
    let [large, small] = [(); 2].map(|()| store.create(&unique_name("log"), &Settings::default()).unwrap());
    let mut rows = Batch::new();
    (0..15_000_u32).for_each(|key| _ = rows.put(key.to_be_bytes(), [0; 1000]));
    large.writer().unwrap().append(&rows).unwrap();
    let mut neglected = Tail::new(large.follow(None, None).unwrap());
    neglected.run_until(|_, step| *step == Step::More).unwrap();

    // This lasts until what was fetched for the first has been let go.
    let (writer, mut tail) = (small.writer().unwrap(), Tail::read(&*small, None).unwrap());
    for count in 1..=10 {
        writer.append(&batch("k=1")).unwrap();
        tail.run_until(|tail, _| tail.records().count() == count).unwrap();
        std::thread::sleep(Duration::from_millis(400));
    }
    neglected.run_until(|_, step| *step == Step::CaughtUp).unwrap();
    assert_eq!((neglected.records().count(), neglected.resets.len()), (15_000, 0));
}

#[test]
fn a_new_follower_does_not_wait_for_the_long_poll_of_idle_ones() {
    let store = connect(with_settings(&["fetch.wait.max.ms=100000"]));
    let [idle, new] = [(); 2].map(|()| store.create(&unique_name("log"), &Settings::default()).unwrap());
    new.writer().unwrap().append(&batch("a=1")).unwrap();
    let mut tail = Tail::read(&*idle, None).unwrap();
    for _ in 0..20 {
        tail.step().unwrap();
        std::thread::sleep(Duration::from_millis(100));
    }
    assert_eq!(Tail::read(&*new, None).unwrap().text(), "a=1");
}

#[test]
fn a_topic_that_was_made_again_is_written_and_read_beside_the_handles_of_the_old_one() {
    let (store, name) = (connect(KafkaOptions::default()), unique_name("log"));
    let mut earlier = Vec::new();
    for writes in ["a=1 b=1 c=1", "d=2", "e=3 f=3 g=3 h=3"] {
        let log = store.create(&name, &Settings::default()).unwrap();
        let writer = log.writer().unwrap();
        writer.append(&batch(writes)).unwrap();
        earlier.push((writer, Tail::read(&*log, None).unwrap(), writes));
        store.remove(&name).unwrap();
    }
    store
        .create(&name, &Settings::default())
        .unwrap()
        .writer()
        .unwrap()
        .append(&batch("v=1 w=1 x=1 y=1 z=1"))
        .unwrap();
    for (_, mut tail, writes) in earlier {
        assert!(matches!(tail.run_until(|_, _| false), Err(Error::Dropped { .. })));
        assert_eq!(tail.text(), writes);
    }
}

#[test]
fn an_open_transaction_is_named_and_delays_no_other_topic() {
    let store = connect(KafkaOptions::default());
    let [stuck, free] = [(); 2].map(|()| store.create(&unique_name("log"), &Settings::default()).unwrap());
    stuck.writer().unwrap().append(&batch("a=1")).unwrap();
    let peer = Peer::in_transaction();
    peer.put(stuck.name(), "b", "2");
    let mut waiting = Tail::new(stuck.follow(None, None).unwrap());
    let open =
        format!("a transaction that is open at offset 1 of partition 0 of the topic {:?}", stuck.name());
    waiting.run_until(|tail, _| tail.follower.waiting_for().as_ref() == Some(&open)).unwrap();

    free.writer().unwrap().append(&batch("c=3")).unwrap();
    assert_eq!(Tail::read(&*free, None).unwrap().text(), "c=3");
    peer.commit();
    waiting.run_until(|_, step| *step == Step::CaughtUp).unwrap();
    assert_eq!((waiting.text().as_str(), waiting.follower.waiting_for()), ("a=1 b=2", None));
}

#[test]
fn a_partition_without_a_leader_is_named_and_delays_no_other_topic() {
    let first = Broker::start(&Setup::default()).unwrap();
    // Its client knows only the first broker when it picks one to ask about topics.
    let store = KafkaStore::connect(&first.address(), with_settings(&["socket.timeout.ms=300000"])).unwrap();
    let free = store.create("free", &Settings::default()).unwrap();
    let mut second = first.add_node(2).unwrap();
    let stuck = store.create("stuck", &Settings { partitions: Some(2), ..Settings::default() }).unwrap();
    let [mut tail, mut waiting] = [&free, &stuck].map(|log| Tail::read(&**log, None).unwrap());
    let writer = free.writer().unwrap();
    writer.append(&batch("k=0")).unwrap();

    second.kill().unwrap();
    waiting.follower.catch_up().unwrap();
    for _ in 0..20 {
        assert_eq!(waiting.step().unwrap(), Step::Idle);
        writer.append(&batch("k=1")).unwrap();
        tail.catch_up().unwrap();
        std::thread::sleep(Duration::from_millis(100));
    }
    assert_eq!(tail.records().count(), 21);

    let impatient = KafkaStore::connect(&first.address(), KafkaOptions::default()).unwrap();
    let log = (0..10).find_map(|_| impatient.open("stuck").ok()).unwrap();
    let is_named = |_| log.follow(None, None).is_err_and(|error| error.to_string().contains("has no leader"));
    assert!((0..20).any(is_named));
    tail.catch_up().unwrap();
}
