//! One HTTP connection, and the bodies that are made while its client reads them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use keyfold_runtime::Share;
use keyfold_store::RequestKind;
use keyfold_table::Result;
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, Sender};
use tokio::sync::{Notify, OwnedSemaphorePermit};
use tokio::time::{Instant, sleep, timeout};

use super::body::{Response, whole};
use super::events::{EventStream, Start};
use crate::peer::Peer;
use crate::protocol::{Access, HEARTBEAT};
use crate::server::attached::{Attached, Attachments};
use crate::server::cursors::Cursor;
use crate::server::listener::Newcomer;
use crate::server::served_table::ServedTable;
use crate::server::state::{ServerState, StreamPermit};

/// A client that takes nothing for this long is ended if memory is short.
const SHORT_STALL: Duration = Duration::from_secs(2);

pub(super) struct Visitor {
    pub(super) server: Arc<ServerState>,
    pub(super) peer: Peer,
    newcomer: Newcomer,
    permit: Mutex<Option<OwnedSemaphorePermit>>,
    tables: Mutex<Attachments>,
    /// Closes the connection.
    pub(super) stalled: Notify,
}

impl Visitor {
    pub(super) fn new(server: Arc<ServerState>, peer: Peer, newcomer: Newcomer) -> Self {
        let tables = Attachments::new(Arc::clone(&server), Access::Read).into();
        Self { server, peer, newcomer, permit: Mutex::default(), tables, stalled: Notify::new() }
    }

    pub(super) fn admit(&self) -> Result<()> {
        let mut permit = self.permit.lock();
        if permit.is_none() {
            *permit = Some(self.server.admit_connection()?);
            self.newcomer.admit();
        }
        Ok(())
    }

    pub(super) fn attach(&self, table: &str, kind: RequestKind) -> Result<Arc<Attached>> {
        self.tables.lock().get(table, kind)
    }

    /// The first part is made before the status is sent, so most errors get a status of their own.
    pub(super) async fn parts(
        self: &Arc<Self>,
        content_type: &'static str,
        cursor: Cursor,
        permit: StreamPermit,
    ) -> Result<Response> {
        let (first, more) = cursor.next_part().await?;
        if !more? {
            return Ok(whole(content_type, first));
        }
        let (visitor, (sender, chunks)) = (Arc::clone(self), mpsc::channel(1));
        tokio::spawn(async move {
            let (_permit, mut has_more) = (permit, true);
            while has_more {
                let made = tokio::select! {
                    made = cursor.next_part() => made,
                    () = sender.closed() => break,
                };
                let chunk = made.and_then(|(part, more)| Ok((part, more?)));
                has_more = chunk.as_ref().is_ok_and(|(_, more)| *more);
                has_more &= visitor.send(&sender, chunk.map(|(part, _)| part)).await;
            }
        });
        Ok(whole(content_type, first).map(|body| body.continued_by(chunks)))
    }

    pub(super) fn events(
        self: &Arc<Self>,
        table: Arc<ServedTable>,
        mut stream: EventStream,
        start: Start,
        permit: StreamPermit,
    ) -> Response {
        let (visitor, (sender, chunks)) = (Arc::clone(self), mpsc::channel(1));
        tokio::spawn(async move {
            let (_permit, mut stopped) = (permit, std::pin::pin!(visitor.server.stopped()));
            let mut heartbeat = tokio::time::interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
            heartbeat.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            while !stream.has_ended {
                let chunk = tokio::select! {
                    chunk = stream.next_chunk(visitor.server.budget()) => chunk,
                    _ = heartbeat.tick() => stream.heartbeat(table.check_reach()),
                    () = sender.closed() => break,
                    () = &mut stopped => break,
                };
                tokio::select! {
                    biased;
                    is_read = visitor.send(&sender, Ok(chunk)) => if !is_read { break },
                    () = stream.keep_alive() => {}
                }
            }
            table.workers.discard(stream);
        });
        whole("text/event-stream", start.text()).map(|body| body.continued_by(chunks))
    }

    /// Says whether the client is still reading.
    async fn send(&self, sender: &Sender<Result<Bytes>>, chunk: Result<Bytes>) -> bool {
        let short_of_memory = async {
            sleep(SHORT_STALL).await;
            while !self.server.budget().is_short(Share::Readers) {
                sleep(SHORT_STALL / 4).await;
            }
        };
        tokio::select! {
            biased;
            sent = sender.send(chunk) => return sent.is_ok(),
            _ = timeout(self.server.options.limits.stall, short_of_memory) => self.stalled.notify_one(),
        }
        false
    }
}
