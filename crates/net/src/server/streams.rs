//! A connection's subscriptions and scans. Each sends only while it has credit, and they take turns.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use keyfold_table::{Changes, Error, ErrorKind, Feed, Result, Subscription, Update};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::session::{Event, Events};
use super::shared::Attached;
use crate::protocol::frame::{self, Outbox};
use crate::protocol::{Answer, Encode, PART_LEN, cost};

/// How many of a connection's streams may be making a part at once.
const MOST_AWAY: usize = 4;
/// The requests of a connection's open streams may add up to this.
const KEPT_BYTES: usize = 64 << 20;

/// Fills an empty part, and says whether more may follow.
pub(super) type Parts = Box<dyn FnMut(&mut Vec<u8>) -> Result<bool> + Send>;

/// Where a stream's frames come from.
pub(super) enum Source {
    /// The changes are what is left of an update that was too large for one frame.
    Feed(Subscription, Changes),
    /// Each part is made at once.
    Quick(Parts),
    /// A part may take long, so another thread makes it.
    Slow(Parts),
}

/// Names a stream. A client may use an id again, while events about its last use are on their way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct StreamKey {
    id: u64,
    serial: u64,
}

/// The id and length of the request that opens a stream.
#[derive(Clone, Copy)]
pub(super) struct Head {
    pub(super) id: u64,
    pub(super) len: usize,
}

/// What is left of [`KEPT_BYTES`].
struct Room(Arc<Semaphore>);

impl Default for Room {
    fn default() -> Self {
        Self(Semaphore::new(KEPT_BYTES).into())
    }
}

struct Stream {
    key: StreamKey,
    table: Arc<Attached>,
    /// `None` while another thread has it.
    source: Option<Source>,
    credit: i64,
    is_in_line: bool,
    bell: Arc<Bell>,
    _permits: [OwnedSemaphorePermit; 2],
}

struct Bell {
    key: StreamKey,
    events: Events,
    has_rung: AtomicBool,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.has_rung.swap(true, Ordering::AcqRel) {
            self.events.send(Event::Woken(self.key));
        }
    }
}

#[derive(Default)]
pub(super) struct Streams {
    open: foldhash::HashMap<u64, Stream>,
    serials: u64,
    room: Room,
    /// Those that may have something to send.
    line: VecDeque<StreamKey>,
    /// Those that wait for a thread.
    slow_line: VecDeque<StreamKey>,
    away: usize,
}

impl Streams {
    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    /// Whether any will end by itself.
    pub(super) fn has_finite(&self) -> bool {
        self.open.values().any(|stream| !matches!(stream.source, Some(Source::Feed(..))))
    }

    /// Adds a stream whose source is still to come.
    pub(super) fn add(
        &mut self,
        Head { id, len }: Head,
        table: Arc<Attached>,
        permit: OwnedSemaphorePermit,
        events: &Events,
    ) -> Result<StreamKey> {
        if self.open.contains_key(&id) {
            return Err(Error::invalid(format!("the id {id} is that of a stream which is still open")));
        }
        let room = Arc::clone(&self.room.0).try_acquire_many_owned(len as u32).map_err(|_| {
            let message =
                format!("the keys and filters of a connection's streams are past {KEPT_BYTES} bytes");
            Error::new(ErrorKind::Limit, message)
        })?;
        self.serials += 1;
        let key = StreamKey { id, serial: self.serials };
        let bell = Bell { key, events: events.clone(), has_rung: AtomicBool::new(false) }.into();
        self.open.insert(
            id,
            Stream { key, table, source: None, credit: 0, is_in_line: false, bell, _permits: [permit, room] },
        );
        Ok(key)
    }

    fn get(&mut self, key: StreamKey) -> Option<&mut Stream> {
        self.open.get_mut(&key.id).filter(|stream| stream.key == key)
    }

    pub(super) fn opened(
        &mut self,
        key: StreamKey,
        source: Result<(Source, Vec<String>)>,
        outbox: &mut Outbox,
    ) {
        let Some(stream) = self.get(key) else { return };
        match source {
            Ok((source, notes)) => {
                frame::put(outbox.tail(), Answer::Opened as u8, key.id, |out| notes.put(out));
                stream.source = Some(source);
                self.wake(key);
            }
            Err(error) => self.end(key.id, Err(error), outbox),
        }
    }

    pub(super) fn credit(&mut self, id: u64, amount: u64) {
        if let Some(stream) = self.open.get_mut(&id) {
            stream.credit = stream.credit.saturating_add_unsigned(amount);
            if let Some(Source::Feed(subscription, _)) = &mut stream.source {
                subscription.keep_alive();
            }
            let key = stream.key;
            self.wake(key);
        }
    }

    pub(super) fn end(&mut self, id: u64, outcome: Result<()>, outbox: &mut Outbox) {
        if self.open.remove(&id).is_some() {
            Answer::put_end(outbox.tail(), id, outcome.as_ref());
        }
    }

    /// Ends the subscriptions whose logs are out of reach. Their clients know then, and resume later.
    pub(super) fn end_stale(&mut self, outbox: &mut Outbox) {
        self.open.retain(|&id, stream| {
            let Some(Source::Feed(..)) = stream.source else { return true };
            let reach = stream.table.check_reach();
            reach.inspect_err(|error| Answer::put_end(outbox.tail(), id, Err::<&(), _>(error))).is_ok()
        });
    }

    pub(super) fn wake(&mut self, key: StreamKey) {
        if let Some(stream) = self.get(key).filter(|stream| stream.credit > 0 && !stream.is_in_line) {
            stream.is_in_line = true;
            self.line.push_back(key);
        }
    }

    pub(super) fn has_work(&self) -> bool {
        !self.line.is_empty() || (!self.slow_line.is_empty() && self.away < MOST_AWAY)
    }

    /// Gives the next stream its turn. If its next part must be made elsewhere, that work is returned, and
    /// its result goes to [`filled`](Self::filled).
    pub(super) fn take_turn(&mut self, outbox: &mut Outbox) -> Option<(StreamKey, Parts)> {
        let slow = if self.away < MOST_AWAY { self.slow_line.pop_front() } else { None };
        let key = slow.or_else(|| self.line.pop_front())?;
        let stream = self.open.get_mut(&key.id).filter(|stream| stream.key == key)?;
        if matches!(stream.source, Some(Source::Slow(_))) && self.away >= MOST_AWAY {
            self.slow_line.push_back(key);
            return None;
        }
        stream.is_in_line = false;
        match &mut stream.source {
            Some(Source::Feed(subscription, rest)) => {
                stream.bell.has_rung.swap(false, Ordering::AcqRel);
                let waker = Waker::from(Arc::clone(&stream.bell));
                let mut sink = Sink { id: key.id, outbox, credit: &mut stream.credit };
                match sink.forward(subscription, rest, &mut Context::from_waker(&waker)) {
                    Poll::Ready(Ok(())) => self.wake(key),
                    Poll::Ready(Err(error)) => self.end(key.id, Err(error), outbox),
                    Poll::Pending => {}
                }
            }
            Some(Source::Quick(parts)) => {
                let mut part = Vec::new();
                let more = parts(&mut part);
                self.send_part(key, part, more, outbox);
            }
            Some(Source::Slow(_)) => {
                let Some(Source::Slow(parts)) = stream.source.take() else { return None };
                self.away += 1;
                return Some((key, parts));
            }
            None => {}
        }
        None
    }

    /// Takes a part that another thread made, with the source if it has more.
    pub(super) fn filled(
        &mut self,
        key: StreamKey,
        part: Vec<u8>,
        rest: Result<Option<Parts>>,
        outbox: &mut Outbox,
    ) {
        self.away -= 1;
        let Some(stream) = self.get(key) else { return };
        let more = rest.map(|rest| {
            stream.source = rest.map(Source::Slow);
            stream.source.is_some()
        });
        self.send_part(key, part, more, outbox);
    }

    fn send_part(&mut self, key: StreamKey, part: Vec<u8>, more: Result<bool>, outbox: &mut Outbox) {
        if let Some(stream) = self.get(key).filter(|_| !part.is_empty()) {
            stream.credit -= cost(part.len()) as i64;
            outbox.put_shared(Answer::Part as u8, key.id, &part.into());
        }
        match more {
            Ok(true) => self.wake(key),
            end => self.end(key.id, end.map(drop), outbox),
        }
    }
}

struct Sink<'a> {
    id: u64,
    outbox: &'a mut Outbox,
    credit: &'a mut i64,
}

impl Sink<'_> {
    /// Sends updates until the feed has none, or is ready when the turn or the credit is used up.
    fn forward(&mut self, feed: &mut Subscription, rest: &mut Changes, cx: &mut Context) -> Poll<Result<()>> {
        let floor = self.credit.saturating_sub(PART_LEN as i64).max(0);
        while *self.credit > floor {
            if !rest.is_empty() {
                let part = rest.split_front(PART_LEN);
                *self.credit -= cost(part.as_bytes().len()) as i64;
                self.outbox.put_shared(Answer::Changes as u8, self.id, part.as_bytes());
                continue;
            }
            match std::task::ready!(feed.poll_update(cx))? {
                Update::Changes(changes) => *rest = changes,
                Update::Ready(token) => self.mark(Answer::Ready, &token),
                Update::Commit(token) => self.mark(Answer::Commit, &token),
                Update::Reset => self.mark(Answer::Reset, &()),
            }
        }
        Poll::Ready(Ok(()))
    }

    fn mark(&mut self, kind: Answer, body: &impl Encode) {
        frame::put(self.outbox.tail(), kind as u8, self.id, |out| {
            let start = out.len();
            body.put(out);
            *self.credit -= cost(out.len() - start) as i64;
        });
    }
}
