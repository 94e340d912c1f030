//! A connection's subscriptions and scans. Each sends only while it has credit, and they take turns.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use bytes::Bytes;
use bytesize::ByteSize;
use keyfold_runtime::{Budget, Share};
use keyfold_store::codec::Encode;
use keyfold_table::{Error, ErrorKind, Feed, Result, Subscription, Update};
use tokio::sync::oneshot;

use super::events::{Event, Events, Interest, Opened, StreamKey, StreamSource};
use super::served_table::ServedTable;
use super::state::{ServerState, StreamPermit};
use super::unsent::Unsent;
use crate::protocol::frame::{self, Outbox};
use crate::protocol::{Answer, PART_LEN, cost};

/// How many of a connection's streams over one table may be making a part at once.
const MOST_AWAY: usize = 4;

struct Stream {
    key: StreamKey,
    /// `None` for a statement, which may read any tables.
    table: Option<Arc<ServedTable>>,
    /// `None` until it has been opened.
    source: Option<StreamSource>,
    credit: i64,
    is_in_line: bool,
    /// Set while another thread makes its next part.
    filling: Option<Interest>,
    waker: Arc<StreamWaker>,
    permit: StreamPermit,
}

impl Stream {
    /// The name under which its parts take turns to be made.
    fn table_name(&self) -> Arc<str> {
        self.table.as_ref().map_or_else(Arc::default, |table| Arc::clone(&table.name))
    }
}

struct StreamWaker {
    key: StreamKey,
    events: Events,
    is_woken: AtomicBool,
}

impl Wake for StreamWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_woken.swap(true, Ordering::AcqRel) {
            self.events.send(Event::Woken(self.key));
        }
    }
}

/// The cursors over one table whose parts are being made, and those that wait for them.
#[derive(Default)]
struct Filling {
    away: usize,
    waiting: VecDeque<StreamKey>,
}

pub(super) struct Streams {
    server: Arc<ServerState>,
    events: Events,
    open: foldhash::HashMap<u64, Stream>,
    serials: u64,
    /// What the open ones have of the budget's share for requests.
    kept_bytes: usize,
    /// Those that may have something to send.
    line: VecDeque<StreamKey>,
    filling: foldhash::HashMap<Arc<str>, Filling>,
}

impl Streams {
    pub(super) fn new(server: Arc<ServerState>, events: Events) -> Self {
        let (open, line, filling) = Default::default();
        Self { server, events, open, serials: 0, kept_bytes: 0, line, filling }
    }

    /// Whether any will end by itself.
    pub(super) fn has_finite(&self) -> bool {
        self.open.values().any(|stream| !matches!(stream.source, Some(StreamSource::Feed(..))))
    }

    /// Adds a stream whose source is still to come, and whose request takes `bytes` for as long as it lasts.
    pub(super) fn add(
        &mut self,
        id: u64,
        table: Option<&Arc<ServedTable>>,
        bytes: usize,
    ) -> Result<StreamKey> {
        let limit = self.server.options.limits.streams_per_connection;
        if self.open.len() >= limit {
            let message = format!("the connection is at its limit of {limit} subscriptions and scans");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        if self.open.contains_key(&id) {
            return Err(Error::invalid(format!("the id {id} is that of a stream which is still open")));
        }
        // The rest is left for other connections.
        let most = self.server.budget().limit(Share::Requests) / 4 * 3;
        if self.kept_bytes + bytes > most {
            let message = format!(
                "the keys and filters of this connection's streams are past its part of the memory budget, {}",
                ByteSize(most as u64)
            );
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let permit = self.server.admit_stream(bytes)?;
        self.kept_bytes += permit.bytes();
        self.serials += 1;
        let key = StreamKey { id, serial: self.serials };
        let stream = Stream {
            permit,
            key,
            table: table.cloned(),
            source: None,
            credit: 0,
            is_in_line: false,
            filling: None,
            waker: StreamWaker { key, events: self.events.clone(), is_woken: AtomicBool::new(false) }.into(),
        };
        self.open.insert(id, stream);
        Ok(key)
    }

    fn get(&mut self, key: StreamKey) -> Option<&mut Stream> {
        self.open.get_mut(&key.id).filter(|stream| stream.key == key)
    }

    pub(super) fn opened(&mut self, key: StreamKey, source: Result<Opened>, outbox: &mut Outbox) {
        let Some(stream) = self.get(key) else { return self.server.workers.discard(source) };
        match source {
            Ok(Opened { source, body }) => {
                frame::put(outbox.tail(), Answer::Opened as u8, key.id, |out| out.extend_from_slice(&body));
                stream.source = Some(source);
                self.wake(key);
            }
            Err(error) => self.end(key.id, Err(error), outbox),
        }
    }

    /// Tells the client how far the statement has come that is to open the stream `key`.
    pub(super) fn report(&mut self, key: StreamKey, rows: (u64, u64), outbox: &mut Outbox) {
        if self.get(key).is_some() {
            frame::put(outbox.tail(), Answer::Progress as u8, key.id, |out| rows.put(out));
        }
    }

    pub(super) fn credit(&mut self, id: u64, amount: u64) {
        if let Some(stream) = self.open.get_mut(&id) {
            stream.credit = stream.credit.saturating_add_unsigned(amount);
            if let Some(StreamSource::Feed(subscription, _)) = &mut stream.source {
                subscription.keep_alive();
            }
            let key = stream.key;
            self.wake(key);
        }
    }

    pub(super) fn end(&mut self, id: u64, outcome: Result<()>, outbox: &mut Outbox) {
        let Some(stream) = self.open.remove(&id) else { return };
        Answer::put_end(outbox.tail(), id, outcome.as_ref());
        self.kept_bytes -= stream.permit.bytes();
        if stream.filling.is_some() {
            self.end_filling(&stream.table_name());
        } else if stream.is_in_line && matches!(stream.source, Some(StreamSource::Cursor(_))) {
            // It may have been called to a free place, which another must now take.
            self.call_next(&stream.table_name());
        }
        if let (Some(StreamSource::Feed(subscription, _)), Some(table)) = (stream.source, stream.table) {
            table.workers.discard(subscription);
        }
    }

    /// Ends the subscriptions whose logs are out of reach. Their clients know then, and resume later.
    pub(super) fn end_stale(&mut self, outbox: &mut Outbox) {
        let mut reach = foldhash::HashMap::default();
        let feeds = self.open.values().filter(|stream| matches!(stream.source, Some(StreamSource::Feed(..))));
        let stale = feeds.filter_map(|Stream { key, table, .. }| {
            let table = table.as_ref()?;
            Some((key.id, reach.entry(&table.name).or_insert_with(|| table.check_reach()).clone().err()?))
        });
        stale.collect::<Vec<_>>().into_iter().for_each(|(id, outage)| self.end(id, Err(outage), outbox));
    }

    pub(super) fn wake(&mut self, key: StreamKey) {
        if let Some(stream) = self.get(key).filter(|stream| stream.credit > 0 && !stream.is_in_line) {
            stream.is_in_line = true;
            self.line.push_back(key);
        }
    }

    pub(super) fn has_work(&self) -> bool {
        !self.line.is_empty()
    }

    /// Gives the next stream its turn. A part that is made elsewhere comes to [`filled`](Self::filled).
    pub(super) fn take_turn(&mut self, outbox: &mut Outbox) {
        let Some(key) = self.line.pop_front() else { return };
        let Some(stream) = self.open.get_mut(&key.id).filter(|stream| stream.key == key) else { return };
        let table = matches!(stream.source, Some(StreamSource::Cursor(_))).then(|| stream.table_name());
        match &mut stream.source {
            Some(StreamSource::Feed(subscription, rest)) => {
                stream.is_in_line = false;
                stream.waker.is_woken.swap(false, Ordering::AcqRel);
                let waker = Waker::from(Arc::clone(&stream.waker));
                let mut sink =
                    Sink { id: key.id, outbox, credit: &mut stream.credit, budget: self.server.budget() };
                match sink.forward(subscription, rest, &mut Context::from_waker(&waker)) {
                    Poll::Ready(Ok(())) => self.wake(key),
                    Poll::Ready(Err(error)) => self.end(key.id, Err(error), outbox),
                    Poll::Pending => {}
                }
            }
            Some(StreamSource::Ready(part)) => {
                let part = std::mem::take(part);
                self.send_part(key, &part, Ok(false), outbox);
            }
            // It counts as in line until its part has come.
            Some(StreamSource::Cursor(cursor)) => {
                let filling = self.filling.entry(table.unwrap_or_default()).or_default();
                if filling.away >= MOST_AWAY {
                    return filling.waiting.push_back(key);
                }
                filling.away += 1;
                let (interest, interest_ended) = oneshot::channel();
                stream.filling = Some(interest);
                self.events.spawn(interest_ended, cursor.next_part(), move |part| Event::Filled(key, part));
            }
            None => stream.is_in_line = false,
        }
    }

    /// Takes a part that another thread made.
    pub(super) fn filled(
        &mut self,
        key: StreamKey,
        filled: Result<(Bytes, Result<bool>)>,
        outbox: &mut Outbox,
    ) {
        let Some(stream) = self.get(key) else { return };
        (stream.filling, stream.is_in_line) = (None, false);
        let table = stream.table_name();
        self.end_filling(&table);
        let (part, more) = filled.unwrap_or_else(|error| (Bytes::new(), Err(error)));
        self.send_part(key, &part, more, outbox);
    }

    fn end_filling(&mut self, table: &str) {
        self.filling.get_mut(table).into_iter().for_each(|filling| filling.away -= 1);
        self.call_next(table);
    }

    /// Puts the cursor that has waited longest back in line, and forgets those before it that have ended.
    fn call_next(&mut self, table: &str) {
        let Some(filling) = self.filling.get_mut(table) else { return };
        let is_open = |key: &StreamKey| self.open.get(&key.id).is_some_and(|stream| stream.key == *key);
        self.line.extend(std::iter::from_fn(|| filling.waiting.pop_front()).find(is_open));
        if filling.away == 0 && filling.waiting.is_empty() {
            self.filling.remove(table);
        }
    }

    fn send_part(&mut self, key: StreamKey, part: &Bytes, more: Result<bool>, outbox: &mut Outbox) {
        if let Some(stream) = self.get(key).filter(|_| !part.is_empty()) {
            stream.credit -= cost(part.len()) as i64;
            outbox.put_shared(Answer::Part as u8, key.id, part);
        }
        match more {
            Ok(true) => self.wake(key),
            end => self.end(key.id, end.map(drop), outbox),
        }
    }
}

impl Drop for Streams {
    fn drop(&mut self) {
        if !self.open.is_empty() {
            self.server.workers.discard(std::mem::take(&mut self.open));
        }
    }
}

struct Sink<'a> {
    id: u64,
    outbox: &'a mut Outbox,
    credit: &'a mut i64,
    budget: &'a Budget,
}

impl Sink<'_> {
    /// Sends updates until the feed has none, or is ready when the turn or the credit is used up.
    fn forward(&mut self, feed: &mut Subscription, rest: &mut Unsent, cx: &mut Context) -> Poll<Result<()>> {
        let floor = self.credit.saturating_sub(PART_LEN as i64).max(0);
        while *self.credit > floor {
            if !rest.is_empty() {
                let part = rest.next_bytes();
                *self.credit -= cost(part.len()) as i64;
                self.outbox.put_shared(Answer::Changes as u8, self.id, &part);
                continue;
            }
            match std::task::ready!(feed.poll_update(cx))? {
                Update::Changes(changes) => *rest = Unsent::new(changes, self.budget)?,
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
