//! A client's requests and their answers, across connections. It does no I/O and reads no clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use keyfold_store::codec::decode_all;
use keyfold_store::{Effect, Permission, QueryProgress, Request, ResponseKind};
use keyfold_table::{Error, ErrorKind, Result, WatchOptions};
use keyfold_wire::{DecodeError, Reader};
use slab::Slab;

use super::inflow::{Inflow, Item, Restart};
use crate::access::token_advice;
use crate::protocol::frame::{Frame, Outbox};
use crate::protocol::{Access, Answer, Message, Target, Welcome, put_request};

/// A read is given up once this many connections have broken under it.
const MOST_BREAKS: u8 = 8;
const MOST_SPARE_BUFFERS: usize = 1024;
const LARGEST_SPARE_BUFFER: usize = 2 << 10;

#[derive(Debug)]
struct Slot {
    /// The request's frame, and then the body of its answer.
    bytes: Vec<u8>,
    /// Requests are sent again in their first order.
    order: u64,
    effect: Effect,
    /// Whether the current connection has it, and has not ended it.
    sent: bool,
    breaks: u8,
    abandoned: bool,
    waker: Option<Waker>,
    outcome: Option<Result<()>>,
    stream: Option<Box<Stream>>,
}

#[derive(Debug)]
struct Stream {
    inflow: Inflow,
    /// The body of the server's `Opened`.
    opened: Option<Bytes>,
    /// Set for a statement.
    progress: Option<QueryProgress>,
    /// Whether the current connection has accepted it.
    is_accepted: bool,
    subscription: Option<Subscribed>,
    /// Whether the reader has got any further since the server was last told.
    has_progressed: Arc<AtomicBool>,
}

/// What a subscription follows, kept so that it can be asked for again.
#[derive(Debug)]
struct Subscribed {
    table: String,
    request: Request<'static>,
    /// Whether it began with neither a snapshot nor a token.
    skips_snapshot: bool,
}

#[derive(Debug)]
enum LinkState {
    Up(Welcome),
    Down,
    Closed(Error),
}

#[derive(Debug)]
pub(super) struct Exchange {
    /// A request's id is its index plus one.
    slots: Slab<Slot>,
    link: LinkState,
    outbox: Outbox,
    driver: Option<Waker>,
    /// Woken by the driver once it has let go of the lock.
    to_wake: Vec<Waker>,
    spare_buffers: Vec<Vec<u8>>,
    requests: u64,
    has_unsent: bool,
    /// What the user should be told, and has not been.
    notices: Vec<String>,
    /// What the server last said that requests are waiting for.
    waits: Vec<String>,
    /// Whether the user has been told that subscriptions are held back by the server.
    is_put_off: bool,
}

fn id(index: usize) -> u64 {
    index as u64 + 1
}

impl Slot {
    /// Whether it is a subscription that its reader already has. Only those outlast a long outage.
    fn is_established(&self) -> bool {
        self.stream.as_ref().is_some_and(|stream| stream.subscription.is_some() && stream.is_open())
    }
}

impl Stream {
    fn is_open(&self) -> bool {
        match &self.subscription {
            // Until it has a token, asking again would skip the changes in between.
            Some(Subscribed { skips_snapshot: true, .. }) => self.inflow.restart() != &Restart::AsAtFirst,
            _ => self.opened.is_some(),
        }
    }

    /// Whether its reader has seen what a second answer might contradict. For a statement, that starts with its columns.
    fn is_torn(&self) -> bool {
        self.inflow.restart() == &Restart::Torn || (self.progress.is_some() && self.opened.is_some())
    }

    /// Replaces a subscription's `frame` with one that carries on from what the reader has seen, if it has seen anything.
    fn resume(&mut self, frame: &mut Vec<u8>, id: u64) {
        let token = match self.inflow.restart() {
            Restart::AsAtFirst => return,
            Restart::From(token) => decode_all(token).ok(),
            Restart::Torn => None,
        };
        let Some(Subscribed { table, request, .. }) = &self.subscription else { return };
        let Some((request, resumes)) = request.resumed(token) else { return };
        if !resumes {
            self.inflow.receive(Answer::Reset, Bytes::new());
        }
        frame.clear();
        put_request(frame, id, table.as_str().into(), &request);
    }
}

/// What callers do.
impl Exchange {
    pub(super) fn new(welcome: Welcome) -> Self {
        Self {
            slots: Slab::new(),
            link: LinkState::Up(welcome),
            outbox: Outbox::default(),
            driver: None,
            to_wake: Vec::new(),
            spare_buffers: Vec::new(),
            requests: 0,
            has_unsent: false,
            notices: Vec::new(),
            waits: Vec::new(),
            is_put_off: false,
        }
    }

    /// Sends a request that has one answer, and gives the index at which to wait for it.
    #[inline]
    pub(super) fn call(&mut self, target: Target<'_>, request: &Request) -> usize {
        self.start(request.kind().effect(), None, |out, id| put_request(out, id, target, request))
    }

    /// The same for a message about an upload or a snapshot.
    pub(super) fn message(&mut self, message: &Message) -> usize {
        self.start(Effect::Upkeep, None, |out, id| message.put(out, id))
    }

    /// Sends a request that is answered in parts. It gives the stream's index, and the flag by which its reader
    /// reports progress.
    pub(super) fn open(&mut self, target: Target<'_>, request: &Request) -> (usize, Arc<AtomicBool>) {
        let has_progressed = Arc::new(AtomicBool::new(false));
        let subscription = request.resumed(None).map(|(again, _)| Subscribed {
            table: target.table.into(),
            request: again,
            skips_snapshot: matches!(
                request,
                Request::Watch(WatchOptions { changes_only: true, resume: None, .. })
            ),
        });
        debug_assert_eq!(
            subscription.is_some(),
            matches!(request.kind().response(), ResponseKind::Subscription | ResponseKind::Watch)
        );
        let stream = Stream {
            inflow: Inflow::new(),
            opened: None,
            progress: matches!(request, Request::Sql(..)).then(QueryProgress::default),
            is_accepted: false,
            subscription,
            has_progressed: Arc::clone(&has_progressed),
        };
        let put = |out: &mut Vec<u8>, id| put_request(out, id, target, request);
        (self.start(request.effect(), Some(stream.into()), put), has_progressed)
    }

    #[inline]
    fn start(
        &mut self,
        effect: Effect,
        stream: Option<Box<Stream>>,
        put: impl FnOnce(&mut Vec<u8>, u64),
    ) -> usize {
        let mut bytes = self.spare_buffers.pop().unwrap_or_default();
        put(&mut bytes, id(self.slots.vacant_key()));
        self.requests += 1;
        let index = self.slots.insert(Slot {
            bytes,
            order: self.requests,
            effect,
            sent: false,
            breaks: 0,
            abandoned: false,
            waker: None,
            outcome: None,
            stream,
        });
        self.send(index);
        index
    }

    #[inline]
    fn send(&mut self, index: usize) {
        let welcome = match &self.link {
            LinkState::Up(welcome) => *welcome,
            LinkState::Down => return self.has_unsent = true,
            LinkState::Closed(why) => return self.end(index, Err(why.clone())),
        };
        let slot = &mut self.slots[index];
        if let Some(stream) = &mut slot.stream {
            stream.is_accepted = false;
            stream.resume(&mut slot.bytes, id(index));
        }
        if slot.bytes.len() > welcome.longest_request {
            let (len, limit) = (slot.bytes.len(), welcome.longest_request);
            let too_long = format!("the request is {len} bytes long, and the server's limit is {limit}");
            let denial = welcome.access.check(Permission::Write).err().filter(|_| slot.effect.changes_rows());
            return self.end(index, Err(denial.unwrap_or_else(|| Error::new(ErrorKind::Limit, too_long))));
        }
        slot.sent = true;
        self.outbox.tail().extend_from_slice(&slot.bytes);
        if let Some(stream) = &mut slot.stream {
            Message::Credit(stream.inflow.opening_credit() as u64).put(self.outbox.tail(), id(index));
        }
        self.wake_driver();
    }

    #[inline]
    fn wake_driver(&mut self) {
        if let Some(driver) = self.driver.take() {
            driver.wake();
        }
    }

    /// The answer to a [`call`](Self::call). Once it is ready, the index is no longer the caller's.
    #[inline]
    pub(super) fn poll_answer<T>(
        &mut self,
        index: usize,
        cx: &mut Context,
        decode: fn(&[u8]) -> Result<T>,
    ) -> Poll<Result<T>> {
        let slot = &mut self.slots[index];
        let Some(outcome) = slot.outcome.take() else { return wait(slot, cx) };
        let answer = outcome.and_then(|()| decode(&slot.bytes));
        self.free(index);
        Poll::Ready(answer)
    }

    /// Ready once the server has accepted a stream, with what it said.
    pub(super) fn poll_opened(&mut self, index: usize, cx: &mut Context) -> Poll<Result<Option<Bytes>>> {
        let slot = &mut self.slots[index];
        match (slot.stream.as_deref(), &slot.outcome) {
            (Some(stream), _) if stream.is_open() => Poll::Ready(Ok(stream.opened.clone())),
            (_, Some(outcome)) => Poll::Ready(outcome.clone().map(|()| None)),
            _ => wait(slot, cx),
        }
    }

    pub(super) fn report_to(&mut self, index: usize, progress: QueryProgress) {
        self.slots[index].stream.iter_mut().for_each(|stream| stream.progress = Some(progress.clone()));
    }

    /// A stream's next item, or `None` at its end.
    pub(super) fn poll_item(&mut self, index: usize, cx: &mut Context) -> Poll<Result<Option<Item>>> {
        let slot = &mut self.slots[index];
        let inflow = slot.stream.as_mut().map(|stream| &mut stream.inflow);
        let Some((item, credit)) = inflow.and_then(|inflow| Some((inflow.take()?, inflow.take_credit())))
        else {
            return match &slot.outcome {
                Some(outcome) => Poll::Ready(outcome.clone().map(|()| None)),
                None => wait(slot, cx),
            };
        };
        if let Some(credit) = credit.filter(|_| slot.sent) {
            Message::Credit(credit as u64).put(self.outbox.tail(), id(index));
            self.wake_driver();
        }
        Poll::Ready(Ok(Some(item)))
    }

    /// The caller has lost interest. The id stays in use until the server has ended it.
    pub(super) fn abandon(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        if !slot.sent {
            return self.free(index);
        }
        slot.abandoned = true;
        if slot.stream.take().is_some() || slot.effect == Effect::Read {
            Message::Cancel.put(self.outbox.tail(), id(index));
            self.wake_driver();
        }
    }

    #[inline]
    fn free(&mut self, index: usize) {
        let mut bytes = self.slots.remove(index).bytes;
        if bytes.capacity() <= LARGEST_SPARE_BUFFER && self.spare_buffers.len() < MOST_SPARE_BUFFERS {
            bytes.clear();
            self.spare_buffers.push(bytes);
        }
    }

    #[inline]
    fn end(&mut self, index: usize, outcome: Result<()>) {
        let slot = &mut self.slots[index];
        if slot.abandoned {
            return self.free(index);
        }
        // The rows before an error still count. An unfinished batch does not.
        if let Some(stream) = slot.stream.as_mut().filter(|stream| stream.subscription.is_none()) {
            stream.inflow.release();
        }
        let outcome = outcome.map_err(|error| {
            let is_reader = matches!(self.link, LinkState::Up(Welcome { access: Access::Read, .. }));
            let lacks_token = is_reader && error.kind() == ErrorKind::Denied && slot.effect.changes_rows();
            if lacks_token { error.followed_by(token_advice()) } else { error }
        });
        (slot.sent, slot.outcome) = (false, Some(outcome));
        // One task usually waits for many answers.
        let is_new = |waker: &Waker| !self.to_wake.last().is_some_and(|last| last.will_wake(waker));
        let waker = slot.waker.take().filter(is_new);
        self.to_wake.extend(waker);
    }

    pub(super) fn is_connected(&self) -> bool {
        matches!(self.link, LinkState::Up(_))
    }
}

#[inline]
fn wait<T>(slot: &mut Slot, cx: &mut Context) -> Poll<T> {
    if !slot.waker.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
        slot.waker = Some(cx.waker().clone());
    }
    Poll::Pending
}

/// What the driver does.
impl Exchange {
    pub(super) fn connected(&mut self, welcome: Welcome) {
        if !matches!(self.link, LinkState::Closed(_)) {
            self.link = LinkState::Up(welcome);
            self.send_unsent();
        }
    }

    /// Sends what waited for a connection, and subscriptions that the server put off.
    pub(super) fn send_unsent(&mut self) {
        if std::mem::take(&mut self.has_unsent) {
            let mut unsent = self.unanswered(|slot| !slot.sent);
            unsent.sort_by_key(|&index| self.slots[index].order);
            unsent.into_iter().for_each(|index| self.send(index));
        }
    }

    /// A slow reader frees enough for a step of credit only rarely, and the server would take it for stalled.
    pub(super) fn report_progress(&mut self) {
        for (index, slot) in self.slots.iter().filter(|(_, slot)| slot.sent) {
            if let Some(stream) = &slot.stream
                && stream.has_progressed.swap(false, Ordering::Relaxed)
                && stream.inflow.has_backlog()
            {
                Message::Credit(0).put(self.outbox.tail(), id(index));
            }
        }
    }

    fn unanswered(&self, select: impl Fn(&Slot) -> bool) -> Vec<usize> {
        self.slots.iter().filter(|(_, slot)| slot.outcome.is_none() && select(slot)).map(|(i, _)| i).collect()
    }

    /// Trades an empty outbox for the requests to send. `cx` is woken when there are more.
    pub(super) fn swap_outbox(&mut self, empty: &mut Outbox, cx: &mut Context) {
        std::mem::swap(&mut self.outbox, empty);
        self.driver.get_or_insert_with(|| cx.waker().clone());
    }

    /// Takes the wakers of callers that have something new.
    pub(super) fn swap_wakers(&mut self, empty: &mut Vec<Waker>) {
        std::mem::swap(&mut self.to_wake, empty);
    }

    /// Takes a frame that answers a request.
    #[inline]
    pub(super) fn receive(&mut self, kind: Answer, frame: Frame) -> Result<(), DecodeError> {
        let index = usize::try_from(frame.id.wrapping_sub(1)).unwrap_or(usize::MAX);
        let slot = self.slots.get_mut(index).filter(|slot| slot.sent);
        let slot = slot.ok_or(DecodeError::Invalid("an answer has no request"))?;
        match (kind, &mut slot.stream) {
            (Answer::Done, _) => {
                slot.bytes.clear();
                slot.bytes.extend_from_slice(frame.body);
                self.end(index, Ok(()));
            }
            (Answer::Failed, _) => self.fail(index, decode_all(frame.body)?),
            (_, None) => {}
            (Answer::Opened, Some(stream)) => {
                let was_open = stream.opened.replace(Bytes::copy_from_slice(frame.body)).is_some();
                stream.is_accepted = true;
                if let Some(Subscribed { request: Request::WatchSql(statement), .. }) =
                    &mut stream.subscription
                {
                    statement.keep_meaning(decode_all(frame.body)?);
                    // It may break again before its reader has seen a row, and is then sent as it is.
                    slot.bytes.clear();
                    put_request(&mut slot.bytes, id(index), "".into(), &Request::WatchSql(statement.clone()));
                }
                if was_open && std::mem::take(&mut self.is_put_off) {
                    self.notices.push("following again".into());
                }
                self.to_wake.extend(slot.waker.take());
            }
            (Answer::Progress, Some(stream)) => {
                let mut reader = Reader::new(frame.body);
                let rows = (reader.varint()?, reader.varint()?);
                stream.progress.iter().for_each(|progress| progress.follow(move || rows));
            }
            (_, Some(stream)) => {
                if stream.inflow.receive(kind, Bytes::copy_from_slice(frame.body)) {
                    self.to_wake.extend(slot.waker.take());
                }
            }
        }
        Ok(())
    }

    /// Takes a heartbeat's list of what this client's requests have long been waiting for.
    pub(super) fn note_waits(&mut self, waits: Vec<String>) {
        self.notices.extend(waits.iter().filter(|wait| !self.waits.contains(wait)).cloned());
        self.waits = waits;
    }

    pub(super) fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }

    fn fail(&mut self, index: usize, error: Error) {
        let is_accepted = self.slots[index].stream.as_ref().is_some_and(|stream| stream.is_accepted);
        match error.kind() {
            _ if !self.slots[index].is_established() => self.end(index, Err(error)),
            // It has outgrown the server's memory, and would again.
            ErrorKind::Limit if is_accepted => self.end(index, Err(error)),
            // The server's log is out of reach, or the server is full. Both pass.
            ErrorKind::Unavailable | ErrorKind::Limit => {
                if !std::mem::replace(&mut self.is_put_off, true) {
                    self.notices.push(format!(
                        "the rows may be stale until the server can follow them again: {error}"
                    ));
                }
                self.interrupt(index);
            }
            ErrorKind::NotFound => {
                let message = format!("the table was dropped while the server was away: {error}");
                self.end(index, Err(Error::new(ErrorKind::Dropped, message)));
            }
            _ => self.end(index, Err(error)),
        }
    }

    fn interrupt(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        (slot.sent, self.has_unsent) = (false, true);
        if let Some(stream) = &mut slot.stream {
            stream.inflow.interrupt();
            self.to_wake.extend(slot.waker.take());
        }
    }

    /// The connection has ended. After a goodbye, all that is unanswered is known not to have been done.
    pub(super) fn disconnected(&mut self, cause: &Error, after_goodbye: bool) {
        if self.is_connected() {
            self.link = LinkState::Down;
        }
        self.outbox = Outbox::default();
        for index in self.unanswered(|slot| slot.sent) {
            let slot = &mut self.slots[index];
            slot.breaks = slot.breaks.saturating_add(1);
            let is_torn = slot.stream.as_ref().is_some_and(|stream| stream.is_torn());
            if slot.effect.changes_rows() && !after_goodbye {
                let message = format!("the write may or may not have been stored: {cause}");
                self.end(index, Err(Error::new(ErrorKind::UnknownOutcome, message)));
            } else if slot.abandoned || (!slot.is_established() && (is_torn || slot.breaks >= MOST_BREAKS)) {
                self.end(index, Err(cause.clone()));
            } else {
                self.interrupt(index);
            }
        }
    }

    /// No server has answered for long, so those who wait for one are told. Subscriptions wait on.
    pub(super) fn give_up(&mut self, cause: &Error) {
        for index in self.unanswered(|slot| !slot.is_established()) {
            self.end(index, Err(cause.clone()));
        }
    }

    /// Ends every request, now and later.
    pub(super) fn close(&mut self, cause: &Error) {
        self.disconnected(cause, false);
        if !matches!(self.link, LinkState::Closed(_)) {
            self.link = LinkState::Closed(cause.clone());
        }
        self.unanswered(|_| true).into_iter().for_each(|index| self.end(index, Err(cause.clone())));
    }
}
