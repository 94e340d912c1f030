//! What other programs do to a broker, through none of keyfold's code. Every failure panics.

use std::time::{Duration, Instant};

use futures_executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

const LIMIT: Duration = Duration::from_secs(90);

/// A topic or role name that no other test uses.
pub fn unique_name(stem: &str) -> String {
    format!("{stem}-{:012x}", fastrand::u64(..1 << 48))
}

/// A record as the broker holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are Kafka's")]
pub struct Stored {
    pub offset: i64,
    pub key: Option<String>,
    pub value: Option<String>,
}

/// Another program: an operator's tools and a producer.
pub struct Peer {
    config: ClientConfig,
    admin: AdminClient<DefaultClientContext>,
    producer: ThreadedProducer<DefaultProducerContext>,
}

impl Peer {
    /// A peer of the shared broker.
    pub fn shared() -> Self {
        Self::new(&crate::shared_address(), &[])
    }

    /// A peer whose producer has `settings`.
    pub fn new(address: &str, settings: &[(&str, &str)]) -> Self {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", address);
        let admin: AdminClient<_> = config.create().unwrap();
        let reached = admin.inner().fetch_metadata(None, Duration::from_secs(20));
        assert!(reached.is_ok(), "no broker at {address}: start one with `cargo xtask kafka`");
        let mut producing = config.clone();
        producing.set("enable.idempotence", "true").set("partitioner", "murmur2_random");
        producing.extend(settings.iter().map(|&(name, value)| (name.into(), value.into())));
        Self { config, admin, producer: producing.create().unwrap() }
    }

    /// A peer of the shared broker that is inside a transaction.
    pub fn in_transaction() -> Self {
        let peer = Self::new(&crate::shared_address(), &[("transactional.id", &unique_name("peer"))]);
        peer.producer.init_transactions(LIMIT).unwrap();
        peer.producer.begin_transaction().unwrap();
        peer
    }

    /// Takes a transactional id of the shared broker from whoever holds it.
    pub fn fence(id: &str) {
        let peer = Self::new(&crate::shared_address(), &[("transactional.id", id)]);
        peer.producer.init_transactions(LIMIT).unwrap();
    }

    /// Commits its transaction.
    pub fn commit(self) {
        self.producer.commit_transaction(LIMIT).unwrap();
    }

    /// Aborts its transaction.
    pub fn abort(self) {
        self.producer.abort_transaction(LIMIT).unwrap();
    }

    /// Makes a topic, compacted unless `settings` say otherwise.
    pub fn create(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        let mut new = NewTopic::new(topic, partitions, TopicReplication::Fixed(1));
        new.config = [&[("cleanup.policy", "compact")], settings].concat();
        block_on(self.admin.create_topics([&new], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.wait_for_partitions(topic, partitions);
    }

    /// Makes a topic that the broker compacts as soon as it can.
    pub fn create_eagerly_compacted(&self, topic: &str, tombstone_life_ms: u64) {
        let life = tombstone_life_ms.to_string();
        let settings =
            [("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0.001"), ("delete.retention.ms", &life)];
        self.create(topic, 1, &settings);
    }

    /// Replaces a topic's settings.
    pub fn configure(&self, topic: &str, settings: &[(&str, &str)]) {
        let mut change = AlterConfig::new(ResourceSpecifier::Topic(topic));
        change.entries.extend(settings.iter().copied());
        block_on(self.admin.alter_configs([&change], &AdminOptions::new())).unwrap().remove(0).unwrap();
        wait_until(|| settings.iter().all(|&(name, value)| self.setting(topic, name) == value));
    }

    /// One setting of a topic.
    pub fn setting(&self, topic: &str, name: &str) -> String {
        let topic = ResourceSpecifier::Topic(topic);
        let described = self.admin.describe_configs([&topic], &AdminOptions::new());
        block_on(described).unwrap().remove(0).unwrap().get(name).unwrap().value.clone().unwrap()
    }

    /// Grows a topic to `partitions`.
    pub fn grow(&self, topic: &str, partitions: i32) {
        let more = NewPartitions::new(topic, partitions as usize);
        block_on(self.admin.create_partitions([&more], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.wait_for_partitions(topic, partitions);
    }

    /// The names of all topics.
    pub fn topics(&self) -> Vec<String> {
        let metadata = self.admin.inner().fetch_metadata(None, LIMIT).unwrap();
        metadata.topics().iter().map(|topic| topic.name().into()).collect()
    }

    /// Deletes a topic.
    pub fn delete(&self, topic: &str) {
        block_on(self.admin.delete_topics(&[topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.wait_for_partitions(topic, 0);
    }

    /// Deletes the records before `offset`, as retention would.
    pub fn delete_before(&self, topic: &str, partition: i32, offset: i64) {
        let offsets = place(topic, partition, Offset::Offset(offset));
        let deleted = block_on(self.admin.delete_records(&offsets, &AdminOptions::new())).unwrap();
        deleted.elements()[0].error().unwrap();
    }

    /// Writes one record, in the partition that Java would choose unless one is given.
    pub fn send(&self, topic: &str, partition: Option<i32>, key: Option<&str>, value: Option<&str>) {
        self.send_all([BaseRecord { partition, key, payload: value, ..BaseRecord::to(topic) }]);
    }

    /// Writes a row.
    pub fn put(&self, topic: &str, key: &str, value: &str) {
        self.send(topic, None, Some(key), Some(value));
    }

    /// Writes records, and waits for the broker to take them.
    pub fn send_all<'a>(&self, records: impl IntoIterator<Item = BaseRecord<'a, str, str>>) {
        for record in records {
            self.producer.send(record).map_err(|(error, _)| error).unwrap();
        }
        wait_until(|| self.producer.in_flight_count() == 0);
    }

    /// The committed records of a partition.
    pub fn read(&self, topic: &str, partition: i32) -> Vec<Stored> {
        let mut config = self.config.clone();
        config.set("group.id", "peer").set("enable.auto.commit", "false");
        config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10");
        let consumer: BaseConsumer = config.create().unwrap();
        consumer.assign(&place(topic, partition, Offset::Beginning)).unwrap();
        let text = |bytes: Option<&[u8]>| bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        std::iter::from_fn(|| match consumer.poll(LIMIT).expect("the end of the partition") {
            Err(KafkaError::PartitionEOF(_)) => None,
            read => {
                let read = read.unwrap();
                Some(Stored { offset: read.offset(), key: text(read.key()), value: text(read.payload()) })
            }
        })
        .collect()
    }

    /// Rolls the segments of an eagerly compacted topic until `done` holds of its records. It does so with
    /// tombstones of the key `~roll`, which add no row.
    pub fn compact_until(&self, topic: &str, done: impl Fn(&[Stored]) -> bool) {
        wait_until(|| {
            std::thread::sleep(Duration::from_millis(150));
            self.send(topic, Some(0), Some("~roll"), None);
            done(&self.read(topic, 0))
        });
    }

    fn wait_for_partitions(&self, topic: &str, count: i32) {
        wait_until(|| {
            let views = [
                self.admin.inner().fetch_metadata(Some(topic), LIMIT),
                self.producer.client().fetch_metadata(Some(topic), LIMIT),
            ];
            views.into_iter().all(|view| view.unwrap().topics()[0].partitions().len() == count as usize)
        });
    }
}

fn place(topic: &str, partition: i32, offset: Offset) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, partition, offset).unwrap();
    list
}

fn wait_until(mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed() < LIMIT, "the broker did not get there in time");
        std::thread::sleep(Duration::from_millis(5));
    }
}
