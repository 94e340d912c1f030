//! One thread that asks the brokers about all of a store's followed topics, so that polling never waits for them.
//!
//! It has many requests in flight and blocks on none, so a topic in trouble delays no other. It also closes the
//! feeds and consumers that nobody reads, and it ends once there are none.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use keyfold_log::{Error, Result};
use parking_lot::{Mutex, MutexGuard};

use crate::cluster::{DESCRIBE, RETRY_PAUSE, is_down, is_lasting};
use crate::consumers::{ConsumerPool, Isolation};
use crate::feed::Feed;
use crate::futures::{Parker, WakerSlot, sleep};
use crate::native::{Code, Failure};
use crate::progress::Survey;
use crate::survey::{self, Finding};
use crate::topic::{ABSENCE, Topic};

/// How often the thread looks for work. A topic whose tombstones last only seconds is surveyed each time.
const TICK: Duration = Duration::from_millis(250);
const BRIEF_TOMBSTONES: Duration = Duration::from_secs(10);
/// Any other is surveyed at the first tick after this, which is before its last survey is too old to vouch for records.
const INTERVAL: Duration = Duration::from_millis(600);
/// A follower that has not been polled for this long is no longer surveyed, and loses what was fetched for it.
const NEGLECT: Duration = Duration::from_secs(3);
/// The most topics in one request. librdkafka's work on a request grows with the square of their number.
const BATCH: usize = 128;

/// One survey, or the failure of several attempts at one.
pub(crate) struct Report {
    pub(crate) asked: Instant,
    pub(crate) ended: Instant,
    pub(crate) survey: Result<Survey>,
}

#[derive(Default)]
pub(crate) struct Surveyor {
    consumers: Arc<ConsumerPool>,
    agenda: Mutex<Agenda>,
    parker: Arc<Parker>,
}

#[derive(Default)]
struct Agenda {
    subjects: Vec<Weak<Subject>>,
    /// Those to survey now, and not at their next turn.
    hurried: Vec<Arc<Subject>>,
    has_thread: bool,
}

/// What the surveyor keeps for one follower.
struct Subject {
    topic: Arc<Topic>,
    subset: Option<Vec<u32>>,
    waker: Arc<WakerSlot>,
    feed: Mutex<Feed>,
    status: Mutex<SurveyStatus>,
}

#[derive(Default)]
struct SurveyStatus {
    report: Option<Report>,
    /// When the first report since the follower's last poll was made.
    untaken_since: Option<Instant>,
    /// When the latest attempt ended.
    ended: Option<Instant>,
    /// When the latest attempt began.
    begun: Option<Instant>,
    is_under_way: bool,
    is_hurried: bool,
    /// When the attempts began to fail, and to find no topic.
    failing_since: Option<Instant>,
    missing_since: Option<Instant>,
    leaderless: Option<u32>,
}

impl Surveyor {
    /// Surveys `subset` of a topic, or else all of it, for as long as the registration is kept and polled.
    pub(crate) fn register(
        self: &Arc<Self>,
        topic: &Arc<Topic>,
        subset: Option<Vec<u32>>,
        isolation: Isolation,
    ) -> Result<Registration> {
        let waker = Arc::<WakerSlot>::default();
        let feed = Mutex::new(Feed::new(Arc::clone(&self.consumers), isolation, Arc::clone(&waker)));
        let subject =
            Arc::new(Subject { topic: Arc::clone(topic), subset, waker, feed, status: Mutex::default() });
        let mut agenda = self.agenda.lock();
        if !agenda.has_thread {
            let (surveyor, parker) = (Arc::downgrade(self), Arc::clone(&self.parker));
            let spawned = std::thread::Builder::new()
                .name("keyfold-survey".into())
                .spawn(move || run(&surveyor, &parker));
            spawned.map_err(|cause| Error::Unavailable(format!("cannot start a thread: {cause}")))?;
            agenda.has_thread = true;
        }
        agenda.subjects.push(Arc::downgrade(&subject));
        Ok(Registration { surveyor: Arc::clone(self), subject })
    }

    fn enqueue(&self, subject: &Arc<Subject>) {
        self.agenda.lock().hurried.push(Arc::clone(subject));
        self.parker.unpark();
    }

    /// Closes what is unused, and gives the subjects whose turn it is. `None` means that the thread must end.
    fn tick(&self) -> Option<Vec<Arc<Subject>>> {
        let has_consumers = self.consumers.close_unused();
        let mut agenda = self.agenda.lock();
        agenda.subjects.retain(|subject| subject.strong_count() > 0);
        if agenda.subjects.is_empty() && !has_consumers {
            agenda.has_thread = false;
            return None;
        }
        let mut subjects = Vec::from_iter(agenda.subjects.iter().filter_map(Weak::upgrade));
        drop(agenda);
        for mut feed in subjects.iter().filter_map(|subject| subject.feed.try_lock()) {
            if feed.idle_time() > NEGLECT {
                feed.close();
            }
        }
        subjects.retain(|subject| subject.is_due());
        Some(subjects)
    }
}

fn run(owner: &Weak<Surveyor>, parker: &Arc<Parker>) {
    let waker = Waker::from(Arc::clone(parker));
    let mut under_way = Vec::<Pin<Box<dyn Future<Output = ()>>>>::new();
    let mut next_tick = Instant::now() + TICK;
    while let Some(surveyor) = owner.upgrade() {
        // The hurried go first and apart, so that they wait for no routine survey.
        let mut rounds = vec![std::mem::take(&mut surveyor.agenda.lock().hurried)];
        if Instant::now() >= next_tick {
            let Some(due) = surveyor.tick() else { return };
            rounds.push(due);
            next_tick = Instant::now() + TICK;
        }
        for mut subjects in rounds {
            subjects.retain(|subject| subject.begin());
            for batch in subjects.chunks(BATCH) {
                under_way.push(Box::pin(survey_batch(Weak::clone(owner), batch.to_vec())));
            }
        }
        drop(surveyor);
        under_way.retain_mut(|batch| batch.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        let pause = next_tick.saturating_duration_since(Instant::now());
        parker.park(if under_way.is_empty() { pause } else { pause.min(RETRY_PAUSE) });
    }
}

/// Makes one attempt for each of `subjects`, and soon another for those that failed and have time left.
async fn survey_batch(surveyor: Weak<Surveyor>, subjects: Vec<Arc<Subject>>) {
    let enqueue = |subject| surveyor.upgrade().iter().for_each(|surveyor| surveyor.enqueue(subject));
    let targets = Vec::from_iter(subjects.iter().map(|subject| (&*subject.topic, subject.subset.as_deref())));
    let retries = Mutex::new(Vec::new());
    let found = |at: usize, finding| match subjects[at].conclude(finding) {
        NextAttempt::Now => enqueue(&subjects[at]),
        NextAttempt::Soon => retries.lock().push(&subjects[at]),
        NextAttempt::InTurn => {}
    };
    survey::attempt(&subjects[0].topic.cluster, &targets, found).await;
    if !retries.lock().is_empty() {
        sleep(RETRY_PAUSE).await;
        retries.into_inner().into_iter().for_each(enqueue);
    }
}

enum NextAttempt {
    Now,
    Soon,
    InTurn,
}

impl Subject {
    fn is_due(&self) -> bool {
        let is_brief = self.topic.retention().tombstone_life.is_some_and(|life| life < BRIEF_TOMBSTONES);
        let status = self.status.lock();
        let is_wanted = status.untaken_since.is_none_or(|since| since.elapsed() < NEGLECT);
        is_wanted && status.begun.is_some_and(|begun| is_brief || begun.elapsed() > INTERVAL)
    }

    /// Marks the start of an attempt, unless one is under way.
    fn begin(&self) -> bool {
        let mut status = self.status.lock();
        if status.is_under_way {
            return false;
        }
        // Failures from before a pause in the surveys say nothing about the time since.
        if status.ended.is_some_and(|ended| ended.elapsed() > NEGLECT) {
            status.failing_since = None;
        }
        (status.is_under_way, status.is_hurried, status.begun) = (true, false, Some(Instant::now()));
        true
    }

    /// Ends an attempt, and reports it unless it failed in a way that another may mend in time.
    fn conclude(&self, finding: Finding) -> NextAttempt {
        let (topic, cluster) = (&self.topic, &self.topic.cluster);
        let mut status = self.status.lock();
        let asked = status.begun.unwrap_or_else(Instant::now);
        let (failing_since, missing_since) = (status.failing_since.take(), status.missing_since.take());
        let ended = *status.ended.insert(Instant::now());
        (status.is_under_way, status.leaderless) = (false, None);
        let fail = |status: &mut SurveyStatus, failure: Failure| {
            let since = *status.failing_since.insert(failing_since.unwrap_or(asked));
            let is_late =
                since.elapsed() >= cluster.read_limit || is_down(&cluster.admin, cluster.read_limit);
            (is_late || is_lasting(failure.code))
                .then(|| Err(cluster.error(&cluster.admin, &topic.reaching(), DESCRIBE, failure)))
        };
        let survey = match finding {
            Finding::Survey(survey) => Some(Ok(survey)),
            Finding::Missing => {
                let since = *status.missing_since.insert(missing_since.unwrap_or(asked));
                (since.elapsed() > ABSENCE).then(|| Err(Error::Dropped { name: topic.name.clone() }))
            }
            Finding::Leaderless(partition) => {
                status.leaderless = Some(partition);
                let text = format!("its partition {partition} has no leader");
                fail(&mut status, Failure { code: Code::LeaderNotAvailable, text })
            }
            Finding::Failed(failure) => fail(&mut status, failure),
        };
        let Some(survey) = survey else { return NextAttempt::Soon };
        status.report = Some(Report { asked, ended, survey });
        status.untaken_since.get_or_insert(ended);
        let next = if status.is_hurried { NextAttempt::Now } else { NextAttempt::InTurn };
        drop(status);
        self.waker.wake();
        next
    }
}

/// A follower's side of its surveys and its feed.
pub(crate) struct Registration {
    surveyor: Arc<Surveyor>,
    subject: Arc<Subject>,
}

impl Registration {
    /// Has a survey made, and waits for it.
    pub(crate) fn first_report(&self) -> Result<Report> {
        let topic = &self.subject.topic;
        let report = poll_fn(|context| {
            self.set_waker(context.waker());
            self.take().map_or(Poll::Pending, Poll::Ready)
        });
        self.hurry(Instant::now());
        Ok(topic.cluster.wait(&topic.reaching(), report)?)
    }

    /// The newest report that has not been taken.
    pub(crate) fn take(&self) -> Option<Report> {
        let mut status = self.subject.status.lock();
        status.untaken_since = None;
        status.report.take()
    }

    /// Has a survey made without a pause, unless one has begun after `since`.
    pub(crate) fn hurry(&self, since: Instant) {
        let mut status = self.subject.status.lock();
        if status.begun.is_none_or(|begun| begun <= since) && !std::mem::replace(&mut status.is_hurried, true)
        {
            drop(status);
            self.surveyor.enqueue(&self.subject);
        }
    }

    /// What keeps the surveys from succeeding, if that is known. It completes "waiting for".
    pub(crate) fn obstacle(&self) -> Option<String> {
        let Topic { cluster, name, .. } = &*self.subject.topic;
        if cluster.admin.outage().is_some() {
            return Some(cluster.unreachable());
        }
        let partition = self.subject.status.lock().leaderless?;
        Some(format!("partition {partition} of the topic {name:?} to have a leader"))
    }

    /// Has `waker` woken by each report, and when records arrive.
    pub(crate) fn set_waker(&self, waker: &Waker) {
        self.subject.waker.set(waker);
    }

    pub(crate) fn feed(&self) -> MutexGuard<'_, Feed> {
        self.subject.feed.lock()
    }
}

impl Drop for Registration {
    /// A survey that is under way keeps the subject for a while, but the next follower needs its partitions now.
    fn drop(&mut self) {
        self.feed().close();
    }
}
