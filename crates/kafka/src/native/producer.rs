//! Sends records, and waits to hear what became of them.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use keyfold_log::{FenceToken, Position, Write};
use keyfold_runtime::Interrupted;
use rdkafka::ClientConfig;
use sys::rd_kafka_vtype_t::*;

use super::reports::{Deliveries, Ledger, Reports};
use super::{Client, Code, Failure, Outcome, Owned, check, millis, sys, take_error};
use crate::futures::Slices;

/// A broker that is aborting the last holder's open transaction says to ask again. librdkafka would wait half a
/// second, but asks at once when its call is resumed, unless a request is in flight.
const INIT_RETRY: Duration = Duration::from_millis(25);
/// A shipment has about this many records in flight at most, so one that is stuck cannot fill a shared producer.
const MOST_IN_FLIGHT: usize = 100_000;
/// A shipment compares itself with that limit once in this many records.
const CHECK_EVERY: usize = 4096;

/// Why a call that waits for the brokers ended early.
pub(crate) enum Stop {
    Failed(Failure),
    Interrupted(Interrupted),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<Interrupted> for Stop {
    fn from(interrupted: Interrupted) -> Self {
        Self::Interrupted(interrupted)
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
        self.0.rdkafka().fatal_error().map(|(code, text)| Failure { code, text })
    }

    /// The error behind `failure`. One that ends the producer or its transaction purges the queued records,
    /// whose own reports say only that. Call it only when giving up any transaction.
    pub(crate) fn cause_of(&self, failure: Failure) -> Failure {
        if !matches!(failure.code, Code::PurgeQueue | Code::PurgeInflight | Code::Fatal | Code::State) {
            return failure;
        }
        self.fatal_failure().or_else(|| self.transaction_failure()).unwrap_or(failure)
    }

    /// A transaction that has failed gives its error to any call. Outside a transaction, this begins one.
    fn transaction_failure(&self) -> Option<Failure> {
        self.begin().err().filter(|failure| !matches!(failure.code, Code::State | Code::NotConfigured))
    }

    pub(crate) fn ship_to<S: Slices>(&self, topic: &str, slices: S) -> Outcome<Shipment<'_, S>> {
        let topic = self.0.topic(topic)?;
        let mut ledger = self.reports().ledger.lock();
        ledger.next_id += 1;
        let id = ledger.next_id;
        ledger.shipments.insert(id, Deliveries::default());
        Ok(Shipment { producer: self, topic, id, sent: 0, slices })
    }

    /// Fences every earlier producer with this one's transactional id.
    pub(crate) fn init_transactions(
        &self,
        limit: Duration,
        mut slices: impl Slices,
    ) -> Result<FenceToken, Stop> {
        let started = Instant::now();
        // SAFETY: the client is live, and the error is ours. Each call resumes the last.
        let resume =
            || unsafe { take_error(sys::rd_kafka_init_transactions(self.0.ptr(), millis(INIT_RETRY))) };
        while let Err(failure) = resume() {
            if self.fatal_failure().is_some() || started.elapsed() > limit {
                return Err(failure.into());
            }
            slices()?;
        }
        let (Reports { ledger, changed }, started) = (self.reports(), Instant::now());
        while started.elapsed() < limit {
            let (slice, mut ledger) = (slices()?, ledger.lock());
            changed.wait_while_for(&mut ledger, |ledger| ledger.token.is_none(), slice);
            if let Some(token) = ledger.token {
                return Ok(token);
            }
        }
        Err(Stop::Failed(Code::OperationTimedOut.into()))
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

    /// Aborts the open transaction once its records have landed. It fails if one did not land, since aborting
    /// may then raise the producer's epoch.
    pub(crate) fn roll_back(&self, limit: Duration) -> Outcome {
        // SAFETY: the client is live.
        let landed = check(unsafe { sys::rd_kafka_flush(self.0.ptr(), millis(limit)) });
        let landed = landed.and_then(|()| self.transaction_failure().map_or(Ok(()), Err));
        landed.and(self.abort(limit))
    }

    fn reports(&self) -> &Reports {
        &self.0.events().reports
    }
}

/// Records for one topic whose delivery is waited for together. If it is dropped early, they are still sent.
pub(crate) struct Shipment<'a, S> {
    producer: &'a Producer,
    topic: Owned<sys::rd_kafka_topic_t>,
    id: usize,
    sent: usize,
    slices: S,
}

impl<S: Slices> Shipment<'_, S> {
    /// Queues a copy of `write`. It waits for room only while none of its records has failed, so that an outage
    /// costs one time-out however long the batch.
    #[inline]
    pub(crate) fn send(&mut self, write: &Write<'_>, partition: u32, timestamp: i64) -> Result<(), Stop> {
        if self.sent >= MOST_IN_FLIGHT && self.sent.is_multiple_of(CHECK_EVERY) {
            self.wait_for_reports(self.sent - MOST_IN_FLIGHT)?;
        }
        loop {
            match self.try_send(write, partition, timestamp) {
                Err(Failure { code: Code::QueueFull, .. }) => {
                    self.wait_for_reports(0)?;
                    (self.slices)()?;
                    let Reports { ledger, changed } = self.producer.reports();
                    changed.wait_for(&mut ledger.lock(), Duration::from_millis(1));
                }
                outcome => return Ok(outcome?),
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

    /// Whether any record was handed to librdkafka. Its own "not persisted" is not to be trusted: it says that
    /// of a record that a leader stored and replicated just before it lost its partition.
    pub(crate) fn may_be_stored(&self) -> bool {
        self.sent > 0
    }

    /// Waits for every record's report, which `message.timeout.ms` bounds. It gives the position past them all.
    pub(crate) fn flush(&mut self) -> Result<Position, Stop> {
        let ledger = &self.producer.reports().ledger;
        if ledger.lock().shipments[&self.id].reported < self.sent {
            // SAFETY: the client is live. While this runs, records are sent without lingering.
            unsafe { sys::rd_kafka_flush(self.producer.0.ptr(), 1) };
        }
        self.wait_for_reports(self.sent)?;
        Ok(ledger.lock().shipments[&self.id].end.clone())
    }

    /// Waits until `count` records have been reported, and then fails if any did.
    fn wait_for_reports(&mut self, count: usize) -> Result<(), Stop> {
        let (Reports { ledger, changed }, id) = (self.producer.reports(), self.id);
        let is_pending = |ledger: &mut Ledger| ledger.shipments[&id].reported < count;
        while is_pending(&mut ledger.lock()) {
            let slice = (self.slices)()?;
            changed.wait_while_for(&mut ledger.lock(), is_pending, slice);
        }
        ledger.lock().shipments[&id].failure.clone().map_or(Ok(()), |failure| Err(failure.into()))
    }
}

impl<S> Drop for Shipment<'_, S> {
    fn drop(&mut self) {
        self.producer.reports().ledger.lock().shipments.remove(&self.id);
    }
}
