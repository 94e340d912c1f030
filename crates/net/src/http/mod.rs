//! The read-only HTTP face, as docs/server.md describes it.

mod body;
mod events;
mod guard;
mod metrics;
mod params;
mod routes;
mod visitor;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use keyfold_table::{Error, ErrorKind};
use tokio::net::TcpStream;

use body::{JSON, Response, whole, with_header};
pub(crate) use guard::check_origins;
use visitor::Visitor;

use crate::peer::Peer;
use crate::server::listener::{Newcomer, secure};
use crate::server::state::ServerState;

/// The longest request head.
const BUFFER_BYTES: usize = 64 << 10;

pub(crate) async fn serve(server: Arc<ServerState>, stream: TcpStream, peer: Peer, newcomer: Newcomer) {
    let Ok(socket) = secure(stream, &server, &[]).await else { return };
    let visitor = Arc::new(Visitor::new(Arc::clone(&server), peer, newcomer));
    let service = service_fn(|request| {
        let visitor = Arc::clone(&visitor);
        async move { Ok::<_, Infallible>(visitor.respond(request).await) }
    });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(server.options.limits.stall)
        .max_buf_size(BUFFER_BYTES);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(socket), service));
    tokio::select! {
        _ = &mut connection => return,
        () = visitor.stalled.notified() => return,
        () = server.stopped() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

impl Visitor {
    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Response {
        let options = &self.server.options;
        self.server.requests.fetch_add(1, Relaxed);
        let origin = guard::check_source(request.headers(), options);
        let mut response = match (&origin, request.method()) {
            (Err(refusal), _) => failure(StatusCode::FORBIDDEN, refusal),
            // A browser sends no token when it asks whether it may send one.
            (Ok(Some(_)), &Method::OPTIONS) => with_header(
                whole(JSON, Vec::new()),
                header::ACCESS_CONTROL_ALLOW_HEADERS,
                "authorization, last-event-id",
            ),
            (Ok(_), _) => self.respond_in_private(&request).await,
        };
        let headers = response.headers_mut();
        headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if let Ok(Some(origin)) = origin {
            headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
        }
        response
    }

    async fn respond_in_private(self: &Arc<Self>, request: &Request<Incoming>) -> Response {
        if let Err(refusal) = guard::check_token(request.headers(), &self.peer, &self.server.options) {
            return with_header(
                failure(StatusCode::UNAUTHORIZED, &refusal),
                header::WWW_AUTHENTICATE,
                "Bearer",
            );
        }
        if let Err(full) = self.admit() {
            return with_header(failure(status_of(&full), &full), header::CONNECTION, "close");
        }
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            let refusal = Error::invalid("HTTP only reads: write through keyfold's own port");
            return with_header(
                failure(StatusCode::METHOD_NOT_ALLOWED, &refusal),
                header::ALLOW,
                "GET, HEAD",
            );
        }
        self.route(request).await.unwrap_or_else(|error| failure(status_of(&error), &error))
    }
}

fn status_of(error: &Error) -> StatusCode {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::Dropped => StatusCode::NOT_FOUND,
        ErrorKind::Invalid | ErrorKind::Unsupported => StatusCode::BAD_REQUEST,
        ErrorKind::Limit => StatusCode::TOO_MANY_REQUESTS,
        ErrorKind::Unavailable | ErrorKind::TimedOut => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

fn failure(status: StatusCode, error: &Error) -> Response {
    let mut line = Vec::new();
    keyfold_store::json::error(&mut line, None, error);
    line.push(b'\n');
    let mut response = whole(JSON, line);
    *response.status_mut() = status;
    response
}
