//! The state of one admitted connection: bytes and events go in, and bytes come out. It does no I/O.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use keyfold_runtime::{Reservation, Share};
use keyfold_store::codec::Encode;
use keyfold_store::{CommitSize, RequestKind, Subject, decoded_conditions};
use keyfold_table::{Error, Result, Snapshot};
use smallvec::SmallVec;

use super::attached::{Attached, Attachments};
use super::calls::{Calls, LONGEST_QUESTION};
use super::events::{Ending, Event, Events};
use super::health::Side;
use super::jobs::Jobs;
use super::pending_writes::WritePermit;
use super::served_table::ServedTable;
use super::snapshots::Snapshots;
use super::state::ServerState;
use super::statements::Transactions;
use super::streams::Streams;
use super::upload::Uploads;
use crate::protocol::frame::{self, Frame, FrameError, Inbox, Outbox};
use crate::protocol::{Access, Answer, Message, PART_LEN, Welcome};

/// Nothing more is read or produced while this many bytes wait to be sent.
const OUTBOX_BYTES: usize = 256 << 10;
const LONGEST_READ_REQUEST: usize = 16 << 20;
const LONGEST_WRITE_REQUEST: usize = 128 << 20;
/// This many gets in a row are looked up together, so that their cache misses overlap.
const GETS_TOGETHER: usize = 32;
/// Answers go out after this many gets, so that the client works on them while the rest are looked up.
const GETS_A_SEND: u64 = 128;
/// How long a connection's requests are held back for one table's fold.
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// How often a write that waits for memory looks again.
const RETRY_INTERVAL: Duration = Duration::from_millis(2);

pub(super) struct Session {
    pub(super) calls: Calls,
    welcome: Welcome,
    tables: Attachments,
    /// For a large frame that is arriving.
    arriving: Reservation,
    /// For the write that is next, if room has been found for it.
    write_permit: Option<WritePermit>,
    /// That of the commit that is next, while it waits for room.
    commit_size: Option<CommitSize>,
    is_paused: bool,
    /// The tables that have been waited for since bytes last came, and whether that succeeded.
    folded: Vec<(Arc<Attached>, bool)>,
    is_draining: bool,
}

impl Session {
    pub(super) fn new(server: Arc<ServerState>, access: Access, events: Events) -> Self {
        let longest_request =
            if access == Access::Write { LONGEST_WRITE_REQUEST } else { LONGEST_READ_REQUEST };
        let (welcome, mut outbox) = (Welcome { access, longest_request }, Outbox::default());
        frame::put(outbox.tail(), Answer::Welcome as u8, 0, |out| welcome.put(out));
        Self {
            welcome,
            tables: Attachments::new(Arc::clone(&server), access),
            arriving: server.budget().reservation(Share::Requests),
            write_permit: None,
            commit_size: None,
            is_paused: false,
            folded: Vec::new(),
            is_draining: false,
            calls: Calls {
                outbox,
                jobs: Jobs::new(Arc::clone(&server), events.clone()),
                streams: Streams::new(Arc::clone(&server), events),
                snapshots: Snapshots::default(),
                transactions: Transactions::default(),
                uploads: Uploads::default(),
                server,
            },
        }
    }

    #[inline]
    pub(super) fn wants_requests(&self) -> bool {
        !self.is_paused && self.calls.outbox.len() < OUTBOX_BYTES && !self.calls.jobs.is_full()
    }

    /// Whether it holds room for a write, and waits for the rest of its bytes.
    pub(super) fn is_receiving_write(&self) -> bool {
        self.write_permit.is_some() && self.wants_requests()
    }

    /// Handles whole frames for as long as it [wants](Self::wants_requests) them. It says if it stopped early
    /// for its answers to be sent.
    pub(super) fn receive(&mut self, inbox: &mut Inbox) -> Result<bool, FrameError> {
        let (mut unread, mut requests) = (inbox.unread(), 0);
        let (mut outcome, mut gets, mut is_unfinished) = (Ok(false), 0, false);
        while self.wants_requests() {
            if gets >= GETS_A_SEND {
                outcome = Ok(true);
                break;
            }
            let mut rest = unread;
            let frame = match frame::take(&mut rest, self.welcome.longest_request) {
                Ok(Some(frame)) => frame,
                other => {
                    (is_unfinished, outcome) = (other.is_ok(), other.map(|_| false));
                    break;
                }
            };
            let answered = self.answer_gets(frame, &mut unread);
            if answered == 0 && !self.is_paused {
                self.arriving.resize(0);
                self.handle(frame).unwrap_or_else(|error| self.refuse(frame.id, &error));
                if !self.is_paused && self.arriving.bytes() > 0 {
                    self.arriving.resize(0);
                }
                // A frame that has paused the session is read again.
                unread = if self.is_paused { unread } else { rest };
            }
            if self.is_paused {
                break;
            }
            (requests, gets) = (requests + answered.max(1), gets + answered);
        }
        inbox.keep_last(unread.len());
        self.calls.jobs.submit_writes();
        if is_unfinished && inbox.unread().len() > LONGEST_QUESTION {
            self.admit_large_frame(inbox)?;
        }
        if requests > 0 {
            self.calls.server.requests.fetch_add(requests, Relaxed);
        }
        outcome
    }

    fn refuse(&mut self, id: u64, error: &Error) {
        Answer::put_end(self.calls.outbox.tail(), id, Err::<&(), _>(error));
    }

    /// Counts a large frame as it arrives. One that is refused has its bytes passed over.
    fn admit_large_frame(&mut self, inbox: &mut Inbox) -> Result<(), FrameError> {
        let (head, len) = frame::head(inbox.unread())?;
        let admitted = match Message::from_frame(head) {
            Ok(Message::Request { kind: kind @ RequestKind::Write, table, .. }) => {
                self.tables.get(table, kind).and_then(|at| self.find_room(&at.table, len))
            }
            Ok(Message::Request { kind: kind @ RequestKind::Commit, arguments, .. }) => self
                .tables
                .get_all(arguments, kind)
                .and_then(|tables| self.find_room_for_commit(&tables, len)),
            // A part of a replacement is this large only for one row, and that is no more refused than a write is.
            Ok(Message::Stage { .. }) if self.welcome.access == Access::Write => {
                self.arriving.resize(2 * inbox.unread().len());
                Ok(())
            }
            // The inbox doubles as it grows.
            _ => self.arriving.try_resize(2 * inbox.unread().len(), "the request").map_err(Error::from),
        };
        if let Err(refusal) = admitted {
            self.refuse(head.id, &refusal);
            self.arriving.resize(0);
            self.write_permit = None;
            inbox.skip_frame();
        }
        Ok(())
    }

    /// Gets the permit for a write of `len` bytes, or else pauses the session for a moment.
    fn find_room(&mut self, table: &ServedTable, len: usize) -> Result<()> {
        if self.write_permit.is_none() {
            self.write_permit = self.calls.jobs.admit_writes(table, len)?;
        }
        if self.write_permit.is_none() {
            self.is_paused = true;
            let pause = async {
                tokio::time::sleep(RETRY_INTERVAL).await;
                Ok(())
            };
            self.calls.jobs.events().spawn(std::future::pending::<()>(), pause, |_| Event::Retry);
        }
        Ok(())
    }

    /// The length to find room for, once a write's conditions have been measured. If they take much, the room that was
    /// found for its bytes alone is given back, and those count as a request's until there is enough.
    fn room_needed(&mut self, arguments: &[u8], decoded: usize) -> usize {
        if decoded > LONGEST_QUESTION {
            self.write_permit = None;
            self.arriving.resize(arguments.len());
        }
        arguments.len() + WritePermit::len_for(decoded)
    }

    /// A commit counts against one of its tables: one that is held up, if any is, so that the others keep their room.
    fn find_room_for_commit(&mut self, tables: &[Arc<Attached>], len: usize) -> Result<()> {
        let held_up = tables
            .iter()
            .find(|at| self.calls.jobs.cause(&at.table, Side::Writes).health.wait(Side::Writes).is_some());
        let at = held_up.or(tables.first()).ok_or_else(|| Error::invalid("the commit names no table"))?;
        self.find_room(&at.table, len)
    }

    /// Answers the gets that `unread` starts with, if their table can be read at once, and counts them.
    fn answer_gets(&mut self, first: Frame, unread: &mut &[u8]) -> u64 {
        let Some((name, _)) = Message::as_get(first).filter(|_| !self.is_draining) else { return 0 };
        let Some(snapshot) = self.snapshot(name) else { return 0 };
        let mut keys = SmallVec::<[&[u8]; GETS_TOGETHER]>::new();
        let mut gets = SmallVec::<[(u64, &[u8]); GETS_TOGETHER]>::new();
        let mut rest = *unread;
        while keys.len() < GETS_TOGETHER
            && let Ok(Some(frame)) = frame::take(&mut rest, LONGEST_QUESTION)
            && let Some((_, key)) = Message::as_get(frame).filter(|(table, _)| *table == name)
        {
            keys.push(key);
            gets.push((frame.id, rest));
        }
        let Ok(rows) = snapshot.get_many(&keys) else { return 0 };
        let (outbox, mut answered) = (&mut self.calls.outbox, 0);
        for (row, (id, rest)) in rows.iter().zip(gets) {
            // Another thread copies a large value, if the budget has room for it.
            if outbox.len() >= OUTBOX_BYTES || row.as_ref().is_some_and(|row| row.value.len() > PART_LEN) {
                break;
            }
            Answer::put_end(outbox.tail(), id, Ok(row));
            (*unread, answered) = (rest, answered + 1);
        }
        answered
    }

    /// If the table must first catch up, this pauses the session until it has. That takes
    /// one turn of another thread for all the gets in the inbox, rather than one for each.
    fn snapshot(&mut self, table: &[u8]) -> Option<Snapshot> {
        let name = str::from_utf8(table).ok().filter(|name| self.calls.jobs.may_read_at_once(name))?;
        let attached = self.tables.get(name, RequestKind::Get).ok()?;
        let latest = attached.latest();
        match self.folded.iter().find(|(folded, _)| Arc::ptr_eq(folded, &attached)) {
            Some((_, true)) => latest,
            _ if latest.as_ref().is_some_and(|rows| attached.table.local.has_answered_writes(rows)) => latest,
            Some((_, false)) => None,
            None if attached.table.health.is_troubled() => None,
            None => {
                self.is_paused = true;
                let table = Arc::clone(&attached);
                self.calls.jobs.events().spawn(
                    tokio::time::sleep(LONGEST_PAUSE),
                    async move { table.prepare_to_read().await },
                    |done| Event::Folded(attached, done.is_ok()),
                );
                None
            }
        }
    }

    /// More bytes have come, and their gets may follow later writes.
    pub(super) fn receive_more(&mut self, inbox: &mut Inbox) -> Result<bool, FrameError> {
        self.folded.clear();
        self.receive(inbox)
    }

    fn handle(&mut self, frame: Frame) -> Result<()> {
        let (calls, id, access) = (&mut self.calls, frame.id, self.welcome.access);
        match Message::from_frame(frame) {
            Ok(Message::Credit(amount)) => calls.streams.credit(id, amount),
            Ok(Message::Cancel) => {
                calls.jobs.cancel(id);
                calls.streams.end(id, Ok(()), &mut calls.outbox);
            }
            // The goodbye tells the client that what is unanswered was not done.
            _ if self.is_draining => self.write_permit = None,
            Ok(Message::Request { kind: kind @ RequestKind::Write, table, arguments }) => {
                let decoded = decoded_conditions(arguments).inspect_err(|_| self.write_permit = None)?;
                if calls.jobs.gathering_for() != Some(table) || decoded > LONGEST_QUESTION {
                    let table = &self.tables.get(table, kind)?.table;
                    calls.jobs.submit_writes();
                    let len = self.room_needed(arguments, decoded);
                    self.find_room(table, len)?;
                    let Some(permit) = self.write_permit.take() else { return Ok(()) };
                    self.calls.jobs.gather_for(table, permit);
                }
                self.calls.jobs.gather(id, arguments, decoded);
            }
            Ok(Message::Request { kind: kind @ RequestKind::Commit, arguments, .. }) => {
                let (measured, permit) = (self.commit_size.take(), self.write_permit.take());
                let tables = self.tables.get_all(arguments, kind)?;
                if tables.is_empty() {
                    return calls.call_store(id, kind, arguments);
                }
                calls.jobs.submit_writes();
                let size = measured.map_or_else(|| CommitSize::of(arguments), Ok)?;
                self.write_permit = permit;
                let len = self.room_needed(arguments, size.decoded);
                self.find_room_for_commit(&tables, len)?;
                let Some(mut permit) = self.write_permit.take() else {
                    self.commit_size = Some(size);
                    return Ok(());
                };
                permit.resize(len);
                let tables = tables.iter().map(|at| Arc::clone(&at.table)).collect();
                self.calls.jobs.add_commit(id, tables, arguments.to_vec(), size, permit);
            }
            Ok(Message::Request { kind: kind @ RequestKind::Snapshot, arguments, .. }) => {
                calls.take_snapshot(id, self.tables.get_all(arguments, kind)?, arguments)?;
            }
            Ok(Message::Request { kind: RequestKind::Sql, arguments, .. }) => {
                calls.run_statement(id, access, arguments)?;
            }
            Ok(Message::Request { kind: kind @ RequestKind::WatchSql, arguments, .. }) => {
                access.check(kind.permission())?;
                calls.watch_query(id, arguments)?;
            }
            Ok(Message::ReadAt { snapshot, kind, table, arguments }) => {
                kind.check_for_snapshot()?;
                let at = self.tables.get(table, kind)?.pinned_to(calls.snapshots.rows(snapshot, table)?);
                calls.call_table(id, at, kind, arguments)?;
            }
            Ok(Message::Release { snapshot }) => {
                calls.snapshots.release(snapshot);
                calls.transactions.release(snapshot);
                Answer::put_end(calls.outbox.tail(), id, Ok(&()));
            }
            Ok(Message::Request { kind, table, arguments }) if kind.subject() == Subject::Table => {
                calls.call_table(id, self.tables.get(table, kind)?, kind, arguments)?;
            }
            Ok(Message::Request { kind, arguments, .. }) => {
                access.check(kind.permission())?;
                calls.call_store(id, kind, arguments)?;
            }
            Ok(Message::Stage { upload, offset, rows }) => {
                access.check(RequestKind::Replace.permission())?;
                calls.stage(id, upload, offset, rows)?;
            }
            Ok(Message::Unstage { upload }) => {
                calls
                    .uploads
                    .take(upload)
                    .into_iter()
                    .for_each(|upload| calls.server.workers.discard(upload));
                Answer::put_end(calls.outbox.tail(), id, Ok(&()));
            }
            Err(malformed) => return Err(malformed.into()),
        }
        Ok(())
    }

    pub(super) fn notice(&mut self, event: Event) {
        let Calls { outbox, jobs, streams, .. } = &mut self.calls;
        match event {
            Event::Finished { job, tickets, ending } => {
                match ending {
                    Ending::Value(id, Ok(value)) => outbox.put_shared(Answer::Done as u8, id, &value),
                    Ending::Value(id, Err(error)) => {
                        Answer::put_end(outbox.tail(), id, Err::<&(), _>(&error))
                    }
                    Ending::Stream(key, source) => streams.opened(key, source, outbox),
                }
                jobs.finish(Some(job), &tickets);
            }
            Event::Written { answers, tickets } => {
                outbox.tail().extend_from_slice(&answers);
                jobs.finish(None, &tickets);
            }
            Event::Waited(id, outcome) => {
                Answer::put_end(outbox.tail(), id, outcome.as_ref());
                jobs.finish_wait(id);
            }
            Event::Filled(key, filled) => streams.filled(key, filled, outbox),
            Event::Folded(table, succeeded) => {
                self.is_paused = false;
                self.folded.push((table, succeeded));
            }
            Event::Retry => self.is_paused = false,
            Event::Woken(key) => streams.wake(key),
            Event::Progressed(key, rows) if outbox.len() < OUTBOX_BYTES => streams.report(key, rows, outbox),
            Event::Progressed(..) => {}
        }
    }

    pub(super) fn can_produce(&self) -> bool {
        self.calls.outbox.len() < OUTBOX_BYTES && self.calls.streams.has_work()
    }

    /// Lets streams send, for as long as there is room. Many that have little to send take several calls.
    pub(super) fn produce(&mut self) {
        for _ in 0..256 {
            if !self.can_produce() {
                break;
            }
            self.calls.streams.take_turn(&mut self.calls.outbox);
        }
    }

    /// Appends a heartbeat, which says what this connection's requests have long been waiting for.
    pub(super) fn beat(&mut self) {
        let mut waits = self.calls.jobs.look_for_stuck_tables();
        waits.sort();
        frame::put(self.calls.outbox.tail(), Answer::Alive as u8, 0, |out| {
            waits.iter().for_each(|wait| wait.put(out))
        });
    }

    /// Starts nothing new from now on.
    pub(super) fn drain(&mut self) {
        self.is_draining = true;
    }

    /// Whether it is draining, and nothing but subscriptions and waits is left.
    pub(super) fn is_drained(&self) -> bool {
        self.is_draining && self.calls.jobs.is_empty() && !self.calls.streams.has_finite()
    }
}
