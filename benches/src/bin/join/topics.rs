//! One run's three topics, and the program that writes its inputs.

use keyfold_broker::{BaseRecord, Peer, unique_name};

use crate::shop::Record;

pub const PARTITIONS: i32 = 4;

pub struct Topics {
    pub address: String,
    /// What the names of all the run's topics start with, a peer's internal ones included.
    pub prefix: String,
    pub orders: String,
    pub customers: String,
    pub output: String,
    client: Peer,
}

impl Topics {
    pub fn create(address: &str) -> Self {
        let prefix = unique_name("join").replace('-', "_");
        let [orders, customers, output] =
            ["orders", "customers", "output"].map(|name| format!("{prefix}_{name}"));
        let client = Peer::new(address, &[("queue.buffering.max.messages", "0")]);
        client.create(&orders, PARTITIONS, &[]);
        client.create(&customers, PARTITIONS, &[]);
        client.create(&output, PARTITIONS, &[("message.timestamp.type", "LogAppendTime")]);
        Self { address: address.into(), prefix, orders, customers, output, client }
    }

    /// Returns once the broker has them all.
    pub fn send(&self, topic: &str, records: &[Record]) {
        for part in records.chunks(1_000_000) {
            self.client.send_all(
                part.iter().map(|(key, value)| BaseRecord::to(topic).key(&key[..]).payload(&value[..])),
            );
        }
    }

    /// Deletes them, so that the next run does not compete with their writing back.
    pub fn delete(self) {
        let topics = self.client.topics();
        topics
            .iter()
            .filter(|topic| topic.starts_with(&self.prefix))
            .for_each(|topic| self.client.delete(topic));
    }
}
