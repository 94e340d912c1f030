//! What a session does for each request that it cannot answer at once.
//!
//! A request needs nothing here: its kind says where it runs and how it is answered. The few that are named can be
//! served with less memory, or with no thread.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use keyfold_log::Position;
use keyfold_runtime::{CancelToken, Share};
use keyfold_store::codec::Encode;
use keyfold_store::{
    Cost, Effect, LocalTable, Replacement, Request, RequestKind, Response, ResponseKind, StoreBackend,
    TableBackend,
};
use keyfold_table::{Error, ErrorKind, Result, Revision, Rows, Snapshot};
use keyfold_wire::Reader;
use tokio::time::Instant;

use super::attached::Attached;
use super::cursors::{Fill, Holds};
use super::events::{Ending, Opened, StreamSource};
use super::jobs::{Jobs, MOST_WEIGHT};
use super::order::{Ticket, Tickets};
use super::part::Part;
use super::snapshots::Snapshots;
use super::state::{DECODED_GROWTH, ServerState};
use super::statements::Transactions;
use super::streams::Streams;
use super::unsent::Unsent;
use super::upload::Uploads;
use crate::protocol::frame::Outbox;
use crate::protocol::{Access, PART_LEN, rows};

/// A wait looks at its table at growing intervals, up to this.
const LONGEST_PAUSE: Duration = Duration::from_millis(20);
/// It has room for several predicates of the longest kind. Every change of a table is tested against them.
pub(super) const LONGEST_QUESTION: usize = 256 << 10;
/// What the server keeps for a request that waits for a thread, beside its arguments.
const JOB_BYTES: usize = 1 << 10;
const KEYS_TOGETHER: usize = 256;
const MOST_KEYS_AT_ONCE: usize = 1024;

/// The parts of a session that its requests use.
pub(super) struct Calls {
    pub(super) server: Arc<ServerState>,
    pub(super) outbox: Outbox,
    pub(super) jobs: Jobs,
    pub(super) streams: Streams,
    pub(super) snapshots: Snapshots,
    pub(super) transactions: Transactions,
    pub(super) uploads: Uploads,
}

impl Calls {
    pub(super) fn stage(&mut self, id: u64, upload: u64, offset: u64, rows: &[u8]) -> Result<()> {
        let spool =
            self.uploads.stage(upload, offset, rows.into(), self.server.options.limits.upload_bytes)?;
        let spooling = self.server.workers.run(Cost::Brief, CancelToken::new(), spool);
        let work = async move { spooling.await.map(|()| Bytes::new()) };
        self.jobs.add(id, Ticket::for_store(rows.len()), work, move |done| Ending::Value(id, done));
        Ok(())
    }

    pub(super) fn call_store(&mut self, id: u64, kind: RequestKind, arguments: &[u8]) -> Result<()> {
        check_length(arguments.len())?;
        let (ticket, arguments) = (Ticket::for_store(arguments.len()), arguments.to_vec());
        let answering =
            self.server.call(kind.cost(), move |store| store.call(Request::decode(kind, &arguments)?));
        let work = async move { answering.await.map(encoded) };
        self.jobs.add(id, ticket, work, move |done| Ending::Value(id, done));
        Ok(())
    }

    /// A statement follows no other request, and is cancelled as a read is even if it writes.
    pub(super) fn run_statement(&mut self, id: u64, access: Access, arguments: &[u8]) -> Result<()> {
        let Request::Sql(number, statement) = Request::decode(RequestKind::Sql, arguments)? else {
            unreachable!()
        };
        // Any error ends the transaction.
        let key =
            self.streams.add(id, None, arguments.len()).inspect_err(|_| self.transactions.release(number))?;
        let work = self.transactions.run(
            &self.server,
            access,
            (number, statement),
            (self.jobs.events().clone(), key),
        );
        self.jobs
            .add(id, Ticket::for_store(arguments.len()), work, move |opened| Ending::Stream(key, opened));
        Ok(())
    }

    pub(super) fn watch_query(&mut self, id: u64, arguments: &[u8]) -> Result<()> {
        let Request::WatchSql(statement) = Request::decode(RequestKind::WatchSql, arguments)? else {
            unreachable!()
        };
        // Its binding has a limit of its own, so what was accepted once is accepted again.
        check_length(statement.written_len())?;
        let key = self.streams.add(id, None, arguments.len() * DECODED_GROWTH)?;
        let work = self.transactions.watch(&self.server, statement);
        self.jobs
            .add(id, Ticket::for_store(arguments.len()), work, move |opened| Ending::Stream(key, opened));
        Ok(())
    }

    pub(super) fn take_snapshot(
        &mut self,
        id: u64,
        tables: Vec<Arc<Attached>>,
        arguments: &[u8],
    ) -> Result<()> {
        check_length(arguments.len())?;
        let Request::Snapshot(reads, number) = Request::decode(RequestKind::Snapshot, arguments)? else {
            unreachable!()
        };
        let ticket = |at: &Arc<Attached>| self.jobs.ticket(&at.table, Effect::Read, arguments.len());
        let mut tickets: Tickets = tables.iter().map(ticket).collect::<Result<_>>()?;
        tickets.extend(tables.is_empty().then(|| Ticket::for_store(0)));
        let work = self.snapshots.take(&self.server, number, tables, reads)?;
        self.answer(id, tickets, arguments.len() * DECODED_GROWTH, work)
    }

    pub(super) fn call_table(
        &mut self,
        id: u64,
        at: Arc<Attached>,
        kind: RequestKind,
        arguments: &[u8],
    ) -> Result<()> {
        if kind == RequestKind::GetMany {
            return self.get_many(id, at, arguments);
        }
        check_length(arguments.len())?;
        let (len, table, reader) = (arguments.len(), Arc::clone(&at), Arc::clone(&at));
        match kind {
            RequestKind::Get => {
                let (key, mut part) = (arguments.to_vec(), Part::patient(self.server.budget()));
                let is_large = |rows: Snapshot| {
                    rows.get(&key).is_ok_and(|row| row.is_some_and(|row| row.value.len() > PART_LEN))
                };
                // A connection gets large values one at a time, as its socket takes them.
                let weight = if at.latest().is_some_and(is_large) { MOST_WEIGHT } else { len };
                let get = move |_: &LocalTable| {
                    reader.read(|rows| rows.get(&key).and_then(|row| put_row(&mut part, &row)))?;
                    Ok(part.finish())
                };
                let ticket = self.jobs.ticket(&at.table, kind.effect(), weight)?;
                self.answer(id, ticket, len, async move { table.run(kind, get).await })
            }
            RequestKind::CatchUp => {
                Request::decode(kind, arguments)?;
                self.value(
                    id,
                    &at,
                    kind,
                    len,
                    async move { table.table.catch_up().await.map(|()| Bytes::new()) },
                )
            }
            RequestKind::WaitFor => {
                let Request::WaitFor(position, timeout) = Request::decode(kind, arguments)? else {
                    unreachable!()
                };
                self.wait_for(id, at, position, timeout, len)
            }
            RequestKind::Replace => {
                let Request::Replace(Replacement::Uploaded { upload, len: bytes }, options) =
                    Request::decode(kind, arguments)?
                else {
                    unreachable!()
                };
                let rows = self.uploads.finish(upload, bytes);
                let replace = move |table: &LocalTable| {
                    table.call(Request::Replace(Replacement::Rows(rows()?), options))
                };
                self.value(id, &at, kind, len, async move { table.run(kind, replace).await.map(encoded) })
            }
            _ => {
                let arguments = arguments.to_vec();
                let call = move |_: &LocalTable| reader.answer(Request::decode(kind, &arguments)?);
                if kind.response().decoder().is_some() {
                    return self
                        .value(id, &at, kind, len, async move { table.run(kind, call).await.map(encoded) });
                }
                if kind.response() == ResponseKind::Subscription {
                    at.table.check_reach()?;
                }
                let open = move |local: &LocalTable| source(&table, call(local)?);
                self.stream(id, at, kind, len * DECODED_GROWTH, open)
            }
        }
    }

    fn value(
        &mut self,
        id: u64,
        at: &Attached,
        kind: RequestKind,
        len: usize,
        work: impl Future<Output = Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        let ticket = self.jobs.ticket(&at.table, kind.effect(), len)?;
        let is_about_index = matches!(kind, RequestKind::CreateIndex | RequestKind::DropIndex);
        let ticket = if is_about_index { ticket.beside_writes() } else { ticket };
        self.answer(id, ticket, len * DECODED_GROWTH, work)
    }

    /// Answers with the result of `work`. A read takes `bytes` of the budget until then.
    fn answer(
        &mut self,
        id: u64,
        tickets: impl Into<Tickets>,
        bytes: usize,
        work: impl Future<Output = Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        let mut memory = self.server.budget().reservation(Share::Requests);
        let tickets = tickets.into();
        if tickets[0].effect == Effect::Read {
            memory.try_resize(JOB_BYTES + bytes, "the request")?;
        }
        let work = async move { (work.await, memory).0 };
        self.jobs.add(id, tickets, work, move |done| Ending::Value(id, done));
        Ok(())
    }

    /// Opens a stream whose request takes `bytes` for as long as it lasts.
    fn stream(
        &mut self,
        id: u64,
        at: Arc<Attached>,
        kind: RequestKind,
        bytes: usize,
        open: impl FnOnce(&LocalTable) -> Result<Opened> + Send + 'static,
    ) -> Result<()> {
        let ticket = self.jobs.ticket(&at.table, kind.effect(), bytes)?;
        let key = self.streams.add(id, Some(&at.table), bytes)?;
        let work = async move { at.run(kind, open).await };
        self.jobs.add(id, ticket, work, move |opened| Ending::Stream(key, opened));
        Ok(())
    }

    /// The rows are looked up as they are sent, since they may be far larger than their keys.
    fn get_many(&mut self, id: u64, at: Arc<Attached>, keys: &[u8]) -> Result<()> {
        let snapshot = at.snapshot().filter(|_| self.jobs.may_read_at_once(&at.table.name));
        if let Some(part) = snapshot.and_then(|snapshot| only_part(keys, &snapshot)) {
            let (key, source) =
                (self.streams.add(id, Some(&at.table), part.len())?, StreamSource::Ready(part));
            self.streams.opened(key, Ok(source.into()), &mut self.outbox);
            return Ok(());
        }
        let (table, len, keys) = (Arc::clone(&at), keys.len(), keys.to_vec());
        self.stream(id, at, RequestKind::GetMany, len, move |_| {
            let snapshot = table.read(|rows| Ok(rows.clone()))?;
            Ok(cursor(&table, Holds::Snapshot(Some(snapshot.clone())), look_up(snapshot, keys)).into())
        })
    }

    /// Waits without holding a thread, since clients choose for how long.
    fn wait_for(
        &mut self,
        id: u64,
        at: Arc<Attached>,
        position: Position,
        timeout: Duration,
        len: usize,
    ) -> Result<()> {
        let permit = self.server.admit_stream(len * DECODED_GROWTH)?;
        let waiting = async move {
            let (_permit, start, mut pause) = (permit, Instant::now(), Duration::from_millis(1));
            loop {
                let look = at.call(Request::WaitFor(position.clone(), Duration::ZERO));
                let patience = timeout.saturating_sub(start.elapsed()).max(Duration::from_secs(1));
                match tokio::time::timeout(patience, look).await.unwrap_or_else(|_| Err(still_waiting(&at))) {
                    Err(error) if error.kind() == ErrorKind::TimedOut && start.elapsed() < timeout => {}
                    outcome => return outcome,
                }
                tokio::time::sleep(pause).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        };
        self.jobs.add_wait(id, waiting);
        Ok(())
    }
}

fn still_waiting(at: &Attached) -> Error {
    let cause = at.table.health.longest_wait().map_or(String::new(), |(_, wait)| format!(": {wait}"));
    Error::new(ErrorKind::TimedOut, format!("{:?} did not reach the position in time{cause}", at.table.name))
}

fn check_length(len: usize) -> Result<()> {
    if len > LONGEST_QUESTION {
        let message = format!("the request is {len} bytes long, and the limit is {LONGEST_QUESTION}");
        return Err(Error::new(ErrorKind::Limit, message));
    }
    Ok(())
}

fn encoded(value: Response) -> Bytes {
    let mut bytes = Vec::new();
    value.put(&mut bytes);
    bytes.into()
}

/// The source of the stream that sends `response`, and its notes.
fn source(at: &Attached, response: Response) -> Result<Opened> {
    let packed = |mut rows: Rows| -> Fill { Box::new(move |part| part.fill(&mut rows, rows::put)) };
    Ok(match response {
        Response::Subscription(subscription) => StreamSource::Feed(subscription, Unsent::default()).into(),
        Response::Rows(rows) => cursor(at, at.holds_snapshot(), packed(rows)).into(),
        Response::Groups(groups) => Opened::with(
            cursor(at, Holds::Result(Share::Queries), packed(groups.rows)),
            &Vec::from_iter(groups.notes.iter().map(ToString::to_string)),
        ),
        Response::Revisions(revisions) => {
            cursor(at, Holds::Result(Share::Readers), listed(&at.server, revisions)?).into()
        }
        _ => {
            return Err(Error::new(ErrorKind::Unsupported, "the server cannot send such an answer in parts"));
        }
    })
}

fn cursor(at: &Attached, holds: Holds, mut fill: Fill) -> StreamSource {
    if let Some(idle) = at.snapshot_clock() {
        // A snapshot is not idle while a result from it is being read.
        fill = Box::new(move |part| {
            idle.touch();
            fill(part)
        });
    }
    StreamSource::Cursor(at.server.cursors.add(&at.table.workers, holds, fill))
}

fn listed(server: &ServerState, revisions: Vec<Revision>) -> Result<Fill> {
    let len = |revision: &Revision| size_of::<Revision>() + revision.value.as_ref().map_or(0, Bytes::len);
    let memory =
        server.budget().reserve(Share::Readers, revisions.iter().map(len).sum(), "the key's history")?;
    let mut revisions = revisions.into_iter();
    Ok(Box::new(move |part| {
        let _held = &memory;
        while !part.is_full()
            && let Some(revision) = revisions.next()
        {
            revision.put(part.room_for(len(&revision))?);
        }
        Ok(revisions.len() > 0)
    }))
}

#[inline]
fn put_row(part: &mut Part, row: &Option<keyfold_table::Row<Cow<'_, [u8]>>>) -> Result<()> {
    row.put(part.room_for(row.as_ref().map_or(0, |row| row.value.len()))?);
    Ok(())
}

/// All the rows, if they are so few and small that another thread would only add to the time.
fn only_part(packed_keys: &[u8], snapshot: &Snapshot) -> Option<Bytes> {
    let (mut reader, mut keys, mut part) = (Reader::new(packed_keys), Vec::new(), Vec::new());
    while !reader.is_empty() {
        keys.push(reader.bytes().ok().filter(|_| keys.len() < MOST_KEYS_AT_ONCE)?);
    }
    for row in snapshot.get_many(&keys).ok()? {
        if part.len() + row.as_ref().map_or(0, |row| row.value.len()) > PART_LEN {
            return None;
        }
        row.put(&mut part);
    }
    Some(part.into())
}

fn look_up(snapshot: Snapshot, keys: Vec<u8>) -> Fill {
    let mut read = 0;
    Box::new(move |part| {
        while read < keys.len() && !part.is_full() {
            let mut reader = Reader::new(&keys[read..]);
            let (mut some_keys, mut ends) = (Vec::new(), Vec::new());
            while !reader.is_empty() && some_keys.len() < KEYS_TOGETHER {
                some_keys.push(reader.bytes()?);
                ends.push(keys.len() - reader.rest().len());
            }
            for (row, end) in snapshot.get_many(&some_keys)?.iter().zip(ends) {
                put_row(part, row)?;
                read = end;
                if part.is_full() {
                    break;
                }
            }
        }
        Ok(read < keys.len())
    })
}
