//! Turns batches into plain records, placed as Java's producer would place them.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use keyfold_log::{
    AppendError, Batch, Error, Position, Receipt, Result, Transaction, Write, Writer, partition_of,
};
use keyfold_runtime::{blocking, check_cancelled};
use parking_lot::Mutex;

use crate::cluster::Cluster;
use crate::futures::Slices;
use crate::native::{Code, Failure, Producer, Shipment, Stop};
use crate::retention::FRAMING;
use crate::topic::Topic;

/// The most that Kafka's framing adds to each header.
const HEADER_FRAMING: usize = 10;
/// librdkafka's limit on the records that travel together, which is under a default topic's.
const BATCH_BYTES: usize = 1_000_000;
/// So many records of one partition are sent in a row.
const STRETCH: usize = 256;

/// Makes a producer whose records are given up after `limit`.
pub(crate) fn producer(cluster: &Cluster, limit: Duration, required: &[(&str, String)]) -> Result<Producer> {
    // Each append limits its own records in flight, so that one that is stuck leaves room for the others.
    let tuning = [
        ("message.max.bytes", "1000000000"),
        ("queue.buffering.max.messages", "10000000"),
        ("retry.backoff.ms", "20"),
    ];
    let required = [required, &[("message.timeout.ms", limit.as_millis().to_string())]].concat();
    cluster.client(&tuning, &required, Producer::new)
}

/// Refuses a batch that the topic would not take, or not keep. The brokers are asked first, so that a topic
/// that has gone or grown is known to have, and an outage or a missing right leaves nothing in doubt.
pub(crate) fn prepare(topic: &Topic, producer: &Producer, batch: &Batch, limit: Duration) -> Result<()> {
    batch.check_limits()?;
    let client = producer.client();
    topic.ask(client, limit, async |left| match check(topic, batch) {
        Ok(()) => Ok(Ok(())),
        // The user may have just changed the setting that the last refusal named.
        Err(_) => topic.read_config(client, left).await.map(|()| check(topic, batch)),
    })??;
    if topic.denies_writes() {
        return Err(write_error(topic, producer, Code::TopicAuthorizationFailed.into()));
    }
    // This is the last moment at which an interrupted append is certain to have written nothing.
    Ok(check_cancelled()?)
}

fn write_error(topic: &Topic, producer: &Producer, failure: Failure) -> Error {
    let cause = producer.cause_of(failure);
    topic.cluster.error(producer.client(), &writing(topic), "Write", cause)
}

fn writing(topic: &Topic) -> String {
    format!("write to the topic {:?}", topic.name)
}

fn check(topic: &Topic, batch: &Batch) -> Result<()> {
    let retention = topic.retention();
    retention.check_keeps_rows(&topic.name)?;
    let limit = retention.record_limit();
    batch.check_partitions(topic.partitions())?;
    match batch.iter().map(|write| len(&write)).find(|&len| len > limit) {
        Some(len) => {
            Err(Error::TooLarge { what: "a record, for the topic's max.message.bytes,", len, limit })
        }
        None => Ok(()),
    }
}

#[inline]
fn len(write: &Write<'_>) -> usize {
    let headers = write.headers.iter().map(|(name, value)| name.len() + value.len() + HEADER_FRAMING);
    write.key.len() + write.value.map_or(0, <[u8]>::len) + headers.sum::<usize>()
}

/// A batch that is not known to have been delivered.
pub(crate) struct Undelivered {
    pub(crate) cause: Stop,
    pub(crate) may_be_stored: bool,
}

/// Sends a prepared batch, waits for the brokers to store it, and gives the position past it.
pub(crate) fn deliver(topic: &Topic, producer: &Producer, batch: &Batch) -> Result<Position, Undelivered> {
    let shipment = producer.ship_to(&topic.name, topic.cluster.slices(|| writing(topic)));
    let mut shipment =
        shipment.map_err(|failure| Undelivered { cause: failure.into(), may_be_stored: false })?;
    let end = match send_all(topic, &mut shipment, batch) {
        Ok(()) => shipment.flush(),
        // The reports of what was sent are the likelier to name the first cause.
        Err(failed @ Stop::Failed(_)) => shipment.flush().and(Err(failed)),
        Err(interrupted) => Err(interrupted),
    };
    end.map_err(|cause| Undelivered { cause, may_be_stored: shipment.may_be_stored() })
}

fn send_all(topic: &Topic, shipment: &mut Shipment<'_, impl Slices>, batch: &Batch) -> Result<(), Stop> {
    let (retention, count) = (topic.retention(), topic.partitions());
    let now = topic.cluster.options.clock.now_ms();
    // librdkafka has one limit for all topics, and never splits what a broker finds too large.
    let window = Some(retention.max_message_bytes).filter(|&limit| limit < BATCH_BYTES);
    let mut in_flight = 0;
    by_partition(batch, count, |write, partition| {
        if let Some(window) = window {
            in_flight += len(write) + FRAMING;
            if in_flight > window {
                shipment.flush()?;
                in_flight = len(write) + FRAMING;
            }
        }
        shipment.send(write, partition, now)
    })
}

/// Gives `send` the writes in stretches of one partition, each partition's in their order.
///
/// librdkafka allocates each record, and walks each partition's list several times. Sent like this, a list lies
/// together in memory, and an import into eight partitions takes about half the CPU time.
fn by_partition(
    batch: &Batch,
    count: u32,
    mut send: impl FnMut(&Write<'_>, u32) -> Result<(), Stop>,
) -> Result<(), Stop> {
    let mut stretches = vec![Vec::new(); count as usize];
    for write in batch.iter() {
        let partition = write.partition.unwrap_or_else(|| partition_of(write.key, count));
        let waiting = &mut stretches[partition as usize];
        waiting.push(write);
        if waiting.len() == STRETCH {
            waiting.drain(..).try_for_each(|write| send(&write, partition))?;
        }
    }
    (0..)
        .zip(stretches)
        .try_for_each(|(partition, rest)| rest.iter().try_for_each(|write| send(write, partition)))
}

/// The producers that a store's unfenced writers share. There is usually one, which closes with its last writer.
#[derive(Default)]
pub(crate) struct ProducerPool(Mutex<Vec<PooledProducer>>);

struct PooledProducer {
    producer: Weak<Producer>,
    batch_bytes: usize,
    /// The log that each name stood for when it was first used. librdkafka keeps sequence numbers and leader
    /// epochs by name, so a topic that was made again needs another producer.
    log_ids: HashMap<String, u128>,
}

impl ProducerPool {
    fn producer_for(&self, topic: &Topic) -> Result<Arc<Producer>> {
        // Appends from several threads travel together, so `deliver` alone cannot keep them under the limit.
        // Rounding it down lets topics with different limits share a few producers.
        let limit = topic.retention().max_message_bytes.max(1);
        let batch_bytes = if limit < BATCH_BYTES { 1 << limit.ilog2() } else { BATCH_BYTES };
        let mut pool = self.0.lock();
        pool.retain(|pooled| pooled.producer.upgrade().is_some_and(|it| it.fatal_failure().is_none()));
        for pooled in pool.iter_mut().filter(|pooled| pooled.batch_bytes == batch_bytes) {
            if *pooled.log_ids.entry(topic.name.clone()).or_insert(topic.log_id) == topic.log_id
                && let Some(producer) = pooled.producer.upgrade()
            {
                return Ok(producer);
            }
        }
        let (cluster, required) = (&topic.cluster, [("batch.size", batch_bytes.to_string())]);
        let new = Arc::new(blocking(|| producer(cluster, cluster.write_limit, &required))?);
        let log_ids = [(topic.name.clone(), topic.log_id)].into();
        pool.push(PooledProducer { producer: Arc::downgrade(&new), batch_bytes, log_ids });
        Ok(new)
    }
}

/// A writer that no role fences. It takes a producer from the pool at its first append.
pub(crate) struct PlainWriter {
    topic: Arc<Topic>,
    pool: Arc<ProducerPool>,
    producer: Mutex<Option<Arc<Producer>>>,
}

impl PlainWriter {
    pub(crate) fn new(topic: Arc<Topic>, pool: Arc<ProducerPool>) -> Self {
        Self { topic, pool, producer: Mutex::new(None) }
    }

    fn producer(&self) -> Result<Arc<Producer>> {
        let mut current = self.producer.lock();
        match current.as_ref().filter(|producer| producer.fatal_failure().is_none()) {
            Some(sound) => Ok(Arc::clone(sound)),
            None => Ok(Arc::clone(current.insert(self.pool.producer_for(&self.topic)?))),
        }
    }
}

impl Writer for PlainWriter {
    fn append(&self, batch: &Batch) -> Result<Receipt, AppendError> {
        let (topic, producer) = (&*self.topic, self.producer()?);
        prepare(topic, &producer, batch, topic.cluster.write_limit)?;
        let end = deliver(topic, &producer, batch).map_err(|Undelivered { cause, may_be_stored }| {
            let error = match cause {
                Stop::Failed(failure) => write_error(topic, &producer, failure),
                Stop::Interrupted(interrupted) => interrupted.into(),
            };
            if may_be_stored { AppendError::Unknown(error) } else { AppendError::Refused(error) }
        })?;
        Ok(Receipt { end: Position { log_id: topic.log_id, ..end } })
    }

    fn begin(&self) -> Result<Box<dyn Transaction + '_>> {
        Err(Error::NeedsFence)
    }
}

#[test]
fn each_partition_gets_its_own_writes_in_their_order() {
    let mut batch = Batch::new();
    (0..5000_u32).for_each(|number| _ = batch.put((number % 700).to_le_bytes(), number.to_le_bytes()));
    let mut sent = Vec::new();
    let note = |write: &Write<'_>, partition| (partition, write.value.map(<[u8]>::to_vec));
    let outcome = by_partition(&batch, 7, |write, partition| {
        sent.push(note(write, partition));
        Ok(())
    });
    let mut expected = Vec::from_iter(batch.iter().map(|write| note(&write, partition_of(write.key, 7))));
    [&mut sent, &mut expected].into_iter().for_each(|writes| writes.sort_by_key(|&(partition, _)| partition));
    assert!(outcome.is_ok() && sent == expected);
}
