//! The state of one admitted connection: bytes and events go in, and bytes come out. It does no I/O.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use keyfold_table::{Result, Snapshot};
use smallvec::SmallVec;
use tokio::sync::mpsc::UnboundedSender;

use super::committer::Submission;
use super::order::{Effect, Order, Ticket};
use super::shared::{Attached, Attachments, Lane, Shared};
use super::streams::{Parts, Source, StreamKey, Streams};
use super::upload::Uploads;
use crate::access::Access;
use crate::protocol::frame::{self, Frame, FrameError, Inbox, Outbox};
use crate::protocol::{Answer, Call, Encode, Request, Welcome};

/// Nothing more is read or produced while this many bytes wait to be sent.
const OUTBOX_BYTES: usize = 256 << 10;
/// Nothing more is read while writes of this weight wait to be committed.
const WRITE_BYTES: usize = 16 << 20;
/// Nothing more is read while this many requests wait for threads.
const MOST_JOBS: usize = 32;
const LONGEST_READ_REQUEST: usize = 16 << 20;
const LONGEST_WRITE_REQUEST: usize = 128 << 20;
/// This many gets in a row are looked up together, so that their cache misses overlap.
const GETS_TOGETHER: usize = 32;
/// Answers go out after this many gets, so that the client works on them while the rest are looked up.
const GETS_A_SEND: u64 = 128;

/// What other threads tell a session. Each follows from a request, so the queue of them is bounded.
pub(super) enum Event {
    /// The frame that ends a job's request.
    Answered(Vec<u8>),
    /// The same for a wait, which is no job since it holds no thread.
    Waited(Vec<u8>),
    Written {
        answers: Vec<u8>,
        weight: usize,
        ticket: Ticket,
    },
    /// A job has sent its event, and the requests that follow it may start.
    Finished(Ticket),
    Opened(StreamKey, Result<(Source, Vec<String>)>),
    Filled(StreamKey, Vec<u8>, Result<Option<Parts>>),
    Woken(StreamKey),
    /// Whether the table now has the writes that had been answered when the session paused.
    Folded(Arc<Attached>, bool),
}

#[derive(Clone)]
pub(super) struct Events(pub(super) UnboundedSender<Event>);

impl Events {
    pub(super) fn send(&self, event: Event) {
        // The connection may have gone.
        let _ = self.0.send(event);
    }
}

/// A request about a table, ready to start when its turn comes.
enum Work {
    Writes(Arc<Attached>, Submission),
    Job(Ticket, Pin<Box<dyn Future<Output = Event> + Send>>),
}

pub(super) struct Session {
    pub(super) shared: Arc<Shared>,
    pub(super) outbox: Outbox,
    pub(super) events: Events,
    pub(super) streams: Streams,
    pub(super) uploads: Uploads,
    pub(super) jobs: usize,
    welcome: Welcome,
    tables: Attachments,
    order: Order<Work>,
    /// Writes to one table that have been read and not yet handed on.
    gathered: Option<(Arc<Attached>, Submission)>,
    write_weight: usize,
    is_paused: bool,
    /// The tables that have been waited for since bytes last came, and whether that succeeded.
    folded: Vec<(Arc<Attached>, bool)>,
    is_draining: bool,
}

impl Session {
    pub(super) fn new(shared: Arc<Shared>, access: Access, events: Events) -> Self {
        let longest_request =
            if access == Access::Write { LONGEST_WRITE_REQUEST } else { LONGEST_READ_REQUEST };
        let (welcome, mut outbox) = (Welcome { access, longest_request }, Outbox::default());
        frame::put(outbox.tail(), Answer::Welcome as u8, 0, |out| welcome.put(out));
        Self {
            shared,
            outbox,
            events,
            streams: Streams::default(),
            uploads: Uploads::default(),
            jobs: 0,
            welcome,
            tables: Attachments::default(),
            order: Order::default(),
            gathered: None,
            write_weight: 0,
            is_paused: false,
            folded: Vec::new(),
            is_draining: false,
        }
    }

    #[inline]
    pub(super) fn wants_requests(&self) -> bool {
        !self.is_paused
            && self.outbox.len() < OUTBOX_BYTES
            && self.jobs < MOST_JOBS
            && self.write_weight < WRITE_BYTES
    }

    /// Handles whole frames for as long as it [wants](Self::wants_requests) them. It says if it stopped early
    /// for its answers to be sent.
    pub(super) fn receive(&mut self, inbox: &mut Inbox) -> Result<bool, FrameError> {
        let (mut unread, mut requests) = (inbox.unread(), 0);
        let (mut outcome, mut gets) = (Ok(false), 0);
        while self.wants_requests() {
            if gets >= GETS_A_SEND {
                outcome = Ok(true);
                break;
            }
            let mut rest = unread;
            let frame = match frame::take(&mut rest, self.welcome.longest_request) {
                Ok(Some(frame)) => frame,
                other => {
                    outcome = other.map(|_| false);
                    break;
                }
            };
            let answered = self.answer_gets(frame, &mut unread);
            if self.is_paused {
                break;
            } else if answered == 0 {
                unread = rest;
                if let Err(error) = self.handle(frame) {
                    Answer::put_end(self.outbox.tail(), frame.id, Err::<&(), _>(&error));
                }
            }
            (requests, gets) = (requests + answered.max(1), gets + answered);
        }
        inbox.keep_last(unread.len());
        self.submit_writes();
        if requests > 0 {
            self.shared.requests.fetch_add(requests, Relaxed);
        }
        outcome
    }

    /// Answers the gets that `unread` starts with, if their table can be read at once, and counts them.
    fn answer_gets(&mut self, first: Frame, unread: &mut &[u8]) -> u64 {
        let Some((name, _)) = Request::as_get(first).filter(|_| !self.is_draining) else { return 0 };
        let Some(snapshot) = self.snapshot(name) else { return 0 };
        let mut keys = SmallVec::<[&[u8]; GETS_TOGETHER]>::new();
        let mut gets = SmallVec::<[(u64, &[u8]); GETS_TOGETHER]>::new();
        let mut rest = *unread;
        while keys.len() < GETS_TOGETHER
            && let Ok(Some(frame)) = frame::take(&mut rest, self.welcome.longest_request)
            && let Some((_, key)) = Request::as_get(frame).filter(|(table, _)| *table == name)
        {
            keys.push(key);
            gets.push((frame.id, rest));
        }
        let Ok(rows) = snapshot.get_many(&keys) else { return 0 };
        let mut answered = 0;
        for (row, (id, rest)) in rows.iter().zip(gets) {
            Answer::put_end(self.outbox.tail(), id, Ok(row));
            (*unread, answered) = (rest, answered + 1);
            if self.outbox.len() >= OUTBOX_BYTES {
                break;
            }
        }
        answered
    }

    /// If the fold lacks writes that were just answered, this pauses the session until it has them. That takes
    /// one turn of another thread for all the gets in the inbox, rather than one for each.
    fn snapshot(&mut self, table: &[u8]) -> Option<Snapshot> {
        let name = str::from_utf8(table).ok().filter(|name| self.may_read_at_once(name))?;
        let attached = self.tables.get(&self.shared, name).ok()?;
        let snapshot = attached.latest()?;
        match self.folded.iter().find(|(folded, _)| Arc::ptr_eq(folded, &attached)) {
            Some((_, succeeded)) => succeeded.then_some(snapshot),
            None if attached.committer.is_in(&snapshot) => Some(snapshot),
            None => {
                self.is_paused = true;
                let table = Arc::clone(&attached);
                self.spawn(
                    Lane::Brief,
                    move || table.caught_up().map(drop),
                    |done| Event::Folded(attached, done.is_ok()),
                );
                None
            }
        }
    }

    #[inline]
    pub(super) fn may_read_at_once(&self, table: &str) -> bool {
        !self.order.blocks_reads(table)
    }

    /// More bytes have come, and their gets may follow later writes.
    pub(super) fn receive_more(&mut self, inbox: &mut Inbox) -> Result<bool, FrameError> {
        self.folded.clear();
        self.receive(inbox)
    }

    fn handle(&mut self, frame: Frame) -> Result<()> {
        let request = match Request::from_frame(frame) {
            Ok(Request::Credit(amount)) => {
                self.streams.credit(frame.id, amount);
                return Ok(());
            }
            Ok(Request::Cancel) => {
                self.streams.end(frame.id, Ok(()), &mut self.outbox);
                return Ok(());
            }
            // The goodbye tells the client that what is unanswered was not done.
            _ if self.is_draining => return Ok(()),
            request => request?,
        };
        if request.writes() {
            self.welcome.access.check_write()?;
        }
        match request {
            Request::Table(name, Call::Write { conditions, batch }) => {
                if self.gathered.as_ref().is_some_and(|(gathered, _)| gathered.table.name() != name) {
                    self.submit_writes();
                }
                let (_, submission) = match &mut self.gathered {
                    Some(gathered) => gathered,
                    none => {
                        let attached = self.tables.get(&self.shared, name)?;
                        let submission = Submission::new(self.events.clone(), attached.ticket(Effect::Write));
                        none.insert((attached, submission))
                    }
                };
                let weight = frame.body.len() + 128 * (1 + conditions.len());
                submission.push(frame.id, batch, conditions.into_owned(), weight);
                self.write_weight += weight;
                Ok(())
            }
            Request::Table(name, call) => {
                let attached = self.tables.get(&self.shared, name)?;
                self.call_table(frame.id, attached, call, frame.body.len())
            }
            other => self.call_store(frame.id, other),
        }
    }

    fn submit_writes(&mut self) {
        if let Some((attached, submission)) = self.gathered.take() {
            self.admit(submission.ticket.clone(), Work::Writes(attached, submission));
        }
    }

    /// Like [`spawn`](Self::spawn), once the earlier requests that `ticket` must follow have finished.
    pub(super) fn spawn_in_order<T: Send + 'static>(
        &mut self,
        ticket: Ticket,
        lane: Lane,
        work: impl FnOnce() -> Result<T> + Send + 'static,
        report: impl FnOnce(Result<T>) -> Event + Send + 'static,
    ) {
        if ticket.effect != Effect::Read {
            self.submit_writes();
        }
        let shared = Arc::clone(&self.shared);
        let job = Box::pin(async move { report(shared.run(lane, work).await) });
        self.admit(ticket.clone(), Work::Job(ticket, job));
    }

    fn admit(&mut self, ticket: Ticket, work: Work) {
        if let Some(work) = self.order.admit(ticket, work) {
            self.start(work);
        }
    }

    fn start(&self, work: Work) {
        match work {
            Work::Writes(attached, submission) => attached.committer.submit(submission),
            Work::Job(ticket, job) => {
                let events = self.events.clone();
                self.await_event(async move {
                    events.send(job.await);
                    Event::Finished(ticket)
                });
            }
        }
    }

    fn finish(&mut self, ticket: &Ticket) {
        self.order.finish(ticket).into_iter().for_each(|next| self.start(next));
    }

    pub(super) fn notice(&mut self, event: Event) {
        match event {
            Event::Answered(answer) => {
                self.jobs -= 1;
                self.outbox.tail().extend_from_slice(&answer);
            }
            Event::Written { answers, weight, ticket } => {
                self.write_weight -= weight;
                self.outbox.tail().extend_from_slice(&answers);
                self.finish(&ticket);
            }
            Event::Finished(ticket) => self.finish(&ticket),
            Event::Opened(key, source) => {
                self.jobs -= 1;
                self.streams.opened(key, source, &mut self.outbox);
            }
            Event::Waited(answer) => self.outbox.tail().extend_from_slice(&answer),
            Event::Filled(key, part, rest) => self.streams.filled(key, part, rest, &mut self.outbox),
            Event::Folded(table, succeeded) => {
                self.is_paused = false;
                self.folded.push((table, succeeded));
            }
            Event::Woken(key) => self.streams.wake(key),
        }
    }

    pub(super) fn can_produce(&self) -> bool {
        self.outbox.len() < OUTBOX_BYTES && self.streams.has_work()
    }

    /// Lets streams send, for as long as there is room.
    pub(super) fn produce(&mut self) {
        while self.can_produce() {
            if let Some((key, mut parts)) = self.streams.take_turn(&mut self.outbox) {
                let fill = move || {
                    let mut part = Vec::new();
                    let more = parts(&mut part);
                    Ok((part, more.map(|more| more.then_some(parts))))
                };
                self.spawn(Lane::Brief, fill, move |filled| {
                    let (part, rest) = filled.unwrap_or_else(|error| (Vec::new(), Err(error)));
                    Event::Filled(key, part, rest)
                });
            }
        }
    }

    /// Has another thread do `work`, unless the connection ends first.
    pub(super) fn spawn<T: Send + 'static>(
        &self,
        lane: Lane,
        work: impl FnOnce() -> Result<T> + Send + 'static,
        report: impl FnOnce(Result<T>) -> Event + Send + 'static,
    ) {
        let shared = Arc::clone(&self.shared);
        self.await_event(async move { report(shared.run(lane, work).await) });
    }

    pub(super) fn await_event(&self, event: impl Future<Output = Event> + Send + 'static) {
        let events = self.events.clone();
        tokio::spawn(async move {
            tokio::select! {
                event = event => events.send(event),
                () = events.0.closed() => {}
            }
        });
    }

    /// Starts nothing new from now on.
    pub(super) fn drain(&mut self) {
        self.is_draining = true;
    }

    /// Whether it is draining, and nothing but subscriptions and waits is left.
    pub(super) fn is_drained(&self) -> bool {
        self.is_draining && self.jobs == 0 && self.write_weight == 0 && !self.streams.has_finite()
    }
}
