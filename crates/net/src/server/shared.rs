//! What all of a server's connections share: its tables, its threads for blocking work, and its counts.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use keyfold_store::{Store, Table};
use keyfold_table::{Error, ErrorKind, LiveTable, Result, Snapshot, WatchOptions};
use keyfold_view::Query;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use super::committer::Committer;
use super::order::{Effect, Ticket};
use crate::ServerOptions;

/// A connection remembers this many tables.
const MOST_ATTACHED: usize = 256;

/// Blocking work queues by its kind, so that slow work does not hold up the rest.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Lane {
    Brief,
    /// It reads a whole table.
    Heavy,
}

pub(crate) struct Shared {
    pub(crate) store: Store,
    pub(crate) options: ServerOptions,
    pub(crate) stopping: watch::Sender<bool>,
    /// Whether the tables that were there at the start have been opened.
    pub(crate) is_warm: AtomicBool,
    pub(crate) requests: AtomicU64,
    pub(crate) sent_bytes: AtomicU64,
    pub(crate) queued_bytes: AtomicUsize,
    connections: Quota,
    streams: Quota,
    lanes: [Arc<Semaphore>; 2],
    /// Keeps tables folded from one connection to the next.
    open_tables: Mutex<HashMap<String, LiveTable>>,
    committers: Mutex<HashMap<String, Arc<Committer>>>,
}

/// What a server holds and has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Admitted connections.
    pub connections: usize,
    /// Open subscriptions, scans and other streams.
    pub streams: usize,
    /// Bytes that wait for a socket to take them.
    pub queued_bytes: usize,
    /// Requests received since the start.
    pub requests: u64,
    /// Bytes sent since the start, HTTP's aside.
    pub sent_bytes: u64,
}

struct Quota {
    free: Arc<Semaphore>,
    limit: usize,
}

impl Quota {
    fn new(limit: usize) -> Self {
        let limit = limit.min(Semaphore::MAX_PERMITS);
        Self { free: Semaphore::new(limit).into(), limit }
    }

    fn take(&self, what: &str) -> Result<OwnedSemaphorePermit> {
        let full =
            |_| Error::new(ErrorKind::Limit, format!("the server is at its limit of {} {what}", self.limit));
        Arc::clone(&self.free).try_acquire_owned().map_err(full)
    }

    fn used(&self) -> usize {
        self.limit - self.free.available_permits()
    }
}

impl Shared {
    pub(crate) fn new(store: Store, options: ServerOptions) -> Self {
        Self {
            store,
            stopping: watch::Sender::new(false),
            is_warm: AtomicBool::new(false),
            requests: AtomicU64::new(0),
            sent_bytes: AtomicU64::new(0),
            queued_bytes: AtomicUsize::new(0),
            connections: Quota::new(options.limits.connections),
            streams: Quota::new(options.limits.streams),
            // Together they leave some of tokio's 512 blocking threads for writes.
            lanes: [256, 4].map(|width| Semaphore::new(width).into()),
            open_tables: Mutex::default(),
            committers: Mutex::default(),
            options,
        }
    }

    pub(crate) fn stats(&self) -> Stats {
        Stats {
            connections: self.connections.used(),
            streams: self.streams.used(),
            queued_bytes: self.queued_bytes.load(Relaxed),
            requests: self.requests.load(Relaxed),
            sent_bytes: self.sent_bytes.load(Relaxed),
        }
    }

    pub(crate) fn admit_connection(&self) -> Result<OwnedSemaphorePermit> {
        self.connections.take("connections")
    }

    pub(crate) fn admit_stream(&self) -> Result<OwnedSemaphorePermit> {
        self.streams.take("subscriptions and scans")
    }

    /// Ready once the server has been told to stop.
    pub(crate) async fn stopped(&self) {
        let _ = self.stopping.subscribe().wait_for(|&stopping| stopping).await;
    }

    /// Runs `work` on a thread that may block. Dropping the future before its turn comes cancels it.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        lane: Lane,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = Arc::clone(&self.lanes[lane as usize]).acquire_owned().await;
        let done = tokio::task::spawn_blocking(move || (work(), turn).0).await;
        done.unwrap_or_else(|cause| Err(Error::new(ErrorKind::Io, format!("the server failed: {cause}"))))
    }

    /// Opens a table or catches it up, and keeps it open. This blocks.
    pub(crate) fn open(&self, table: &Table) -> Result<LiveTable> {
        table.catch_up()?;
        let live = table.live()?;
        live.follow()?;
        let replaced = self.open_tables.lock().insert(table.name().into(), live.clone());
        drop(replaced);
        Ok(live)
    }

    /// A request carries no confirmation, so whoever started the server must have given it. This blocks.
    pub(super) fn drop_table(&self, name: &str) -> Result<()> {
        if self.store.local("serving")?.logs().abilities().shared_logs && !self.options.allow_drop_topics {
            let message = format!(
                "this would delete the Kafka topic {name:?} for every program that uses it: drop it through \
                 Kafka's own address, or start the server with --allow-drop-topics"
            );
            return Err(Error::new(ErrorKind::Denied, message));
        }
        self.store.drop_table(name)
    }

    pub(crate) fn open_tables(&self) -> Vec<LiveTable> {
        self.open_tables.lock().values().cloned().collect()
    }

    /// Lets go of dropped tables, whose files would otherwise stay open. This blocks.
    pub(crate) fn tidy(&self) {
        let is_dropped =
            |live: &LiveTable| live.snapshot().is_err_and(|why| why.kind() == ErrorKind::Dropped);
        let dropped: Vec<_> =
            self.open_tables.lock().extract_if(|_, live| live.has_stopped() && is_dropped(live)).collect();
        let mut committers = self.committers.lock();
        let unused: Vec<_> =
            committers.extract_if(|_, committer| Arc::strong_count(committer) == 1).collect();
        drop((committers, dropped, unused));
    }

    pub(crate) fn bounded_watch(&self, options: WatchOptions) -> WatchOptions {
        WatchOptions { queue_limit: options.queue_limit.min(self.options.limits.queue_bytes), ..options }
    }

    pub(crate) fn bounded_query(&self, query: Query) -> Query {
        let memory = query.memory.unwrap_or(u64::MAX).min(self.options.limits.group_bytes);
        query.memory(memory)
    }
}

/// A table as one connection uses it.
pub(crate) struct Attached {
    shared: Arc<Shared>,
    name: Arc<str>,
    pub(crate) table: Table,
    live: OnceLock<LiveTable>,
    pub(super) committer: Arc<Committer>,
}

impl Attached {
    pub(super) fn ticket(&self, effect: Effect) -> Ticket {
        Ticket { table: Arc::clone(&self.name), effect }
    }

    /// The table as this connection may read it, if that takes no waiting.
    #[inline]
    pub(crate) fn snapshot(&self) -> Option<Snapshot> {
        self.latest().filter(|snapshot| self.committer.is_in(snapshot))
    }

    /// The same, though it may lack writes that have just been answered.
    #[inline]
    pub(super) fn latest(&self) -> Option<Snapshot> {
        self.live.get()?.snapshot().ok()
    }

    /// The table, caught up if this is the connection's first read of it. So a client sees all that was
    /// committed before it connected, whichever server it wrote through. This blocks.
    pub(crate) fn caught_up(&self) -> Result<&Table> {
        match self.live.get().filter(|live| !live.has_stopped()) {
            Some(live) if self.committer.read_back(live).is_ok() => {}
            _ => _ = self.live.set(self.shared.open(&self.table)?),
        }
        Ok(&self.table)
    }

    pub(super) fn check_reach(&self) -> Result<()> {
        self.live.get().map_or(Ok(()), check_reach)
    }
}

/// Fails while the table's log is out of reach, and so its rows may not be current.
pub(crate) fn check_reach(table: &LiveTable) -> Result<()> {
    let cause = table.status().outage.map(|(_, cause)| cause);
    cause.filter(|cause| cause.kind() == ErrorKind::Unavailable).map_or(Ok(()), Err)
}

/// The tables that one connection has used.
#[derive(Default)]
pub(crate) struct Attachments(foldhash::HashMap<Box<str>, Arc<Attached>>);

impl Attachments {
    pub(crate) fn get(&mut self, shared: &Arc<Shared>, name: &str) -> Result<Arc<Attached>> {
        if let Some(known) =
            self.0.get(name).filter(|known| !known.live.get().is_some_and(LiveTable::has_stopped))
        {
            return Ok(Arc::clone(known));
        }
        let table = shared.store.table(name)?;
        let made = || Committer::new(table.clone()).into();
        let committer = Arc::clone(shared.committers.lock().entry(name.into()).or_insert_with(made));
        let (shared, live) = (Arc::clone(shared), OnceLock::new());
        let attached = Arc::new(Attached { shared, name: name.into(), table, live, committer });
        if self.0.len() >= MOST_ATTACHED {
            self.0.clear();
        }
        self.0.insert(name.into(), Arc::clone(&attached));
        Ok(attached)
    }
}
