//! The HTTP face, as docs/http.md describes it. This file runs one connection, of HTTP/1 or HTTP/2.

mod backlog;
mod body;
mod delivery;
mod events;
mod exchange;
mod failure;
mod guard;
mod metrics;
mod params;
mod preconditions;
mod routes;
mod row;
mod script;
mod sql;
mod stall;
mod tables;
mod ticket;
mod transcript;
mod upload;
mod visitor;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::Request;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::net::TcpStream;
use tokio::time::timeout;

use delivery::Delivery;
pub(crate) use guard::check_origins;
use stall::{StallGuard, WatchedSocket};
use visitor::Visitor;

use crate::peer::Peer;
use crate::server::listener::{Newcomer, secure};
use crate::server::state::ServerState;

/// The longest request head, and about the most that hyper queues of one response.
const BUFFER_BYTES: u32 = 64 << 10;
/// The requests that one connection of HTTP/2 may have under way.
const MOST_STREAMS: u32 = 256;
/// How long an idle client has to acknowledge that its connection is ending.
const FAREWELL: Duration = Duration::from_secs(2);

pub(crate) async fn serve(server: Arc<ServerState>, stream: TcpStream, peer: Peer, newcomer: Newcomer) {
    let Ok(socket) = secure(stream, &server, &["h2", "http/1.1", "http/1.0"]).await else { return };
    let visitor = Arc::new(Visitor::new(Arc::clone(&server), peer, newcomer));
    let service = service_fn(|request: Request<Incoming>| {
        let (visitor, busy) = (Arc::clone(&visitor), visitor.busy());
        let (method, version) = (request.method().clone(), request.version());
        async move { Ok::<_, Infallible>(Delivery::of(visitor.respond(request).await, &method, version, busy)) }
    });
    let (guard, stall) = (StallGuard(Arc::clone(&server)), server.options.limits.stall);
    let mut builder = auto::Builder::new(guard.clone());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(stall).max_buf_size(BUFFER_BYTES as usize);
    builder
        .http2()
        .max_send_buf_size(BUFFER_BYTES as usize)
        .max_header_list_size(BUFFER_BYTES)
        .max_concurrent_streams(MOST_STREAMS)
        .initial_stream_window_size(upload::WINDOW)
        // Bodies that wait unread then cannot use up the window of the others.
        .initial_connection_window_size(upload::WINDOW * MOST_STREAMS);
    let mut connection =
        std::pin::pin!(builder.serve_connection(TokioIo::new(WatchedSocket(socket)), service));
    let run = async {
        tokio::select! {
            _ = &mut connection => return,
            () = visitor.idle_for(stall) => {}
            () = server.stopped() => {}
        }
        connection.as_mut().graceful_shutdown();
        // A request may have crossed the notice, and is still answered.
        while timeout(FAREWELL, &mut connection).await.is_err() && visitor.idle_time() < stall {}
    };
    guard.run(run).await;
}
