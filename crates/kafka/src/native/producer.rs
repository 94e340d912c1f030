//! Sends records, and tallies what became of them.

use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use keyfold_log::{FenceToken, Position, Write};
use parking_lot::{Condvar, Mutex};
use rdkafka::ClientConfig;
use sys::rd_kafka_vtype_t::*;

use super::{Client, Code, Failure, Outcome, Owned, check, millis, sys, take_error};

/// A broker that is aborting the last holder's open transaction says to ask again. librdkafka would wait half a
/// second, but asks at once when its call is resumed, unless a request is in flight.
const INIT_RETRY: Duration = Duration::from_millis(25);

/// What became of the records of one [`Shipment`].
#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    reported: usize,
    /// Past the last record that each partition acknowledged.
    pub(crate) end: Position,
    /// Whether any record was handed to librdkafka. Its own "not persisted" is not to be trusted: it says that
    /// of a record that a leader stored and replicated just before it lost its partition.
    pub(crate) maybe_stored: bool,
    pub(crate) failure: Option<Failure>,
}

impl From<Failure> for Tally {
    fn from(failure: Failure) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }
}

#[derive(Default)]
struct Ledger {
    next_id: usize,
    tallies: HashMap<usize, Tally>,
    token: Option<FenceToken>,
}

/// Where the background thread leaves news for those who send.
#[derive(Default)]
pub(super) struct Reports {
    ledger: Mutex<Ledger>,
    changed: Condvar,
}

impl Reports {
    /// # Safety
    /// `event` is a live delivery report.
    pub(super) unsafe fn note_deliveries(&self, event: *mut sys::rd_kafka_event_t) {
        // SAFETY: the messages belong to the event.
        let messages = std::iter::from_fn(|| unsafe { sys::rd_kafka_event_message_next(event).as_ref() });
        let mut messages = messages.peekable();
        while let Some(id) = messages.peek().map(|message| message._private) {
            let mut ledger = self.ledger.lock();
            let tally = ledger.tallies.entry(id.addr()).or_default();
            while let Some(message) = messages.next_if(|message| message._private == id) {
                tally.reported += 1;
                let partition = message.partition as u32;
                match (check(message.err), u64::try_from(message.offset)) {
                    (Err(failure), _) => drop(tally.failure.get_or_insert(failure)),
                    (_, Ok(at)) => tally.end.set_offset(partition, tally.end.offset(partition).max(at + 1)),
                    // A broker that drops a retry as a duplicate need not say where the first try landed.
                    (_, Err(_)) => drop(tally.failure.get_or_insert(Code::OffsetNotAvailable.into())),
                }
            }
        }
        self.changed.notify_all();
    }

    /// The statistics are the only place where librdkafka shows a producer's id and epoch.
    pub(super) fn note_statistics(&self, json: impl FnOnce() -> String) {
        let parse = || {
            let statistics: serde_json::Value = serde_json::from_str(&json()).ok()?;
            let eos = statistics.get("eos").filter(|eos| eos["idemp_state"] == "Assigned")?;
            let epoch = eos["producer_epoch"].as_i64()?.try_into().ok()?;
            Some(FenceToken { producer_id: eos["producer_id"].as_i64()?, epoch })
        };
        let mut ledger = self.ledger.lock();
        if ledger.token.is_none() {
            ledger.token = parse();
            self.changed.notify_all();
        }
    }
}

pub(crate) struct Producer(Client);

impl Producer {
    pub(crate) fn new(config: &ClientConfig) -> Outcome<Self> {
        Client::new(config).map(Self)
    }

    pub(crate) fn client(&self) -> &Client {
        &self.0
    }

    /// The error after which this producer can send nothing more.
    pub(crate) fn fatal_failure(&self) -> Option<Failure> {
        self.0.0.fatal_error().map(|(code, text)| Failure { code, text })
    }

    /// The error behind `failure`. One that ends the producer or its transaction purges the queued records,
    /// whose own reports say only that. Call it only when giving up any transaction.
    pub(crate) fn cause_of(&self, failure: Failure) -> Failure {
        if !matches!(failure.code, Code::PurgeQueue | Code::PurgeInflight | Code::Fatal | Code::State) {
            return failure;
        }
        // A transaction that has failed gives its error to any call.
        let of_transaction =
            || self.begin().err().filter(|e| !matches!(e.code, Code::State | Code::NotConfigured));
        self.fatal_failure().or_else(of_transaction).unwrap_or(failure)
    }

    pub(crate) fn ship_to(&self, topic: &str) -> Outcome<Shipment<'_>> {
        let topic = self.0.topic(topic)?;
        let mut ledger = self.reports().ledger.lock();
        ledger.next_id += 1;
        Ok(Shipment { producer: self, topic, id: ledger.next_id, sent: 0 })
    }

    /// Fences every earlier producer with this one's transactional id.
    pub(crate) fn init_transactions(&self, limit: Duration) -> Outcome<FenceToken> {
        let started = Instant::now();
        // SAFETY: the client is live, and the error is ours. Each call resumes the last.
        let resume =
            || unsafe { take_error(sys::rd_kafka_init_transactions(self.0.ptr(), millis(INIT_RETRY))) };
        while let Err(failure) = resume() {
            if self.fatal_failure().is_some() || started.elapsed() > limit {
                return Err(failure);
            }
        }
        let Reports { ledger, changed } = self.reports();
        let mut ledger = ledger.lock();
        changed.wait_while_for(&mut ledger, |ledger| ledger.token.is_none(), limit);
        ledger.token.ok_or_else(|| Code::OperationTimedOut.into())
    }

    pub(crate) fn begin(&self) -> Outcome {
        // SAFETY: the client is live, and the error is ours.
        unsafe { take_error(sys::rd_kafka_begin_transaction(self.0.ptr())) }
    }

    pub(crate) fn commit(&self, limit: Duration) -> Outcome {
        // SAFETY: the client is live, and the error is ours.
        unsafe { take_error(sys::rd_kafka_commit_transaction(self.0.ptr(), millis(limit))) }
    }

    pub(crate) fn abort(&self, limit: Duration) -> Outcome {
        // SAFETY: the client is live, and the error is ours.
        unsafe { take_error(sys::rd_kafka_abort_transaction(self.0.ptr(), millis(limit))) }
    }

    fn reports(&self) -> &Reports {
        &self.0.0.context().reports
    }
}

/// Records for one topic whose fates are tallied together. Dropping it waits for them.
pub(crate) struct Shipment<'a> {
    producer: &'a Producer,
    topic: Owned<sys::rd_kafka_topic_t>,
    id: usize,
    sent: usize,
}

impl Shipment<'_> {
    /// Queues a copy of `write`. It waits for room only while none of its records has failed, so that an outage
    /// costs one time-out however long the batch.
    #[inline]
    pub(crate) fn send(&mut self, write: &Write<'_>, partition: u32, timestamp: i64) -> Outcome {
        loop {
            match self.try_send(write, partition, timestamp) {
                Err(Failure { code: Code::QueueFull, .. }) => {
                    self.tally().failure.map_or(Ok(()), Err)?;
                    let Reports { ledger, changed } = self.producer.reports();
                    changed.wait_for(&mut ledger.lock(), Duration::from_millis(1));
                }
                outcome => return outcome,
            }
        }
    }

    #[inline]
    fn try_send(&mut self, write: &Write<'_>, partition: u32, timestamp: i64) -> Outcome {
        let (value, value_len) = write.value.map_or((null(), 0), |value| (value.as_ptr(), value.len()));
        // SAFETY: each tag is followed by arguments of the types that it names, and the bytes are copied.
        // The headers pass to librdkafka only if the call succeeds.
        unsafe {
            let headers = if write.headers.0.is_empty() { null_mut() } else { sys::rd_kafka_headers_new(1) };
            for (name, value) in write.headers.iter() {
                let (name_len, value_len) = (name.len() as isize, value.len() as isize);
                sys::rd_kafka_header_add(
                    headers,
                    name.as_ptr().cast(),
                    name_len,
                    value.as_ptr().cast(),
                    value_len,
                );
            }
            #[rustfmt::skip]
            let queued = check(sys::rd_kafka_producev(
                self.producer.0.ptr(),
                RD_KAFKA_VTYPE_RKT, self.topic.ptr(),
                RD_KAFKA_VTYPE_PARTITION, partition as i32,
                RD_KAFKA_VTYPE_MSGFLAGS, sys::RD_KAFKA_MSG_F_COPY,
                RD_KAFKA_VTYPE_KEY, write.key.as_ptr(), write.key.len(),
                RD_KAFKA_VTYPE_VALUE, value, value_len,
                RD_KAFKA_VTYPE_TIMESTAMP, timestamp,
                RD_KAFKA_VTYPE_HEADERS, headers,
                RD_KAFKA_VTYPE_OPAQUE, std::ptr::without_provenance::<c_void>(self.id),
                RD_KAFKA_VTYPE_END,
            ));
            if queued.is_err() && !headers.is_null() {
                sys::rd_kafka_headers_destroy(headers);
            }
            queued?;
        }
        self.sent += 1;
        Ok(())
    }

    /// Waits for every record's report. `message.timeout.ms` bounds that.
    pub(crate) fn wait(&self) -> Tally {
        let Reports { ledger, changed } = self.producer.reports();
        let pending =
            |ledger: &mut Ledger| ledger.tallies.get(&self.id).map_or(0, |t| t.reported) < self.sent;
        if pending(&mut ledger.lock()) {
            // SAFETY: the client is live. While this runs, records do not linger for company.
            unsafe { sys::rd_kafka_flush(self.producer.0.ptr(), 1) };
        }
        changed.wait_while(&mut ledger.lock(), pending);
        Tally { maybe_stored: self.sent > 0, ..self.tally() }
    }

    fn tally(&self) -> Tally {
        self.producer.reports().ledger.lock().tallies.get(&self.id).cloned().unwrap_or_default()
    }
}

impl Drop for Shipment<'_> {
    fn drop(&mut self) {
        self.wait();
        self.producer.reports().ledger.lock().tallies.remove(&self.id);
    }
}
