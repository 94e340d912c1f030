//! One HTTP connection, and the bodies that are made while its client reads them.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use bytes::Bytes;
use hyper::header::HeaderValue;
use hyper::http::request::Parts;
use keyfold_runtime::{Reservation, Share, cores};
use keyfold_store::RequestKind;
use keyfold_table::{Result, Rows};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit, mpsc};
use tokio::time::{Instant, sleep};

use super::backlog::{Backlog, check_spare};
use super::body::{EVENT_STREAM, JSON_LINES, Response, continued, whole, with_header};
use super::events::{EventStream, Start};
use super::params::Params;
use super::upload::Upload;
use crate::peer::Peer;
use crate::protocol::{Access, HEARTBEAT};
use crate::server::attached::{Attached, Attachments};
use crate::server::cursors::{Cursor, Holds};
use crate::server::listener::Newcomer;
use crate::server::part::Part;
use crate::server::served_table::ServedTable;
use crate::server::state::{DECODED_GROWTH, ServerState, StreamPermit};
use crate::server::workers::Workers;

pub(super) struct Visitor {
    pub(super) server: Arc<ServerState>,
    pub(super) peer: Peer,
    newcomer: Newcomer,
    permit: Mutex<Option<OwnedSemaphorePermit>>,
    tables: Mutex<Attachments>,
    /// One connection may have half of the threads that run a table's statements, so that its long queries hold up no other's.
    sql_turns: Semaphore,
    /// Few parts of scans are made at once, so that each finds those before it in the backlog.
    scan_turns: Semaphore,
    pub(super) backlog: Backlog,
    /// The memory that the bodies of its requests take.
    pub(super) body_bytes: Arc<AtomicUsize>,
    /// When its last request ended. Each request that is under way has a handle.
    last_active: Arc<Mutex<Instant>>,
}

/// A request that has passed the guards. Each has an access of its own, since a proxy's connection serves many clients.
pub(super) struct Call<'a> {
    pub(super) head: &'a Parts,
    pub(super) params: Params,
    pub(super) access: Access,
    pub(super) upload: Upload,
}

impl<'a> Call<'a> {
    pub(super) fn last_event_id(&self) -> Option<&'a HeaderValue> {
        self.head.headers.get("last-event-id").filter(|id| !id.is_empty())
    }
}

/// Keeps a connection from counting as idle.
pub(super) struct Busy(Arc<Mutex<Instant>>);

impl Drop for Busy {
    fn drop(&mut self) {
        *self.0.lock() = Instant::now();
    }
}

impl Visitor {
    pub(super) fn new(server: Arc<ServerState>, peer: Peer, newcomer: Newcomer) -> Self {
        Self {
            tables: Attachments::new(Arc::clone(&server), Access::Write).into(),
            backlog: Backlog::new(server.budget().clone()),
            body_bytes: Arc::default(),
            server,
            peer,
            newcomer,
            permit: Mutex::default(),
            sql_turns: Semaphore::new(2 * cores()),
            scan_turns: Semaphore::new(4 * cores()),
            last_active: Arc::new(Instant::now().into()),
        }
    }

    pub(super) fn admit(&self) -> Result<()> {
        let mut permit = self.permit.lock();
        if permit.is_none() {
            *permit = Some(self.server.admit_connection()?);
            self.newcomer.admit();
        }
        Ok(())
    }

    /// Room for a request that takes `len` bytes until it is answered.
    pub(super) fn admit_request(&self, len: usize) -> Result<Reservation> {
        if self.requests_under_way() > 1 {
            check_spare(self.server.budget(), len, "more requests on this connection")?;
        }
        Ok(self.server.budget().reserve(Share::Requests, len, "the request")?)
    }

    fn requests_under_way(&self) -> usize {
        Arc::strong_count(&self.last_active) - 1
    }

    pub(super) fn admit_stream(&self, call: &Call) -> Result<StreamPermit> {
        self.server.admit_stream(call.head.uri.query().map_or(0, str::len) * DECODED_GROWTH)
    }

    pub(super) fn busy(&self) -> Busy {
        Busy(Arc::clone(&self.last_active))
    }

    /// For how long it has had no request under way.
    pub(super) fn idle_time(&self) -> Duration {
        if self.requests_under_way() > 0 { Duration::ZERO } else { self.last_active.lock().elapsed() }
    }

    pub(super) async fn idle_for(&self, span: Duration) {
        while let Some(rest) = span.checked_sub(self.idle_time()) {
            sleep(rest).await;
        }
    }

    /// The table called `name`, to be read.
    pub(super) fn attach(&self, name: &str, kind: RequestKind) -> Result<Arc<Attached>> {
        self.attach_with(Access::Read, name, kind)
    }

    pub(super) fn attach_with(&self, access: Access, name: &str, kind: RequestKind) -> Result<Arc<Attached>> {
        access.check(kind.permission())?;
        self.tables.lock().get(name, kind)
    }

    pub(super) async fn sql_turn(&self) -> Option<SemaphorePermit<'_>> {
        self.turn(&self.sql_turns).await
    }

    async fn turn<'a>(&self, turns: &'a Semaphore) -> Option<SemaphorePermit<'a>> {
        let turn = turns.acquire().await.ok();
        self.backlog.wait_for_room().await;
        turn
    }

    /// `rows` as JSON Lines. The first part is made before the status is sent, so most errors get a status of their own.
    pub(super) async fn lines(
        self: &Arc<Self>,
        workers: &Workers,
        holds: Holds,
        mut rows: Rows,
        write: impl Fn(&mut Vec<u8>, &[u8], &[u8]) + Send + 'static,
        permit: StreamPermit,
    ) -> Result<Response> {
        let write_line = move |out: &mut Vec<u8>, key: &[u8], value: &[u8]| {
            write(out, key, value);
            out.push(b'\n');
        };
        let is_sql = matches!(holds, Holds::Query);
        let cursor = self.server.cursors.add(
            workers,
            holds,
            Box::new(move |part: &mut Part| part.fill(&mut rows, &write_line)),
        );
        let (first, mut has_more) = self.next_part(&cursor, is_sql).await?;
        if !has_more {
            return Ok(whole(JSON_LINES, first));
        }
        let (visitor, (sender, chunks)) = (Arc::clone(self), mpsc::channel(1));
        tokio::spawn(async move {
            let _permit = permit;
            while has_more {
                let made = tokio::select! {
                    made = visitor.next_part(&cursor, is_sql) => made,
                    () = sender.closed() => break,
                };
                has_more = made.as_ref().is_ok_and(|(_, more)| *more);
                has_more &= sender.send(made.map(|(part, _)| part)).await.is_ok();
            }
        });
        Ok(continued(JSON_LINES, first, chunks))
    }

    /// A query does its work as its parts are made, so each takes a turn.
    async fn next_part(&self, cursor: &Cursor, is_sql: bool) -> Result<(Bytes, bool)> {
        let _turn = self.turn(if is_sql { &self.sql_turns } else { &self.scan_turns }).await;
        let (part, more) = cursor.next_part().await?;
        Ok((self.backlog.add(part), more?))
    }

    /// The events of `stream`, which is stale while any of `tables` is out of reach.
    pub(super) fn events(
        self: &Arc<Self>,
        tables: Vec<Arc<ServedTable>>,
        mut stream: EventStream,
        start: Start,
        permit: StreamPermit,
    ) -> Response {
        let (visitor, (sender, chunks)) = (Arc::clone(self), mpsc::channel(1));
        tokio::spawn(async move {
            let Self { server, backlog, .. } = &*visitor;
            let (_permit, mut stopped) = (permit, std::pin::pin!(server.stopped()));
            let mut heartbeat = tokio::time::interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
            heartbeat.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            while !stream.has_ended {
                let chunk = tokio::select! {
                    chunk = backlog.make(stream.next_chunk(server.budget())) => chunk,
                    _ = heartbeat.tick() => stream.heartbeat(tables.iter().try_for_each(|it| it.check_reach())),
                    () = sender.closed() => break,
                    () = &mut stopped => break,
                };
                tokio::select! {
                    biased;
                    sent = sender.send(Ok(chunk)) => if sent.is_err() { break },
                    () = stream.keep_alive() => {}
                }
            }
            tables.first().map_or(&server.workers, |table| &table.workers).discard(stream);
        });
        // nginx would otherwise hold the events back until its buffer is full.
        with_header(continued(EVENT_STREAM, start.text(), chunks), "x-accel-buffering", "no")
    }
}
