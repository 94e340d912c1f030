//! A role's fence: a transactional producer whose transactional id is the role.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use keyfold_log::{
    AppendError, Batch, Error, Fence, FenceToken, Headers, Log, LogStore, Position, Receipt, Result,
    Settings, Transaction, Write, Writer, partition_of,
};
use parking_lot::{Mutex, MutexGuard};

use crate::KafkaStore;
use crate::cluster::{Cluster, DESCRIBE};
use crate::native::{Code, Failure, Producer};
use crate::topic::Topic;
use crate::writer::{deliver, prepare, producer};

/// librdkafka's least transaction time-out, and the greatest that brokers allow by default.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(15 * 60));

#[derive(Clone)]
pub(crate) struct KafkaFence(Arc<Holding>);

struct Holding {
    cluster: Arc<Cluster>,
    role: String,
    token: FenceToken,
    /// How long one step of a transaction may take.
    limit: Duration,
    /// A lock for each topic, held for a whole transaction.
    turns: Mutex<HashMap<u128, Arc<Mutex<()>>>>,
    /// Held from a transaction's first write. `None` once one has failed: recovering may raise the epoch, and
    /// then the token would no longer be this holding's.
    producer: Mutex<Option<Producer>>,
}

impl KafkaFence {
    pub(crate) fn acquire(cluster: &Arc<Cluster>, role: &str, patience: Duration) -> Result<Self> {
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
        // Without a connection, librdkafka waits half a second before it looks for the coordinator.
        let token = (producer.client().cluster_id(cluster.read_limit).ok_or(Code::OperationTimedOut.into()))
            .and_then(|_| producer.init_transactions(cluster.write_limit))
            .map_err(|failure| {
                cluster.error(producer.client(), &format!("take the role {role:?}"), DESCRIBE, failure)
            })?;
        let (cluster, producer) = (Arc::clone(cluster), Mutex::new(Some(producer)));
        Ok(Self(Arc::new(Holding {
            cluster,
            role: role.into(),
            token,
            limit,
            turns: Mutex::default(),
            producer,
        })))
    }

    /// Has the brokers confirm that the role has not passed on. They judge only transactions that hold a
    /// record, so this sends a tombstone with an empty key to the role's partition, and aborts it.
    fn prove(&self, store: &KafkaStore) -> Result<()> {
        let log = store.coordination_log()?;
        let partition = partition_of(self.0.role.as_bytes(), log.settings().partitions.unwrap_or(1));
        let mut probe = Batch::new();
        probe.push(Write { key: b"", value: None, headers: Headers(&[]), partition: Some(partition) });
        self.writer(&*log)?.begin()?.write(&probe)?;
        // An abort that fails ends the holding.
        let is_held = self.0.producer.lock().is_some();
        is_held.then_some(()).ok_or_else(|| Error::Fenced { role: self.0.role.clone() })
    }
}

impl Fence for KafkaFence {
    fn token(&self) -> FenceToken {
        self.0.token
    }

    fn writer(&self, log: &dyn Log) -> Result<Arc<dyn Writer>> {
        let topic = Topic::open(&self.0.cluster, log.name());
        // This fails if `log` was dropped, in which case the name may now be another topic's.
        log.size()?;
        let topic = topic?;
        let turn = Arc::clone(self.0.turns.lock().entry(topic.log_id).or_default());
        Ok(Arc::new(FencedWriter { holding: Arc::clone(&self.0), topic, turn }))
    }

    fn create(&self, name: &str, settings: &Settings) -> Result<Arc<dyn Log>> {
        let store = KafkaStore(Arc::clone(&self.0.cluster));
        self.prove(&store)?;
        store.create(name, settings)
    }
}

struct FencedWriter {
    holding: Arc<Holding>,
    topic: Arc<Topic>,
    turn: Arc<Mutex<()>>,
}

impl Writer for FencedWriter {
    fn append(&self, batch: &Batch) -> Result<Receipt, AppendError> {
        let mut transaction = self.begin()?;
        transaction.write(batch)?;
        transaction.commit()
    }

    fn begin(&self) -> Result<Box<dyn Transaction + '_>> {
        let Self { holding, topic, turn } = self;
        let end = Position { log_id: topic.log_id, ..Position::default() };
        Ok(Box::new(FencedTransaction {
            holding,
            topic,
            producer: None,
            open: false,
            end,
            _turn: turn.lock(),
        }))
    }
}

struct FencedTransaction<'a> {
    holding: &'a Holding,
    topic: &'a Topic,
    /// Locked late, so that a lease can be renewed while the caller catches up to check its conditions.
    producer: Option<MutexGuard<'a, Option<Producer>>>,
    /// Whether the producer is in a transaction. It enters one at the first record.
    open: bool,
    end: Position,
    _turn: MutexGuard<'a, ()>,
}

impl FencedTransaction<'_> {
    fn slot(&mut self) -> &mut Option<Producer> {
        self.producer.get_or_insert_with(|| self.holding.producer.lock())
    }

    fn producer(&mut self) -> Result<&Producer> {
        let holding = self.holding;
        self.slot().as_ref().ok_or_else(|| Error::Fenced { role: holding.role.clone() })
    }

    /// Ends the holding, and explains why.
    fn fail(&mut self, failure: Failure) -> Error {
        let Holding { cluster, role, .. } = self.holding;
        let fenced = Error::Fenced { role: role.clone() };
        let Some(producer) = self.slot().take() else { return fenced };
        let cause = producer.cause_of(failure);
        // Spares readers the wait for the broker's time-out. A deposed producer learns here that it is.
        let _ = producer.abort(PATIENCE.0);
        let is_fence =
            |code| matches!(code, Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch);
        if is_fence(cause.code) || producer.fatal_failure().is_some_and(|fatal| is_fence(fatal.code)) {
            return fenced;
        }
        let action = format!("write to the topic {:?} as the leader of {role:?}", self.topic.name);
        cluster.error(producer.client(), &action, "Write", cause)
    }
}

impl Transaction for FencedTransaction<'_> {
    fn write(&mut self, part: &Batch) -> Result<()> {
        let (topic, limit) = (self.topic, self.holding.limit);
        prepare(topic, self.producer()?, part, limit)?;
        if !self.open && !part.is_empty() {
            self.producer()?.begin().map_err(|failure| self.fail(failure))?;
            self.open = true;
        }
        let tally = deliver(topic, self.producer()?, part);
        for (partition, &offset) in (0..).zip(&tally.end.offsets) {
            self.end.set_offset(partition, self.end.offset(partition).max(offset));
        }
        tally.failure.map_or(Ok(()), |failure| Err(self.fail(failure)))
    }

    fn commit(mut self: Box<Self>) -> Result<Receipt, AppendError> {
        let (open, limit) = (std::mem::take(&mut self.open), self.holding.limit);
        let producer = self.producer()?;
        if open && let Err(failure) = producer.commit(limit) {
            // librdkafka retries unseen, so even a refusal may answer the retry of a commit that took effect.
            return Err(AppendError::Unknown(self.fail(failure)));
        }
        Ok(Receipt { end: std::mem::take(&mut self.end) })
    }
}

impl Drop for FencedTransaction<'_> {
    fn drop(&mut self) {
        let limit = self.holding.limit;
        if self.open && self.producer().is_ok_and(|producer| producer.abort(limit).is_err()) {
            *self.slot() = None;
        }
    }
}
