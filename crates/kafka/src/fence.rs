//! A role's fence: a transactional producer whose transactional id is the role.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use keyfold_log::{
    AppendError, Batch, Error, Fence, FenceToken, Headers, Log, LogSet, Position, Receipt, Result,
    SetTransaction, Settings, Transaction, Write, Writer, lock_order, partition_of,
};
use keyfold_runtime::{Interrupted, blocking, lock};
use parking_lot::{Mutex, MutexGuard};

use crate::cluster::DESCRIBE;
use crate::futures::BlockingCall;
use crate::native::{Code, Failure, Outcome, Producer, Stop};
use crate::topic::Topic;
use crate::topics::Topics;
use crate::writer::{deliver, prepare, producer};

/// librdkafka's least transaction time-out, and the greatest that brokers allow by default.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(15 * 60));

#[derive(Clone)]
pub(crate) struct KafkaFence(Arc<Holding>);

struct Holding {
    topics: Topics,
    role: String,
    token: FenceToken,
    /// How long one step of a transaction may take.
    limit: Duration,
    /// A lock for each topic, held for a whole transaction.
    topic_locks: Mutex<HashMap<u128, Arc<Mutex<()>>>>,
    /// Locked from a transaction's first write to its end.
    producer: Mutex<ProducerSlot>,
}

struct ProducerSlot {
    /// `None` once a transaction has failed: recovering may raise the epoch, and then the token would no longer be
    /// this holding's.
    producer: Option<Arc<Producer>>,
    /// The commit or abort that is under way. It runs to its end even if its caller is interrupted, and the next
    /// transaction waits for it.
    ending: Option<BlockingCall<Outcome>>,
}

impl Holding {
    fn fenced(&self) -> Error {
        Error::Fenced { role: self.role.clone() }
    }

    fn earlier_write(&self) -> String {
        format!("an earlier write of this process as the leader of {:?}", self.role)
    }

    /// Waits for the commit or abort that is under way, if any, and gives its outcome.
    fn finish_ending(&self, slot: &mut ProducerSlot) -> Result<Outcome, Interrupted> {
        let Some(ending) = &mut slot.ending else { return Ok(Ok(())) };
        let action = format!("end a transaction of the leader of {:?}", self.role);
        let outcome = self.topics.cluster.wait(&action, ending)?;
        slot.ending = None;
        Ok(outcome)
    }

    /// Locks the producer, once it is between transactions.
    fn lock_producer(&self) -> Result<(MutexGuard<'_, ProducerSlot>, Arc<Producer>)> {
        let mut slot = lock(&self.producer, || self.earlier_write())?;
        if self.finish_ending(&mut slot)?.is_err() {
            slot.producer = None;
        }
        let producer = slot.producer.clone().ok_or_else(|| self.fenced())?;
        Ok((slot, producer))
    }
}

impl KafkaFence {
    pub(crate) fn acquire(topics: &Topics, role: &str, patience: Duration) -> Result<Self> {
        let cluster = &topics.cluster;
        if role.is_empty() || role.contains('\0') {
            return Err(Error::Invalid(format!("{role:?} cannot be a role: it is empty or holds a NUL")));
        }
        let patience = patience.clamp(PATIENCE.0, PATIENCE.1);
        let limit = patience.min(cluster.write_limit);
        let required = [
            ("transactional.id", role.to_owned()),
            ("transaction.timeout.ms", patience.as_millis().to_string()),
            // librdkafka insists that a request time out before the transaction does.
            ("socket.timeout.ms", (limit.max(PATIENCE.0).as_millis() - 100).min(300_000).to_string()),
            ("statistics.interval.ms", "100".into()),
        ];
        let producer = producer(cluster, limit, &required)?;
        let action = format!("take the role {role:?}");
        let mut slices = cluster.slices(|| action.clone());
        // Without a connection, librdkafka waits half a second before it looks for the coordinator.
        let token = (cluster.first_answer(producer.client(), cluster.read_limit, &mut slices))
            .and_then(|_| producer.init_transactions(cluster.write_limit, &mut slices))
            .map_err(|stop| match stop {
                Stop::Failed(failure) => cluster.error(producer.client(), &action, DESCRIBE, failure),
                Stop::Interrupted(interrupted) => interrupted.into(),
            })?;
        Ok(Self(Arc::new(Holding {
            topics: topics.clone(),
            role: role.into(),
            token,
            limit,
            topic_locks: Mutex::default(),
            producer: Mutex::new(ProducerSlot { producer: Some(Arc::new(producer)), ending: None }),
        })))
    }

    /// Has the brokers confirm that the role has not passed on. They judge only transactions that hold a
    /// record, so this sends a tombstone with an empty key to the role's partition, and aborts it.
    fn prove(&self) -> Result<()> {
        let log = self.0.topics.coordination_log()?;
        let partition = partition_of(self.0.role.as_bytes(), log.settings().partitions.unwrap_or(1));
        let mut probe = Batch::new();
        probe.push(Write { key: b"", value: None, headers: Headers(&[]), partition: Some(partition) });
        self.writer(&*log)?.begin()?.write(&probe)?;
        // An abort that fails ends the holding.
        self.0.lock_producer().map(drop)
    }
}

impl Fence for KafkaFence {
    fn token(&self) -> FenceToken {
        self.0.token
    }

    fn writer(&self, log: &dyn Log) -> Result<Arc<dyn Writer>> {
        Ok(Arc::new(FencedWriter::new(&self.0, &[log])?))
    }

    fn log_set(&self, logs: &[&dyn Log]) -> Result<Arc<dyn LogSet>> {
        Ok(Arc::new(FencedWriter::new(&self.0, logs)?))
    }

    fn create(&self, name: &str, settings: &Settings) -> Result<Arc<dyn Log>> {
        self.prove()?;
        self.0.topics.create(name, settings)
    }
}

/// Writes to a set of topics, or as a [`Writer`] to the only one.
struct FencedWriter {
    holding: Arc<Holding>,
    /// Each with its lock.
    topics: Vec<(Arc<Topic>, Arc<Mutex<()>>)>,
    lock_order: Vec<usize>,
}

impl FencedWriter {
    fn new(holding: &Arc<Holding>, logs: &[&dyn Log]) -> Result<Self> {
        let lock_order = lock_order(logs)?;
        let open = |log: &&dyn Log| {
            let topic = Topic::open(&holding.topics.cluster, log.name());
            // This fails if `log` was dropped, in which case the name may now be another topic's.
            log.size()?;
            let topic = topic?;
            let topic_lock = Arc::clone(holding.topic_locks.lock().entry(topic.log_id).or_default());
            Ok((topic, topic_lock))
        };
        Ok(Self {
            holding: Arc::clone(holding),
            topics: logs.iter().map(open).collect::<Result<_>>()?,
            lock_order,
        })
    }

    fn transaction(&self) -> Result<Box<FencedTransaction<'_>>> {
        let Self { holding, topics, lock_order } = self;
        let locks = lock_order.iter().map(|&topic| lock(&topics[topic].1, || holding.earlier_write()));
        let start = |topic: &Topic| Position { log_id: topic.log_id, ..Position::default() };
        Ok(Box::new(FencedTransaction {
            holding,
            topics: topics.iter().map(|(topic, _)| (&**topic, start(topic))).collect(),
            last_written: 0,
            slot: None,
            is_open: false,
            interrupted: None,
            _topic_locks: locks.collect::<Result<_, _>>()?,
        }))
    }
}

impl LogSet for FencedWriter {
    fn begin(&self) -> Result<Box<dyn SetTransaction + '_>> {
        Ok(self.transaction()?)
    }

    fn ends(&self) -> Result<Vec<Position>> {
        Err(Error::Unsupported("Kafka cannot say where several topics ended at one instant".into()))
    }
}

impl Writer for FencedWriter {
    fn append(&self, batch: &Batch) -> Result<Receipt, AppendError> {
        let mut transaction = self.transaction()?;
        match Transaction::write(&mut *transaction, batch) {
            Ok(()) => Transaction::commit(transaction),
            Err(error) if transaction.interrupted.is_some() => Err(AppendError::Unknown(error)),
            Err(error) => Err(AppendError::Refused(error)),
        }
    }

    fn begin(&self) -> Result<Box<dyn Transaction + '_>> {
        Ok(self.transaction()?)
    }
}

struct FencedTransaction<'a> {
    holding: &'a Holding,
    /// Each with the end of what has been written to it.
    topics: Vec<(&'a Topic, Position)>,
    /// The topic that a failure is put down to.
    last_written: usize,
    /// Locked late, so that a lease can be renewed while the caller catches up to check its conditions.
    slot: Option<MutexGuard<'a, ProducerSlot>>,
    /// Whether the producer is in a transaction. It enters one at the first record.
    is_open: bool,
    /// Set if only some of a part may have been sent. The transaction can then only be aborted.
    interrupted: Option<Interrupted>,
    _topic_locks: Vec<MutexGuard<'a, ()>>,
}

impl FencedTransaction<'_> {
    fn producer(&mut self) -> Result<Arc<Producer>> {
        if let Some(interrupted) = &self.interrupted {
            return Err(interrupted.clone().into());
        }
        if let Some(slot) = &self.slot {
            return slot.producer.clone().ok_or_else(|| self.holding.fenced());
        }
        let (slot, producer) = self.holding.lock_producer()?;
        self.slot = Some(slot);
        Ok(producer)
    }

    fn take_producer(&mut self) -> Option<Arc<Producer>> {
        self.slot.as_mut()?.producer.take()
    }

    /// Commits or aborts, by `end`, if the producer is in a transaction.
    fn finish(&mut self, end: fn(&Producer, Duration) -> Outcome) -> Result<(), Stop> {
        let (is_open, limit) = (std::mem::take(&mut self.is_open), self.holding.limit);
        let Some(slot) = self.slot.as_mut().filter(|_| is_open) else { return Ok(()) };
        let Some(producer) = slot.producer.clone() else { return Ok(()) };
        slot.ending = Some(BlockingCall::start(move || end(&producer, limit)).map_err(Failure::from)?);
        Ok(self.holding.finish_ending(slot)??)
    }

    /// Ends the holding, and explains why.
    fn fail(&mut self, failure: Failure) -> Error {
        let holding @ Holding { topics, role, .. } = self.holding;
        let Some(producer) = self.take_producer() else { return holding.fenced() };
        let cause = producer.cause_of(failure);
        // Spares readers the wait for the broker's time-out. A deposed producer learns here that it is.
        let _ = blocking(|| producer.abort(PATIENCE.0));
        let is_fence =
            |code| matches!(code, Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch);
        if is_fence(cause.code) || producer.fatal_failure().is_some_and(|fatal| is_fence(fatal.code)) {
            return holding.fenced();
        }
        let action = format!(
            "write to the topic {:?} as the leader of {role:?}",
            self.topics[self.last_written].0.name
        );
        topics.cluster.error(producer.client(), &action, "Write", cause)
    }

    /// A failure ends the holding, and an interruption ends only this transaction.
    fn stop(&mut self, stop: Stop) -> Error {
        match stop {
            Stop::Failed(failure) => self.fail(failure),
            Stop::Interrupted(interrupted) => self.interrupted.insert(interrupted).clone().into(),
        }
    }
}

impl Transaction for FencedTransaction<'_> {
    fn write(&mut self, part: &Batch) -> Result<()> {
        SetTransaction::write(self, 0, part)
    }

    fn commit(self: Box<Self>) -> Result<Receipt, AppendError> {
        Ok(SetTransaction::commit(self)?.remove(0))
    }
}

impl SetTransaction for FencedTransaction<'_> {
    fn write(&mut self, log: usize, part: &Batch) -> Result<()> {
        let (producer, topic) = (self.producer()?, self.topics[log].0);
        self.last_written = log;
        prepare(topic, &producer, part, self.holding.limit)?;
        if !self.is_open && !part.is_empty() {
            producer.begin().map_err(|failure| self.fail(failure))?;
            self.is_open = true;
        }
        let end = deliver(topic, &producer, part).map_err(|undelivered| self.stop(undelivered.cause))?;
        let written = &mut self.topics[log].1;
        for (partition, &offset) in (0..).zip(&end.offsets) {
            written.set_offset(partition, written.offset(partition).max(offset));
        }
        Ok(())
    }

    fn commit(mut self: Box<Self>) -> Result<Vec<Receipt>, AppendError> {
        self.producer()?;
        // librdkafka retries unseen, so even a refusal may answer the retry of a commit that took effect.
        self.finish(Producer::commit).map_err(|stop| AppendError::Unknown(self.stop(stop)))?;
        Ok(self.topics.drain(..).map(|(_, end)| Receipt { end }).collect())
    }
}

impl Drop for FencedTransaction<'_> {
    fn drop(&mut self) {
        if let Err(Stop::Failed(_)) = self.finish(Producer::roll_back) {
            self.take_producer();
        }
    }
}
