//! Brings one follower's records, from whichever shared consumer suits how far behind it is.

use std::sync::Arc;
use std::time::{Duration, Instant};

use keyfold_log::{Error, Record, Reset};

use crate::consumers::{ConsumerPool, FETCH_BACKOFF, Isolation, Lease, Pace};
use crate::futures::WakerSlot;
use crate::native::{Code, Failure, Fetched, PartitionReader};
use crate::progress::Progress;
use crate::stall::Stalls;
use crate::topic::Topic;

/// The most that one poll gives, counting each record as its bytes plus [`RECORD_WEIGHT`].
const POLL_BYTES: usize = 4 << 20;
const RECORD_WEIGHT: usize = 64;
/// A poll that gives this much may have found its queue full.
const BURST_BYTES: usize = 256 << 10;
/// A follower that is this many records behind is worth a large queue.
const BULK_LAG: u64 = 20_000;
/// A follower moves to long polling once it has been neither new, far behind nor in a burst for this long.
const CALM: Duration = Duration::from_secs(1);

/// Why reading has stopped.
pub(crate) enum Halt {
    Failed(Error),
    /// The reading must start again.
    Void(Reset),
    /// The consumer's offset is no longer in its partition.
    OutOfRange,
    /// The next survey tells whether to go on. For example, the consumer cannot find its partition.
    UntilSurveyed,
}

/// What one poll reads into.
pub(crate) struct Reading<'a> {
    pub(crate) topic: &'a Topic,
    pub(crate) progress: &'a mut Progress,
    pub(crate) stalls: &'a mut Stalls,
    /// When the latest survey that found the topic was asked for.
    pub(crate) surveyed: Instant,
    /// The weight of the records that were given.
    pub(crate) given: usize,
    /// Set if records are held back until a survey that begins after this time.
    pub(crate) needs_survey: Option<Instant>,
}

/// A follower's partitions on one consumer.
struct Assignment {
    // The partitions are stopped before their lease is given back.
    reader: PartitionReader,
    lease: Lease,
    /// When the reader first had anything, and when it last took messages.
    first_heard: Option<Instant>,
    taken: Instant,
}

pub(crate) struct Feed {
    pool: Arc<ConsumerPool>,
    isolation: Isolation,
    waker: Arc<WakerSlot>,
    /// `None` until it is needed, and after a failure. A new one starts where the follower's progress is.
    current: Option<Assignment>,
    /// The one before, which goes on until `current` has started, so that no record is late for the move.
    /// [`Progress`] drops the records that both bring.
    previous: Option<Assignment>,
    busy_at: Instant,
    read_at: Instant,
}

impl Feed {
    pub(crate) fn new(pool: Arc<ConsumerPool>, isolation: Isolation, waker: Arc<WakerSlot>) -> Self {
        let now = Instant::now();
        Self { pool, isolation, waker, current: None, previous: None, busy_at: now, read_at: now }
    }

    /// How long ago it was last read.
    pub(crate) fn idle_time(&self) -> Duration {
        self.read_at.elapsed()
    }

    /// Stops fetching, and frees what was fetched. The next read starts again.
    pub(crate) fn close(&mut self) {
        (self.current, self.previous) = (None, None);
    }

    /// Gives `sink` what has arrived. It never waits for the brokers.
    pub(crate) fn read(
        &mut self,
        reading: &mut Reading<'_>,
        sink: &mut dyn FnMut(Record<'_>),
    ) -> Result<(), Halt> {
        let outcome = self.assign(reading).and_then(|()| {
            self.current.iter_mut().chain(&mut self.previous).try_for_each(|from| from.read(reading, sink))
        });
        self.read_at = Instant::now();
        if reading.given >= BURST_BYTES {
            self.busy_at = self.read_at;
        }
        if let Err(halt) = &outcome {
            if matches!(halt, Halt::OutOfRange | Halt::UntilSurveyed) {
                self.current.iter().chain(&self.previous).for_each(|from| from.lease.bar_topic());
            }
            self.close();
        } else if self.current.as_ref().is_some_and(|current| current.is_confirmed(reading.surveyed)) {
            self.previous = None;
        }
        outcome
    }

    /// Moves to the consumer that suits the follower now.
    fn assign(&mut self, Reading { topic, progress, stalls, .. }: &Reading<'_>) -> Result<(), Halt> {
        if self.current.as_ref().is_some_and(|it| it.lease.partition_count() != progress.places().count()) {
            self.close();
        }
        let readable = progress.lags().filter(|&(partition, next, _)| !stalls.ends_at(partition, next));
        let is_far_behind = readable.map(|(.., lag)| lag).sum::<u64>() >= BULK_LAG;
        let now = self.current.as_ref().map(|current| current.lease.pace());
        if is_far_behind || now.is_none() {
            self.busy_at = Instant::now();
        }
        let pace = match now {
            _ if self.busy_at.elapsed() >= CALM => Pace::LongPoll,
            Some(Pace::Bulk) => Pace::Bulk,
            _ if is_far_behind && self.pool.has_room_for_bulk() => Pace::Bulk,
            _ => Pace::Prompt,
        };
        if now == Some(pace) || self.previous.is_some() {
            return Ok(());
        }
        let places = Vec::from_iter(progress.places());
        let partitions = places.iter().map(|&(partition, _)| partition).collect();
        let lease = self.pool.lease(topic, partitions, pace, self.isolation).map_err(Halt::Failed)?;
        let reader = PartitionReader::start(lease.client(), &topic.name, &places, Arc::clone(&self.waker));
        let reader = reader.map_err(|failure| halt_for(topic, 0, 0, failure))?;
        self.previous =
            self.current.replace(Assignment { reader, lease, first_heard: None, taken: Instant::now() });
        Ok(())
    }
}

impl Assignment {
    /// Whether what was taken is known to come from the follower's topic, and not from a later one of that name.
    ///
    /// The consumer looks the name up before it gives anything, so a survey after that vouches for its choice.
    /// It changes over to a later topic in silence, but only after a failed fetch and [`FETCH_BACKOFF`].
    fn is_confirmed(&self, surveyed: Instant) -> bool {
        self.first_heard.is_some_and(|heard| surveyed > heard) && self.taken < surveyed + FETCH_BACKOFF
    }

    fn read(&mut self, reading: &mut Reading<'_>, sink: &mut dyn FnMut(Record<'_>)) -> Result<(), Halt> {
        let Reading { topic, progress, stalls, surveyed, given, needs_survey } = reading;
        while *given < POLL_BYTES {
            if self.reader.is_drained() {
                self.reader.refill();
                self.taken = Instant::now();
            }
            // Transaction markers move the reader on, though it is given no message for them.
            let positions = self.reader.is_drained().then(|| self.reader.positions());
            let is_ahead = |&(partition, offset): &(u32, u64)| progress.is_before(partition, offset);
            if positions.as_ref().is_some_and(|positions| !positions.iter().any(is_ahead)) {
                break;
            }
            let first_heard = *self.first_heard.get_or_insert_with(Instant::now);
            if !self.is_confirmed(*surveyed) {
                *needs_survey = (*needs_survey).max(Some(first_heard.max(*surveyed)));
                break;
            }
            let overdue = progress.is_overdue(topic.cluster.options.clock.now_ms());
            if let Some(positions) = positions {
                let skip = |(partition, offset)| progress.skip_to(partition, offset, overdue);
                return positions.into_iter().try_for_each(skip).map_err(Halt::Void);
            }
            while *given < POLL_BYTES {
                match self.reader.next() {
                    None => break,
                    Some(Fetched::Record(record)) => {
                        if progress.read(record.partition, record.offset, overdue).map_err(Halt::Void)? {
                            let len = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
                            *given += RECORD_WEIGHT + len(record.key) + len(record.value);
                            sink(record);
                        }
                    }
                    Some(Fetched::End { partition, offset }) => {
                        stalls.note_end(partition, offset);
                        progress.skip_to(partition, offset, overdue).map_err(Halt::Void)?;
                    }
                    Some(Fetched::Failed { partition, offset, failure }) => {
                        return Err(halt_for(topic, partition, offset, failure));
                    }
                }
            }
        }
        Ok(())
    }
}

fn halt_for(topic: &Topic, partition: u32, offset: u64, failure: Failure) -> Halt {
    match failure.code {
        Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation => Halt::OutOfRange,
        Code::BadMessage | Code::BadCompression | Code::InvalidMessage | Code::NotImplemented => {
            let file = format!("partition {partition} of the topic {}", topic.name).into();
            Halt::Failed(Error::Damaged { file, offset, cause: failure.text })
        }
        Code::UnknownTopic
        | Code::UnknownTopicOrPartition
        | Code::UnknownPartition
        | Code::UnknownTopicId => Halt::UntilSurveyed,
        _ => {
            let action = format!("read the topic {:?}", topic.name);
            Halt::Failed(topic.cluster.error(&topic.cluster.admin, &action, "Read", failure))
        }
    }
}
