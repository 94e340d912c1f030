//! Follows a topic: drives a consumer, and lets [`Progress`] judge what it brings.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use keyfold_log::{Error, Follower, Position, Record, Reset, Result, Step};
use keyfold_message::{Setting, message};

use crate::OpenTransaction;
use crate::native::{Code, Consumer, Failure, Fetched};
use crate::progress::{Progress, Survey};
use crate::stall::Stalls;
use crate::surveyor::{Report, Surveyor};
use crate::topic::Topic;

/// librdkafka adopts a recreated topic in silence, but only after a failed fetch and this back-off. So what
/// arrives within this long of a survey is from the topic that was surveyed, and the rest waits for the next.
const FETCH_BACKOFF: Duration = Duration::from_secs(1);
/// The most that one poll gives, counting each record as its bytes plus [`RECORD_WEIGHT`].
const POLL_BYTES: usize = 4 << 20;
const RECORD_WEIGHT: usize = 64;
/// How many reads in a row may outlast the topic's tombstones before the follower gives up.
const ATTEMPTS: u32 = 3;

const TUNING: [(&str, &str); 2] = [("fetch.queue.backoff.ms", "2"), ("fetch.wait.max.ms", "100")];

pub(crate) struct KafkaFollower {
    topic: Arc<Topic>,
    subset: Option<Vec<u32>>,
    /// The consumer's `isolation.level`.
    isolation: &'static str,
    progress: Progress,
    stalls: Stalls,
    position: Position,
    /// `None` until it is needed, and after a failure. A new one starts where `progress` is.
    consumer: Option<Consumer>,
    surveyor: Surveyor,
    /// When the last survey that was taken in had been asked for.
    surveyed: Instant,
    /// When the consumer last took messages.
    taken: Instant,
    /// What stops the reading, until a survey asked for after that instant succeeds.
    halt: Option<(Instant, Halt)>,
    /// Why the last survey was of no use. Every poll fails with it until another is.
    outage: Option<Error>,
    /// The reset that the next poll announces.
    reset: Option<Reset>,
    /// Resets since the last complete read.
    failed_reads: u32,
    in_batch: bool,
}

enum Halt {
    Failed(Error),
    /// The reading must start again.
    Void(Reset),
    /// The consumer's offset is no longer in its partition.
    OutOfRange,
    /// The consumer cannot find its partition. The next survey tells whether the topic is gone.
    Lost,
}

impl KafkaFollower {
    pub(crate) fn start(topic: &Arc<Topic>, from: Option<&Position>, subset: Option<&[u32]>) -> Result<Self> {
        let subset = subset.map(|subset| check_subset(topic, subset)).transpose()?;
        let Report { asked, survey } = Report::make(topic, subset.as_deref());
        let survey = survey?;
        check_whole(topic, &survey)?;
        let reset = from.and_then(|from| survey.objection_to(from, topic.log_id, topic.partitions()));
        let from = from.filter(|_| reset.is_none());
        Ok(Self {
            position: from.cloned().unwrap_or(Position { log_id: topic.log_id, ..Position::default() }),
            progress: Progress::new(survey, from),
            isolation: "read_committed",
            stalls: Stalls::default(),
            consumer: None,
            surveyor: Surveyor::start(Arc::clone(topic), subset.clone())?,
            topic: Arc::clone(topic),
            subset,
            surveyed: asked,
            taken: asked,
            halt: None,
            outage: None,
            reset,
            failed_reads: 0,
            in_batch: false,
        })
    }

    /// Also gives the records of open and aborted transactions. Call it before the first poll.
    pub(crate) fn uncommitted(self) -> Self {
        Self { isolation: "read_uncommitted", ..self }
    }

    fn take_in(&mut self, Report { asked, survey }: Report) -> Result<()> {
        let survey = survey?;
        let reset = match self.halt {
            Some((_, Halt::Void(reset))) => Some(reset),
            Some((_, Halt::OutOfRange)) => {
                let position = self.progress.position(self.topic.log_id);
                let overtaken = survey.spans.iter().any(|span| position.offset(span.partition) < span.start);
                Some(if overtaken { Reset::MissedRecords } else { Reset::OtherHistory })
            }
            _ => None,
        };
        if reset.is_some() {
            check_whole(&self.topic, &survey)?;
            self.check_attempts()?;
            self.progress = Progress::new(survey, None);
            self.reset = reset;
        } else {
            self.progress.adopt(&survey);
        }
        (self.surveyed, self.halt) = (asked, None);
        Ok(())
    }

    fn check_attempts(&mut self) -> Result<()> {
        self.failed_reads += 1;
        if self.failed_reads <= ATTEMPTS {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "the topic {:?} removes records faster than it can be read: raise its delete.retention.ms, or \
             its retention.ms if it is not compacted",
            self.topic.name
        )))
    }

    /// Gives `sink` what has arrived, and counts it in `given`.
    fn read(&mut self, sink: &mut dyn FnMut(Record<'_>), given: &mut usize) -> Result<(), Halt> {
        let (topic, progress) = (&self.topic, &mut self.progress);
        let consumer = match &mut self.consumer {
            Some(consumer) => consumer,
            none => {
                let required = [
                    ("fetch.error.backoff.ms", FETCH_BACKOFF.as_millis().to_string()),
                    ("isolation.level", self.isolation.into()),
                ];
                let make = |config: &_| Consumer::new(config, &topic.name, self.surveyor.relay());
                none.insert(topic.cluster.client(&TUNING, &required, make).map_err(Halt::Failed)?)
            }
        };
        consumer.start(progress.places()).map_err(|failure| halt_for(topic, 0, 0, failure))?;
        while *given < POLL_BYTES {
            if consumer.is_drained() {
                consumer.refill();
                self.taken = Instant::now();
            }
            let overdue = progress.is_overdue(topic.cluster.options.clock.now_ms());
            let unconfirmed = self.taken.saturating_duration_since(self.surveyed);
            if consumer.is_drained() {
                // Transaction markers move the consumer on, though it is given no message for them.
                if unconfirmed < FETCH_BACKOFF {
                    for (partition, offset) in consumer.positions() {
                        progress.skip_to(partition, offset, overdue).map_err(Halt::Void)?;
                    }
                }
                break;
            }
            if unconfirmed > FETCH_BACKOFF / 2 {
                self.surveyor.hurry(self.surveyed);
                if unconfirmed >= FETCH_BACKOFF {
                    break;
                }
            }
            while *given < POLL_BYTES {
                match consumer.next() {
                    None => break,
                    Some(Fetched::Record(record)) => {
                        if progress.read(record.partition, record.offset, overdue).map_err(Halt::Void)? {
                            let len = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
                            *given += RECORD_WEIGHT + len(record.key) + len(record.value);
                            sink(record);
                        }
                    }
                    Some(Fetched::End { partition, offset }) => {
                        self.stalls.note_end(partition, offset);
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

    fn tell_of_waits(&mut self) {
        let Some(on_wait) = &self.topic.cluster.options.on_wait else { return };
        for (partition, offset) in self.progress.awaited() {
            if self.stalls.is_due(partition, offset, Instant::now()) {
                on_wait(OpenTransaction { topic: self.topic.name.clone(), partition, offset });
            }
        }
    }

    fn publish(&mut self, step: Step) -> Step {
        self.position = self.progress.position(self.topic.log_id);
        (self.in_batch, self.failed_reads) = (false, 0);
        step
    }
}

impl Follower for KafkaFollower {
    fn poll(&mut self, sink: &mut dyn FnMut(Record<'_>)) -> Result<Step> {
        let news_since = self.halt.as_ref().map_or(self.surveyed, |(since, _)| *since);
        if let Some(report) = self.surveyor.take().filter(|report| report.asked >= news_since) {
            self.outage = self.take_in(report).err();
        }
        if let Some(reset) = self.reset.take() {
            self.position = Position { log_id: self.topic.log_id, ..Position::default() };
            self.in_batch = false;
            return Ok(Step::Reset(reset));
        }
        if let Some(error) = &self.outage {
            return Err(error.clone());
        }
        match &self.halt {
            Some((_, Halt::Failed(error))) => return Err(error.clone()),
            Some(_) => return Ok(Step::Idle),
            None => {}
        }
        if !self.in_batch && self.progress.settle() && self.progress.take_caught_up() {
            return Ok(self.publish(Step::CaughtUp));
        }
        let mut given = 0;
        if let Err(halt) = self.read(sink, &mut given) {
            self.consumer = None;
            let now = Instant::now();
            if matches!(halt, Halt::Void(_) | Halt::OutOfRange) {
                self.surveyor.hurry(now);
            }
            self.halt = Some((now, halt));
            if given == 0 {
                return self.poll(sink);
            }
        }
        self.in_batch |= given > 0;
        Ok(if self.progress.settle() && (self.in_batch || self.progress.has_left(&self.position)) {
            self.publish(Step::Commit)
        } else if given > 0 {
            Step::More
        } else {
            self.tell_of_waits();
            Step::Idle
        })
    }

    fn position(&self) -> &Position {
        &self.position
    }

    fn catch_up(&mut self) -> Result<()> {
        self.outage = self.take_in(Report::make(&self.topic, self.subset.as_deref())).err();
        self.outage.clone().map_or(Ok(()), Err)?;
        self.progress.ask();
        Ok(())
    }

    fn set_waker(&mut self, waker: Waker) -> Result<()> {
        self.surveyor.set_waker(waker);
        Ok(())
    }

    fn lag(&self) -> u64 {
        self.progress.lag()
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
        | Code::UnknownTopicId => Halt::Lost,
        _ => {
            let action = format!("read the topic {:?}", topic.name);
            Halt::Failed(topic.cluster.error(&topic.cluster.admin, &action, "Read", failure))
        }
    }
}

/// Refuses a topic that has lost records, unless the user allows it.
fn check_whole(topic: &Topic, survey: &Survey) -> Result<()> {
    match survey.spans.iter().find(|span| span.start > 0) {
        Some(span) if !topic.cluster.options.allow_partial => Err(Error::NeedsSetting(message!(
            format!(
                "the topic {:?} has lost the records before offset {} of partition {}, so rows may be missing: \
                 to read what is left, allow partial topics with ",
                topic.name, span.start, span.partition
            ),
            Setting::AllowPartial
        ))),
        _ => Ok(()),
    }
}

/// `subset` in order, each partition once.
fn check_subset(topic: &Topic, subset: &[u32]) -> Result<Vec<u32>> {
    let mut subset = subset.to_vec();
    subset.sort_unstable();
    subset.dedup();
    let has = |partition: u32| partition < topic.partitions();
    if let Some(&last) = subset.last().filter(|&&last| !has(last)) {
        topic.refresh()?;
        if !has(last) {
            let (name, count) = (&topic.name, topic.partitions());
            return Err(Error::Invalid(format!(
                "the topic {name:?} has no partition {last}: it has {count}"
            )));
        }
    }
    Ok(subset)
}
