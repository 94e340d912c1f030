//! Turns batches into plain records, placed as Java's producer would place them.

use std::sync::Arc;
use std::time::Duration;

use keyfold_log::{
    AppendError, Batch, Error, Position, Receipt, Result, Transaction, Write, Writer, partition_of,
};
use parking_lot::Mutex;

use crate::cluster::Cluster;
use crate::native::{Code, Failure, Producer, Tally};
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
    let tuning = [("message.max.bytes", "1000000000"), ("retry.backoff.ms", "20")];
    let required = [required, &[("message.timeout.ms", limit.as_millis().to_string())]].concat();
    cluster.client(&tuning, &required, Producer::new)
}

/// Refuses a batch that the topic would not take, or not keep. The brokers are asked first, so that a topic
/// that has gone or grown is known to have, and an outage or a missing right leaves nothing in doubt.
pub(crate) fn prepare(topic: &Topic, producer: &Producer, batch: &Batch, limit: Duration) -> Result<()> {
    batch.check_limits()?;
    let client = producer.client();
    topic.ask(client, limit, |left| match check(topic, batch) {
        Ok(()) => Ok(Ok(())),
        // The user may have just changed the setting that the last refusal named.
        Err(_) => topic.read_config(client, left).map(|()| check(topic, batch)),
    })??;
    if topic.denies_writes() {
        return Err(write_error(topic, producer, Code::TopicAuthorizationFailed.into()));
    }
    Ok(())
}

fn write_error(topic: &Topic, producer: &Producer, failure: Failure) -> Error {
    let cause = producer.cause_of(failure);
    topic.cluster.error(producer.client(), &format!("write to the topic {:?}", topic.name), "Write", cause)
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

/// Sends a prepared batch, and waits for what becomes of it.
pub(crate) fn deliver(topic: &Topic, producer: &Producer, batch: &Batch) -> Tally {
    let mut shipment = match producer.ship_to(&topic.name) {
        Ok(shipment) => shipment,
        Err(failure) => return Tally::from(failure),
    };
    let (retention, count) = (topic.retention(), topic.partitions());
    let now = topic.cluster.options.clock.now_ms();
    // librdkafka has one limit for all topics, and never splits what a broker finds too large.
    let window = Some(retention.max_message_bytes).filter(|&limit| limit < BATCH_BYTES);
    let mut in_flight = 0;
    let sent = by_partition(batch, count, |write, partition| {
        if let Some(window) = window {
            in_flight += len(write) + FRAMING;
            if in_flight > window {
                shipment.wait().failure.map_or(Ok(()), Err)?;
                in_flight = len(write) + FRAMING;
            }
        }
        shipment.send(write, partition, now)
    });
    let mut tally = shipment.wait();
    tally.failure = tally.failure.or(sent.err());
    tally
}

/// Gives `send` the writes in stretches of one partition, each partition's in their order.
///
/// librdkafka allocates each record, and walks each partition's list several times. Sent like this, a list lies
/// together in memory, and an import into eight partitions takes about half the CPU time.
fn by_partition(
    batch: &Batch,
    count: u32,
    mut send: impl FnMut(&Write<'_>, u32) -> Result<(), Failure>,
) -> Result<(), Failure> {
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

/// A writer that no role fences. Its producer is made at the first append.
pub(crate) struct PlainWriter {
    topic: Arc<Topic>,
    producer: Mutex<Option<Arc<Producer>>>,
}

impl PlainWriter {
    pub(crate) fn new(topic: Arc<Topic>) -> Self {
        Self { topic, producer: Mutex::new(None) }
    }

    fn producer(&self) -> Result<Arc<Producer>> {
        let mut current = self.producer.lock();
        if let Some(sound) = current.as_ref().filter(|producer| producer.fatal_failure().is_none()) {
            return Ok(Arc::clone(sound));
        }
        let cluster = &self.topic.cluster;
        // Appends from several threads travel together, so `deliver` alone cannot keep them under the limit.
        let batch_bytes = self.topic.retention().max_message_bytes.clamp(1, BATCH_BYTES).to_string();
        let new = producer(cluster, cluster.write_limit, &[("batch.size", batch_bytes)])?;
        Ok(Arc::clone(current.insert(Arc::new(new))))
    }
}

impl Writer for PlainWriter {
    fn append(&self, batch: &Batch) -> Result<Receipt, AppendError> {
        let (topic, producer) = (&*self.topic, self.producer()?);
        prepare(topic, &producer, batch, topic.cluster.write_limit)?;
        let tally = deliver(topic, &producer, batch);
        let Some(failure) = tally.failure else {
            return Ok(Receipt { end: Position { log_id: topic.log_id, ..tally.end } });
        };
        let error = write_error(topic, &producer, failure);
        Err(if tally.maybe_stored { AppendError::Unknown(error) } else { AppendError::Refused(error) })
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
