//! What all of a server's connections share: its tables, its limits and its counts.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use keyfold_runtime::{Budget, CancelToken, Reservation, Share};
use keyfold_store::{Bounds, Cost, LocalStore, Request, Response, StoreBackend};
use keyfold_table::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{sleep, timeout};

use super::cursors::Cursors;
use super::health::{Health, Side};
use super::options::ServerOptions;
use super::pending_writes::Commits;
use super::served_table::ServedTable;
use super::sql_queues::SqlQueues;
use super::workers::{Running, Workers};

/// So many sockets are kept for connections that have not been admitted, if only to be told why not.
const SPARE_SOCKETS: usize = 32;
/// What the server keeps for a stream, beside its request.
const STREAM_BYTES: usize = 1 << 10;
/// A client that takes nothing for this long is ended if memory is short.
pub(crate) const SHORT_STALL: Duration = Duration::from_secs(2);
/// A filter takes up to this many times its encoded length, once it is decoded and indexed.
pub(crate) const DECODED_GROWTH: usize = 32;

pub(crate) struct ServerState {
    pub(crate) store: LocalStore,
    pub(crate) options: ServerOptions,
    pub(crate) stopping: watch::Sender<bool>,
    /// Whether the tables that were there at the start have been opened, or have failed to.
    pub(crate) is_warm: AtomicBool,
    pub(crate) requests: AtomicU64,
    pub(crate) sent_bytes: AtomicU64,
    pub(crate) queued_bytes: AtomicUsize,
    pub(crate) cursors: Arc<Cursors>,
    pub(super) commits: Commits,
    /// Of the store as a whole.
    pub(crate) health: Arc<Health>,
    pub(crate) workers: Workers,
    pub(crate) sql_queues: SqlQueues,
    /// For dropping the transactions and subscriptions of SQL.
    pub(crate) sql_workers: Workers,
    /// How much more the prepared statements of all connections may take.
    pub(crate) room_for_prepared: OnceLock<Arc<Semaphore>>,
    connections: Quota,
    streams: Quota,
    tables: Mutex<HashMap<Arc<str>, Arc<ServedTable>>>,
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

/// A stream's place within the server's limits.
pub(crate) struct StreamPermit {
    _place: OwnedSemaphorePermit,
    memory: Reservation,
}

impl StreamPermit {
    pub(crate) fn bytes(&self) -> usize {
        self.memory.bytes()
    }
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

/// The store needs the rest of the process's descriptors, for its open files and for temporary ones.
fn sockets_allowed() -> usize {
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    files.and_then(|files| usize::try_from(files).ok()).unwrap_or(usize::MAX) / 8 * 5
}

impl ServerState {
    pub(crate) fn new(store: LocalStore, options: ServerOptions) -> Self {
        let connections =
            options.limits.connections.min(sockets_allowed().saturating_sub(SPARE_SOCKETS).max(1));
        if connections < options.limits.connections {
            let notice =
                format_args!("the system's limit on open files leaves room for {connections} connections");
            options.on_notice.tell(notice);
        }
        Self {
            stopping: watch::Sender::new(false),
            is_warm: AtomicBool::new(false),
            requests: AtomicU64::new(0),
            sent_bytes: AtomicU64::new(0),
            queued_bytes: AtomicUsize::new(0),
            cursors: Cursors::new(store.budget().clone()),
            commits: Commits::new(store.budget().clone()),
            health: Health::new("the store".into(), options.on_notice.clone()),
            workers: Workers::new(),
            sql_queues: SqlQueues::default(),
            sql_workers: Workers::for_sql(),
            room_for_prepared: OnceLock::new(),
            connections: Quota::new(connections),
            streams: Quota::new(options.limits.streams),
            tables: Mutex::default(),
            store,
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

    #[inline]
    pub(crate) fn budget(&self) -> &Budget {
        self.store.budget()
    }

    pub(crate) fn bounds(&self) -> Bounds {
        let limits = &self.options.limits;
        Bounds { queue_bytes: Some(limits.queue_bytes), group_bytes: Some(limits.group_bytes) }
    }

    /// Whether the store's tables are topics, most of which may belong to other programs.
    pub(crate) fn shares_tables(&self) -> bool {
        self.store.logs().abilities().shared_logs
    }

    /// A request carries no confirmation, so whoever started the server must have given it.
    pub(super) fn check_drop(&self, name: &str) -> Result<()> {
        if self.shares_tables() && !self.options.allow_drop_topics {
            let message = format!(
                "this would delete the Kafka topic {name:?} for every program that uses it: drop it through \
                 Kafka's own address, or start the server with the option that allows dropping topics"
            );
            return Err(Error::new(ErrorKind::Denied, message));
        }
        Ok(())
    }

    pub(crate) fn admit_connection(&self) -> Result<OwnedSemaphorePermit> {
        self.connections.take("connections")
    }

    /// How many connections may be waiting to be admitted, with the descriptors that are left.
    pub(crate) fn room_for_newcomers(&self) -> usize {
        sockets_allowed().saturating_sub(self.connections.used()).max(SPARE_SOCKETS) / 2
    }

    /// Admits a stream whose request takes `bytes` for as long as it lasts.
    pub(crate) fn admit_stream(&self, bytes: usize) -> Result<StreamPermit> {
        Ok(StreamPermit {
            _place: self.streams.take("subscriptions and scans")?,
            memory: self.budget().reserve(Share::Requests, STREAM_BYTES + bytes, "the request")?,
        })
    }

    /// Ready once the server has been told to stop.
    pub(crate) async fn stopped(&self) {
        let _ = self.stopping.subscribe().wait_for(|&stopping| stopping).await;
    }

    /// Ready once a client that takes none of its bytes from now on must be ended: soon, if memory is short.
    pub(crate) async fn stalled(&self) {
        let _ = timeout(self.options.limits.stall, self.short_of_memory()).await;
    }

    /// Ready once readers are short of memory, though not before a client has had a moment to go on.
    pub(crate) async fn short_of_memory(&self) {
        sleep(SHORT_STALL).await;
        while !self.budget().is_short(Share::Readers) {
            sleep(SHORT_STALL / 4).await;
        }
    }

    /// Answers a request about the whole store.
    pub(crate) fn call<F>(&self, cost: Cost, request: F) -> Running<Response>
    where
        F: FnOnce(&LocalStore) -> Result<Response> + Send + 'static,
    {
        let store = self.store.clone();
        self.workers.run(cost, CancelToken::new(), move || request(&store))
    }

    /// The names of the tables. It also shows whether the store can be reached.
    pub(crate) async fn table_names(&self) -> Result<Vec<String>> {
        let names = self.call(Cost::Brief, |store| store.call(Request::Tables)).await;
        self.health.note_end(Side::Reads, names.as_ref().err());
        names?.try_into()
    }

    pub(crate) fn known_table(&self, name: &str) -> Option<Arc<ServedTable>> {
        self.tables.lock().get(name).cloned()
    }

    pub(crate) fn table(&self, name: &str) -> Result<Arc<ServedTable>> {
        if let Some(table) = self.known_table(name) {
            return Ok(table);
        }
        let table = ServedTable::new(name, self.store.table(name)?, self.options.on_notice.clone());
        Ok(Arc::clone(self.tables.lock().entry(Arc::clone(&table.name)).or_insert(table.into())))
    }

    /// The tables that have been asked for, in no order.
    pub(crate) fn tables(&self) -> Vec<Arc<ServedTable>> {
        self.tables.lock().values().cloned().collect()
    }

    /// Forgets the names that led nowhere, and that nobody is using.
    pub(crate) fn forget_unused_tables(&self) {
        let is_unused = |table: &Arc<ServedTable>| {
            Arc::strong_count(table) == 1
                && !table.local.has_fold()
                && !table.health.is_troubled()
                && table.health.complaint().is_none()
        };
        let unused: Vec<_> = self.tables.lock().extract_if(|_, table| is_unused(table)).collect();
        drop(unused);
    }
}
