//! The Kafka store on a real broker: `cargo xtask kafka --test`.

mod connecting;
mod following;
mod sharing;
mod waiting;
mod writing;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use keyfold_broker::{Peer, shared_address, unique_name};
use keyfold_kafka::{KafkaOptions, KafkaStore};
use keyfold_log::{Clock, Log, LogStore, conformance};

#[test]
fn passes_the_conformance_suite() {
    let store: Arc<dyn LogStore> = Arc::new(connect(KafkaOptions::default()));
    conformance::run(&|_| Arc::clone(&store));
}

fn connect(options: KafkaOptions) -> KafkaStore {
    KafkaStore::connect(&shared_address(), options).expect("start a broker with `cargo xtask kafka`")
}

fn with_settings(settings: &[&str]) -> KafkaOptions {
    let mut options = KafkaOptions::default();
    settings.iter().for_each(|setting| options.client.assign(setting).unwrap());
    options
}

/// A topic that another program made, and that program.
fn foreign_topic(partitions: i32, settings: &[(&str, &str)]) -> (Peer, Arc<dyn Log>) {
    let (peer, name) = (Peer::shared(), unique_name("log"));
    peer.create(&name, partitions, settings);
    (peer, connect(KafkaOptions::default()).open(&name).unwrap())
}

/// Options whose clock is ahead by the milliseconds in the counter.
fn with_skew() -> (KafkaOptions, Arc<AtomicI64>) {
    let skew = Arc::new(AtomicI64::new(0));
    let (system, ahead) = (Clock::default(), Arc::clone(&skew));
    let clock = Clock::from_fn(move || system.now_ms() + ahead.load(Ordering::SeqCst));
    (KafkaOptions { clock, ..KafkaOptions::default() }, skew)
}

#[track_caller]
fn assert_says<T>(result: Result<T, impl ToString>, words: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.contains(words), "{message}");
}
