//! The consumers that a store's followers share.
//!
//! A consumer has one fetch in flight at each broker, and a partition that is added to it must wait for that fetch to
//! return. So followers that are up to date share a consumer that polls long, and those in a hurry share others.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use keyfold_log::Result;
use keyfold_runtime::blocking;
use parking_lot::Mutex;

use crate::native::Client;
use crate::topic::Topic;

/// How long librdkafka leaves a partition alone after a fetch from it has failed.
pub(crate) const FETCH_BACKOFF: Duration = Duration::from_secs(1);
/// A consumer that nobody has used for this long is closed.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
/// About this many followers may have a large queue at once.
const MOST_BULK: usize = 4;

/// Each follower's queue is filled to one of these two limits, and may pass it by one fetch.
const SMALL_QUEUE: [(&str, &str); 2] =
    [("queued.min.messages", "5000"), ("queued.max.messages.kbytes", "4096")];
const LARGE_QUEUE: [(&str, &str); 2] =
    [("queued.min.messages", "100000"), ("queued.max.messages.kbytes", "65536")];

/// How a consumer fetches.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pace {
    /// An idle fetch returns after a few milliseconds, and queues are large. For a follower that is far behind.
    Bulk,
    /// The same with small queues. For a follower that is new or busy.
    Prompt,
    /// An idle fetch waits at the broker for a record, and queues are small. For a follower that is up to date.
    LongPoll,
}

/// Whether the records of open and aborted transactions are hidden.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Isolation {
    Committed,
    Uncommitted,
}

#[derive(Default)]
pub(crate) struct ConsumerPool(Mutex<Vec<Arc<Consumer>>>);

struct Consumer {
    client: Client,
    pace: Pace,
    isolation: Isolation,
    usage: Mutex<Usage>,
}

struct Usage {
    topics: HashMap<String, TopicUsage>,
    leases: usize,
    last_released: Instant,
}

struct TopicUsage {
    /// The log's id and its count of partitions when the name was first used, or `None` if it may not be used again.
    /// librdkafka keeps what it knows of a topic by name, so one that has grown or was made again needs another consumer.
    identity: Option<(u128, u32)>,
    leased: HashSet<u32>,
}

impl ConsumerPool {
    /// Finds a consumer that is not reading any of `partitions`, or else makes one.
    pub(crate) fn lease(
        &self,
        topic: &Topic,
        partitions: Vec<u32>,
        pace: Pace,
        isolation: Isolation,
    ) -> Result<Lease> {
        let mut consumers = self.0.lock();
        let mut suitable = consumers.iter().filter(|it| (it.pace, it.isolation) == (pace, isolation));
        let consumer = match suitable.find(|consumer| consumer.claim(topic, &partitions)) {
            Some(consumer) => Arc::clone(consumer),
            None => {
                let consumer = Arc::new(blocking(|| Consumer::new(topic, pace, isolation))?);
                consumer.claim(topic, &partitions);
                consumers.push(Arc::clone(&consumer));
                consumer
            }
        };
        Ok(Lease { consumer, topic: topic.name.clone(), partitions })
    }

    pub(crate) fn has_room_for_bulk(&self) -> bool {
        let consumers = self.0.lock();
        let bulk = consumers.iter().filter(|consumer| consumer.pace == Pace::Bulk);
        bulk.map(|consumer| consumer.usage.lock().leases).sum::<usize>() < MOST_BULK
    }

    /// Closes the consumers that have long been unused, and says whether any is left.
    pub(crate) fn close_unused(&self) -> bool {
        let mut consumers = self.0.lock();
        consumers.retain(|consumer| {
            let usage = consumer.usage.lock();
            usage.leases > 0 || usage.last_released.elapsed() < KEEP_ALIVE
        });
        !consumers.is_empty()
    }
}

impl Consumer {
    fn new(topic: &Topic, pace: Pace, isolation: Isolation) -> Result<Self> {
        let mut tuning = vec![("fetch.queue.backoff.ms", "2"), ("fetch.wait.max.ms", "100")];
        tuning.extend(if pace == Pace::Bulk { LARGE_QUEUE } else { SMALL_QUEUE });
        let level = if isolation == Isolation::Committed { "read_committed" } else { "read_uncommitted" };
        let mut required = vec![
            ("fetch.error.backoff.ms", FETCH_BACKOFF.as_millis().to_string()),
            ("isolation.level", level.into()),
        ];
        if pace != Pace::LongPoll {
            required.push(("fetch.wait.max.ms", "5".into()));
        }
        let client = topic.cluster.client(&tuning, &required, Client::consumer)?;
        let usage = Usage { topics: HashMap::new(), leases: 0, last_released: Instant::now() };
        Ok(Self { client, pace, isolation, usage: Mutex::new(usage) })
    }

    /// Marks `partitions` as in use, unless this consumer cannot read them.
    fn claim(&self, topic: &Topic, partitions: &[u32]) -> bool {
        let (mut usage, identity) = (self.usage.lock(), Some((topic.log_id, topic.partitions())));
        let unused = || TopicUsage { identity, leased: HashSet::new() };
        let known = usage.topics.entry(topic.name.clone()).or_insert_with(unused);
        let is_free = known.identity == identity && partitions.iter().all(|it| !known.leased.contains(it));
        if is_free {
            known.leased.extend(partitions);
            usage.leases += 1;
        }
        is_free
    }
}

/// The sole right to read some partitions of a topic with one consumer.
pub(crate) struct Lease {
    consumer: Arc<Consumer>,
    topic: String,
    partitions: Vec<u32>,
}

impl Lease {
    pub(crate) fn client(&self) -> &Client {
        &self.consumer.client
    }

    pub(crate) fn pace(&self) -> Pace {
        self.consumer.pace
    }

    pub(crate) fn partition_count(&self) -> usize {
        self.partitions.len()
    }

    /// Keeps later readers of the topic off this consumer. librdkafka could give them an error that was meant for
    /// this one, since its errors about missing offsets and partitions outlive a restart of the partition.
    pub(crate) fn bar_topic(&self) {
        if let Some(topic) = self.consumer.usage.lock().topics.get_mut(&self.topic) {
            topic.identity = None;
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut usage = self.consumer.usage.lock();
        (usage.leases, usage.last_released) = (usage.leases - 1, Instant::now());
        if let Some(topic) = usage.topics.get_mut(&self.topic) {
            self.partitions.iter().for_each(|partition| _ = topic.leased.remove(partition));
        }
    }
}
