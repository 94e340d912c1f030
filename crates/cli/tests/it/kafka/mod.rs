//! Tables on a real broker: `cargo xtask kafka --test`.

mod catalogue;
mod commands;
mod debezium;
mod derived;
mod elections;
mod independent_clients;
mod indexes;
mod lost_replies;
mod outage;
mod restore;
mod rights;
mod servers;
mod transactions;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use keyfold::{Filter, OpenOptions, Store, Table};
use keyfold_broker::{Peer, shared_address, unique_name};
use serde_json::Value;

use crate::harness::{Cli, PATIENCE, Running};

/// A topic on the shared broker, another program that acts on it, and a user with a cache of their own.
struct Topic {
    name: String,
    peer: Peer,
    cli: Cli,
}

impl Topic {
    fn unmade() -> Self {
        Self { name: unique_name("topic"), peer: Peer::shared(), cli: cli_at(&shared_address()) }
    }

    fn new(partitions: i32, settings: &[(&str, &str)]) -> Self {
        let topic = Self::unmade();
        topic.peer.create(&topic.name, partitions, settings);
        topic
    }

    fn put(&self, key: &str, value: &str) {
        self.peer.put(&self.name, key, value);
    }

    /// Opens it in this process, with no checkpoint.
    fn fold(&self) -> Table {
        open(&shared_address()).table(&self.name).unwrap()
    }

    /// Its rows, as `a=1 b=2`, from the user's checkpoint and the log.
    fn scan(&self, flags: &[&str]) -> String {
        let rows = self.cli.json(&[&["scan", &self.name], flags].concat());
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        rows.iter().map(|row| text(&row["key"]) + "=" + &text(&row["value"])).collect::<Vec<_>>().join(" ")
    }
}

/// A store that keeps no checkpoints.
fn open(broker: &str) -> Store {
    let mut options = OpenOptions::default();
    options.kafka.cache = None;
    options.open(format!("kafka://{broker}")).unwrap()
}

fn cli_at(broker: &str) -> Cli {
    Cli::on_store(format!("kafka://{broker}"))
}

/// The rows, as `a=1 b=2`, once the table has caught up.
fn rows(table: &Table) -> String {
    table.catch_up().unwrap();
    let (mut rows, mut shown) = (table.scan(Filter::all()).unwrap(), Vec::new());
    while let Some((key, value)) = rows.next_row().unwrap() {
        shown.push(format!("{}={}", key.escape_ascii(), value.escape_ascii()));
    }
    shown.join(" ")
}

/// The rows that a watch gives before `ready`, as [`Running::follow_until`] keeps them.
fn first_rows(watch: &Running) -> BTreeMap<String, Value> {
    watch.batch().0.iter().map(|event| (event["key"].to_string(), event["value"].clone())).collect()
}

#[track_caller]
fn wait_until(mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(20));
    }
}
