//! Serves a store's tables.

pub(crate) mod attached;
mod calls;
mod connection;
pub(crate) mod cursors;
mod events;
pub(crate) mod health;
mod held_up;
mod jobs;
pub(crate) mod listener;
pub(crate) mod options;
mod order;
pub(crate) mod part;
pub(crate) mod pending_writes;
pub(crate) mod served_table;
mod session;
mod snapshots;
pub(crate) mod sql;
pub(crate) mod sql_queues;
pub(crate) mod state;
mod statements;
mod streams;
pub(crate) mod submit;
pub(crate) mod unsent;
mod upkeep;
mod upload;
pub(crate) mod workers;

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use keyfold_store::Store;
use keyfold_table::{Error, ErrorKind, Result};
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

pub use options::{Limits, ServerOptions};
use state::ServerState;
pub use state::Stats;

use crate::access::check_exposure;

const BACKLOG: u32 = 4096;
/// After the drain, how long work that nobody waits for any more may take to end.
const LAST_WAIT: Duration = Duration::from_secs(2);

/// A running server, on threads of its own. Dropping it stops it as [`stop`](Self::stop) does.
pub struct Server {
    state: Arc<ServerState>,
    addresses: Addresses,
    thread: Option<JoinHandle<()>>,
}

struct Addresses {
    own: SocketAddr,
    http: Option<SocketAddr>,
    pg: Option<SocketAddr>,
}

impl Server {
    /// Serves every table of `store`, and returns once it listens.
    pub fn start(store: Store, options: ServerOptions) -> Result<Self> {
        check_exposure(&options)?;
        crate::http::check_origins(&options.allowed_origins)?;
        let state = Arc::new(ServerState::new(store.local("serving")?.clone(), options));
        let (report, started) = std::sync::mpsc::channel();
        let thread = thread::Builder::new().name("keyfold-serve".into()).spawn({
            let state = Arc::clone(&state);
            // The runtime begins and ends on this thread, so the caller may be async code.
            move || {
                let report = |addresses| drop(report.send(addresses));
                run(&state, |addresses| report(Ok(addresses))).unwrap_or_else(|error| report(Err(error)));
            }
        })?;
        let addresses = started.recv().map_err(|cause| Error::new(ErrorKind::Io, cause))??;
        Ok(Self { state, addresses, thread: Some(thread) })
    }

    /// Where it listens for keyfold's protocol.
    pub fn address(&self) -> SocketAddr {
        self.addresses.own
    }

    /// The address to give a client, such as `tcp://127.0.0.1:7171`.
    pub fn url(&self) -> String {
        format!("{}://{}", if self.state.options.tls.is_some() { "tls" } else { "tcp" }, self.address())
    }

    /// Where it listens for HTTP.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.addresses.http
    }

    /// Where it listens for PostgreSQL's protocol.
    pub fn pg_address(&self) -> Option<SocketAddr> {
        self.addresses.pg
    }

    /// What it holds and has done.
    pub fn stats(&self) -> Stats {
        self.state.stats()
    }

    /// Takes no more requests, finishes those that it has within [`Limits::drain`], and returns.
    pub fn stop(self) {}

    /// Returns once a signal has stopped it: see [`ServerOptions::stop_on_signals`].
    pub fn wait(mut self) {
        self.join();
    }

    fn join(&mut self) {
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.state.stopping.send_replace(true);
        self.join();
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Server").field(&self.address()).finish()
    }
}

fn run(state: &Arc<ServerState>, on_listening: impl FnOnce(Addresses)) -> Result<()> {
    let runtime = runtime::Builder::new_multi_thread().thread_name("keyfold-serve").enable_all().build()?;
    let outcome = runtime.block_on(async {
        let listener = bind(state.options.listen)?;
        crate::peer::check_support(listener.local_addr()?, &state.options)?;
        let (http, pg) = (state.options.http.map(bind).transpose()?, state.options.pg.map(bind).transpose()?);
        // These protocols have no credit. Unbounded, their sockets would take megabytes ahead of a slow client, and then
        // show no progress for minutes. They inherit this from the listener.
        #[cfg(target_os = "linux")]
        http.iter().chain(&pg).for_each(|it| _ = socket2::SockRef::from(it).set_tcp_notsent_lowat(128 << 10));
        if state.options.stop_on_signals {
            stop_on_signals(state)?;
        }
        let address = |other: &Option<TcpListener>| other.as_ref().map(TcpListener::local_addr).transpose();
        on_listening(Addresses { own: listener.local_addr()?, http: address(&http)?, pg: address(&pg)? });
        upkeep::start(state);
        let mut accepting = JoinSet::new();
        accepting.spawn(listener::accept(listener, Arc::clone(state), connection::serve));
        http.map(|http| accepting.spawn(listener::accept(http, Arc::clone(state), crate::http::serve)));
        pg.map(|pg| accepting.spawn(crate::postgres::accept(pg, Arc::clone(state))));
        while accepting.join_next().await.is_some() {}
        Ok(())
    });
    runtime.shutdown_timeout(LAST_WAIT);
    outcome
}

fn bind(address: SocketAddr) -> Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().map_err(|cause| Error::new(ErrorKind::Io, format!("cannot listen on {address}: {cause}")))
}

fn stop_on_signals(state: &Arc<ServerState>) -> Result<()> {
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let mut signal = signal(kind)?;
        let state = Arc::clone(state);
        tokio::spawn(async move {
            signal.recv().await;
            state.stopping.send_replace(true);
        });
    }
    Ok(())
}
