//! Follows a topic: joins its surveys and its records, and lets [`Progress`] judge them. Only starting one waits.

use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use keyfold_log::{Error, Follower, Position, Record, Reset, Result, Step};
use keyfold_message::{Setting, message};

use crate::cluster::is_down;
use crate::consumers::Isolation;
use crate::feed::{Halt, Reading};
use crate::progress::{Progress, Survey};
use crate::stall::{Stalls, WORTH_TELLING};
use crate::surveyor::{Registration, Report, Surveyor};
use crate::topic::Topic;

/// How many reads in a row may outlast the topic's tombstones before the follower gives up.
const ATTEMPTS: u32 = 3;

pub(crate) struct KafkaFollower {
    topic: Arc<Topic>,
    registration: Registration,
    progress: Progress,
    stalls: Stalls,
    position: Position,
    /// When the last survey that was taken in had been asked for.
    surveyed: Instant,
    /// When a catch-up was asked for, until a survey that began after that gives the ends to reach.
    catch_up_asked: Option<Instant>,
    /// Whether the user has been told that this survey is slow to come.
    is_delay_reported: bool,
    /// What stops the reading, until a survey asked for after that instant succeeds.
    halt: Option<(Instant, Halt)>,
    /// Why the last survey was of no use. Every poll fails with it until a survey succeeds or a catch-up is asked for.
    outage: Option<Error>,
    /// The reset that the next poll announces.
    reset: Option<Reset>,
    /// Resets since the last complete read.
    failed_reads: u32,
    in_batch: bool,
}

impl KafkaFollower {
    pub(crate) fn start(
        surveyor: &Arc<Surveyor>,
        topic: &Arc<Topic>,
        from: Option<&Position>,
        subset: Option<&[u32]>,
        isolation: Isolation,
    ) -> Result<Self> {
        let subset = subset.map(|subset| check_subset(topic, subset)).transpose()?;
        let registration = surveyor.register(topic, subset, isolation)?;
        let Report { asked, survey, .. } = registration.first_report()?;
        let survey = survey?;
        check_whole(topic, &survey)?;
        let reset = from.and_then(|from| survey.objection_to(from, topic.log_id, topic.partitions()));
        let from = from.filter(|_| reset.is_none());
        Ok(Self {
            position: from.cloned().unwrap_or(Position { log_id: topic.log_id, ..Position::default() }),
            progress: Progress::new(survey, from),
            stalls: Stalls::default(),
            registration,
            topic: Arc::clone(topic),
            surveyed: asked,
            catch_up_asked: None,
            is_delay_reported: false,
            halt: None,
            outage: None,
            reset,
            failed_reads: 0,
            in_batch: false,
        })
    }

    /// A survey must have begun after the last halt to be of use. A failure counts if it came after the last request
    /// to catch up, so callers share an attempt that was already under way.
    fn is_news(&self, report: &Report) -> bool {
        match report.survey {
            Ok(_) => self.halt.as_ref().is_none_or(|(since, _)| report.asked > *since),
            Err(_) => self.catch_up_asked.is_none_or(|asked| report.ended >= asked),
        }
    }

    fn take_in(&mut self, Report { asked, survey, .. }: Report) -> Result<()> {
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
            (self.progress, self.stalls) = (Progress::new(survey, None), Stalls::default());
            self.reset = reset;
        } else {
            self.progress.adopt(&survey);
        }
        if self.catch_up_asked.take_if(|since| asked > *since).is_some() {
            self.progress.ask();
            self.is_delay_reported = false;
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

    /// Gives `sink` what has arrived, and says whether there was anything.
    fn read(&mut self, sink: &mut dyn FnMut(Record<'_>)) -> bool {
        let Self { topic, progress, stalls, surveyed, .. } = self;
        let mut reading =
            Reading { topic, progress, stalls, surveyed: *surveyed, given: 0, needs_survey: None };
        let outcome = self.registration.feed().read(&mut reading, sink);
        let Reading { given, needs_survey, .. } = reading;
        if let Err(halt) = outcome {
            let now = Instant::now();
            if matches!(halt, Halt::Void(_) | Halt::OutOfRange) {
                self.registration.hurry(now);
            }
            self.halt = Some((now, halt));
        } else if let Some(since) = needs_survey {
            self.registration.hurry(since);
        }
        given > 0
    }

    fn report_long_waits(&mut self) {
        if self.catch_up_asked.is_some_and(|asked| asked.elapsed() >= WORTH_TELLING)
            && !std::mem::replace(&mut self.is_delay_reported, true)
        {
            self.topic.cluster.report_wait(&self.awaited_survey());
        }
        for (partition, offset) in self.progress.awaited() {
            if self.stalls.is_due(partition, offset, Instant::now()) {
                self.topic.cluster.report_wait(&open_transaction(&self.topic, partition, offset));
            }
        }
    }

    /// Completes "waiting for", of a survey.
    fn awaited_survey(&self) -> String {
        self.registration.obstacle().unwrap_or_else(|| self.topic.cluster.awaited(&self.topic.reaching()))
    }

    fn publish(&mut self, step: Step) -> Step {
        self.position = self.progress.position(self.topic.log_id);
        (self.in_batch, self.failed_reads) = (false, 0);
        step
    }
}

impl Follower for KafkaFollower {
    fn poll(&mut self, sink: &mut dyn FnMut(Record<'_>)) -> Result<Step> {
        if let Some(report) = self.registration.take().filter(|report| self.is_news(report)) {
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
        let may_prove = !self.in_batch && self.catch_up_asked.is_none();
        if may_prove && self.progress.settle() && self.progress.take_caught_up() {
            return Ok(self.publish(Step::CaughtUp));
        }
        let has_given = self.read(sink);
        if self.halt.is_some() && !has_given {
            return self.poll(sink);
        }
        self.in_batch |= has_given;
        Ok(if self.progress.settle() && (self.in_batch || self.progress.has_left(&self.position)) {
            self.publish(Step::Commit)
        } else if has_given {
            Step::More
        } else {
            self.report_long_waits();
            Step::Idle
        })
    }

    fn position(&self) -> &Position {
        &self.position
    }

    /// A failure comes from a later poll. Asking again before the proof puts the proof off until a later survey.
    fn catch_up(&mut self) -> Result<()> {
        if let Some(dropped @ Error::Dropped { .. }) = &self.outage {
            return Err(dropped.clone());
        }
        // The caller gets the outcome of a new attempt, unless that is known already.
        let cluster = &self.topic.cluster;
        self.outage.take_if(|_| !is_down(&cluster.admin, cluster.read_limit));
        if let Some((_, failed @ Halt::Failed(_))) = &mut self.halt {
            *failed = Halt::UntilSurveyed;
        }
        self.registration.hurry(*self.catch_up_asked.insert(Instant::now()));
        Ok(())
    }

    fn set_waker(&mut self, waker: Waker) -> Result<()> {
        self.registration.set_waker(&waker);
        Ok(())
    }

    fn lag(&self) -> u64 {
        self.progress.lag()
    }

    fn waiting_for(&self) -> Option<String> {
        let hidden = self.progress.awaited().find(|&(partition, next)| self.stalls.ends_at(partition, next));
        (self.registration.obstacle())
            .or_else(|| hidden.map(|(partition, offset)| open_transaction(&self.topic, partition, offset)))
            .or_else(|| self.catch_up_asked.map(|_| self.awaited_survey()))
    }
}

fn open_transaction(Topic { name, .. }: &Topic, partition: u32, offset: u64) -> String {
    format!("a transaction that is open at offset {offset} of partition {partition} of the topic {name:?}")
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
