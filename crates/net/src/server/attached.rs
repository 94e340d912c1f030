//! Tables as one connection uses them, in either protocol. Every request for a table passes the guard here.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use keyfold_store::codec::take_table_names;
use keyfold_store::{Effect, LocalTable, Request, RequestKind, Response};
use keyfold_table::{Error, LiveTable, Result, Snapshot};
use keyfold_wire::Reader;

use super::cursors::{Holds, IdleClock};
use super::health::Side;
use super::pending_writes::WritePermit;
use super::served_table::ServedTable;
use super::state::ServerState;
use crate::protocol::Access;

/// A connection remembers this many tables.
const MOST_ATTACHED: usize = 256;
/// A write that waits for room asks again after this long.
const PAUSE_FOR_ROOM: Duration = Duration::from_millis(10);

pub(crate) struct Attached {
    pub(crate) server: Arc<ServerState>,
    pub(crate) table: Arc<ServedTable>,
    /// The fold, once this connection has caught it up.
    live: OnceLock<LiveTable>,
    /// The rows to read in place of the latest, for a request that names a snapshot.
    pinned: Option<(Snapshot, IdleClock)>,
}

impl Attached {
    /// The same table, read from `rows`.
    pub(crate) fn pinned_to(&self, rows: (Snapshot, IdleClock)) -> Arc<Self> {
        let (server, table) = (Arc::clone(&self.server), Arc::clone(&self.table));
        Arc::new(Self { server, table, live: OnceLock::new(), pinned: Some(rows) })
    }

    /// The clock of the snapshot that it reads, if the client has named one.
    pub(crate) fn snapshot_clock(&self) -> Option<IdleClock> {
        self.pinned.as_ref().map(|(_, idle)| idle.clone())
    }

    /// Runs `reader` on the table's rows. It blocks.
    pub(crate) fn read<T>(&self, mut reader: impl FnMut(&Snapshot) -> Result<T>) -> Result<T> {
        match &self.pinned {
            Some((rows, _)) => reader(rows),
            None => self.table.local.read(reader),
        }
    }

    /// Answers `request` within the server's limits. It blocks.
    pub(crate) fn answer(&self, request: Request<'_>) -> Result<Response> {
        match &self.pinned {
            Some((rows, _)) => request.answer_from(rows, self.server.bounds()),
            None => self.table.local.call_within(request, self.server.bounds()),
        }
    }

    /// The table as this connection may read it, if that takes no waiting.
    #[inline]
    pub(crate) fn snapshot(&self) -> Option<Snapshot> {
        self.latest()
            .filter(|snapshot| self.pinned.is_some() || self.table.local.has_answered_writes(snapshot))
    }

    /// The same, though it may lack writes that have just been answered.
    #[inline]
    pub(crate) fn latest(&self) -> Option<Snapshot> {
        self.pinned.as_ref().map(|(rows, _)| rows.clone()).or_else(|| self.live.get()?.snapshot().ok())
    }

    /// Catches the table up if it lacks answered writes, or if this is the connection's first read of it. So a client
    /// sees all that was committed before it connected, whichever server it wrote through.
    pub(crate) async fn prepare_to_read(&self) -> Result<()> {
        if self.snapshot().is_none() {
            self.table.catch_up().await?;
            self.table.local.opened().map(|live| self.live.set(live));
        }
        Ok(())
    }

    /// Waits for room in the budget for `len` bytes of writes.
    pub(crate) async fn room_to_write(&self, len: usize) -> Result<WritePermit> {
        let mut waiting = None;
        loop {
            if let Some(permit) =
                self.table.pending_writes.admit_or_refuse(len, waiting, &self.server.commits)?
            {
                return Ok(permit);
            }
            waiting.get_or_insert_with(Instant::now);
            tokio::time::sleep(PAUSE_FOR_ROOM).await;
        }
    }

    /// What a read that begins now keeps in memory.
    pub(crate) fn holds_snapshot(&self) -> Holds {
        Holds::Snapshot(self.latest())
    }

    /// Runs the work of a request of this `kind` on a thread that may block. Dropping the future cancels it.
    pub(crate) async fn run<T, W>(&self, kind: RequestKind, work: W) -> Result<T>
    where
        T: Send + 'static,
        W: FnOnce(&LocalTable) -> Result<T> + Send + 'static,
    {
        match kind.effect() {
            Effect::Read => {
                self.prepare_to_read().await?;
                self.table.run(kind.cost(), work).await
            }
            Effect::Upkeep => self.table.run(kind.cost(), work).await,
            Effect::Write | Effect::Replace | Effect::Define | Effect::Commit => {
                let outcome = self.table.run_watched(Side::Writes, kind.cost(), work).await;
                outcome.inspect_err(|error| self.table.health.note_write_error(error))
            }
        }
    }

    /// Answers `request` within the server's limits.
    pub(crate) async fn call<T: TryFrom<Response, Error = Error>>(
        &self,
        request: Request<'static>,
    ) -> Result<T> {
        let bounds = self.server.bounds();
        self.run(request.kind(), move |table| table.call_within(request, bounds)).await?.try_into()
    }
}

/// The tables that one connection has used, and what it may do to them.
pub(crate) struct Attachments {
    server: Arc<ServerState>,
    access: Access,
    tables: foldhash::HashMap<Arc<str>, Arc<Attached>>,
}

impl Attachments {
    pub(crate) fn new(server: Arc<ServerState>, access: Access) -> Self {
        Self { server, access, tables: foldhash::HashMap::default() }
    }

    /// The table called `name`, if this connection may send it a request of this `kind`.
    #[inline]
    pub(crate) fn get(&mut self, name: &str, kind: RequestKind) -> Result<Arc<Attached>> {
        self.access.check(kind.permission())?;
        if kind == RequestKind::Drop {
            self.server.check_drop(name)?;
        }
        match self.tables.get(name).filter(|known| !known.live.get().is_some_and(LiveTable::has_stopped)) {
            Some(known) => Ok(Arc::clone(known)),
            None => self.attach(name),
        }
    }

    /// The same for each table that `arguments` start by naming.
    pub(crate) fn get_all(&mut self, arguments: &[u8], kind: RequestKind) -> Result<Vec<Arc<Attached>>> {
        self.access.check(kind.permission())?;
        take_table_names(&mut Reader::new(arguments))?.into_iter().map(|name| self.get(name, kind)).collect()
    }

    fn attach(&mut self, name: &str) -> Result<Arc<Attached>> {
        let (server, table) = (Arc::clone(&self.server), self.server.table(name)?);
        let attached = Arc::new(Attached { server, table, live: OnceLock::new(), pinned: None });
        if self.tables.len() >= MOST_ATTACHED {
            self.server.workers.discard(std::mem::take(&mut self.tables));
        }
        // It may have the last handle to a fold that has stopped.
        if let Some(stopped) = self.tables.insert(Arc::clone(&attached.table.name), Arc::clone(&attached)) {
            self.server.workers.discard(stopped);
        }
        Ok(attached)
    }
}

impl Drop for Attachments {
    fn drop(&mut self) {
        if self.tables.values().any(|known| known.live.get().is_some_and(LiveTable::has_stopped)) {
            self.server.workers.discard(std::mem::take(&mut self.tables));
        }
    }
}
