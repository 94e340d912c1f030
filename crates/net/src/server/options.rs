//! How a server is set up.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use crate::{AccessToken, DEFAULT_PORT, NoticeHook, TlsIdentity};

/// Where a server listens and whom it admits. The default is read-only, on loopback, for its own user and root.
///
/// An address that other machines can reach needs TLS and a read token, and a write token if it is writable.
#[derive(Clone, Debug)]
pub struct ServerOptions {
    /// The address for keyfold's protocol. With port 0 the system picks one.
    pub listen: SocketAddr,
    /// The address for HTTP. With it, all of a directory's tables are opened at the start, for `/healthz`.
    pub http: Option<SocketAddr>,
    /// The address for PostgreSQL's protocol. A client gives a token as its password.
    pub pg: Option<SocketAddr>,
    /// Whether to take writes, and to delete the rows that have outlived their table's `ttl`.
    pub writable: bool,
    /// Whether writers may drop tables that are Kafka topics, which other programs may be using.
    pub allow_drop_topics: bool,
    /// Whether any user of the machine may connect without a token. By default only the server's own user
    /// and root may.
    pub allow_local_users: bool,
    /// If set, reading needs this or the write token.
    pub read_token: Option<AccessToken>,
    /// If set, writing needs it.
    pub write_token: Option<AccessToken>,
    /// If set, every address speaks TLS alone.
    pub tls: Option<TlsIdentity>,
    /// Web origins, such as `https://example.com`, whose pages may use the server through HTTP.
    pub allowed_origins: Vec<String>,
    /// Whether SIGTERM and SIGINT stop it. This takes those signals over for the whole process.
    pub stop_on_signals: bool,
    /// What it spends on its clients.
    pub limits: Limits,
    /// Hears of tables that cannot be read or swept, of those that are held up, and of their recovery.
    pub on_notice: NoticeHook,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, DEFAULT_PORT).into(),
            http: None,
            pg: None,
            writable: false,
            allow_drop_topics: false,
            allow_local_users: false,
            read_token: None,
            write_token: None,
            tls: None,
            allowed_origins: Vec::new(),
            stop_on_signals: false,
            limits: Limits::default(),
            on_notice: NoticeHook::default(),
        }
    }
}

/// What a server spends on its clients. A request past a limit is refused by name.
///
/// The limit on memory is the store's: see [`TableOptions::budget`](keyfold_table::TableOptions::budget).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Admitted connections, in every protocol.
    pub connections: usize,
    /// Subscriptions, scans and other streams.
    pub streams: usize,
    /// The same, on one connection.
    pub streams_per_connection: usize,
    /// The bytes of changes that wait for one subscriber before they are merged.
    pub queue_bytes: usize,
    /// The memory of one GROUP BY, past which it spills.
    pub group_bytes: u64,
    /// The temporary files of one connection's replacements.
    pub upload_bytes: u64,
    /// How long a connection may take to be admitted.
    pub admission: Duration,
    /// How long a connection may accept none of the bytes that wait for it.
    pub stall: Duration,
    /// How long a snapshot or a transaction may go without a read.
    pub idle_snapshot: Duration,
    /// How long a stopping server waits for requests to finish.
    pub drain: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 10_000,
            streams: 100_000,
            streams_per_connection: 20_000,
            queue_bytes: 4 << 20,
            group_bytes: 512 << 20,
            upload_bytes: 64 << 30,
            admission: Duration::from_secs(10),
            stall: Duration::from_secs(60),
            idle_snapshot: Duration::from_secs(600),
            drain: Duration::from_secs(10),
        }
    }
}
