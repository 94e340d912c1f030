//! What every request passes through: the guards before its route, and the headers after.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode};

use super::body::{EVENT_STREAM, Response, empty, with_header};
use super::failure::Failure;
use super::params::Params;
use super::upload::Upload;
use super::visitor::{Call, Visitor};
use super::{guard, routes};

const PREFLIGHT: [(&str, &str); 3] = [
    ("access-control-allow-methods", "GET, HEAD, POST, PUT, DELETE"),
    (
        "access-control-allow-headers",
        "authorization, cache-control, content-type, if-match, if-none-match, last-event-id",
    ),
    ("access-control-max-age", "600"),
];

impl Visitor {
    pub(super) async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Response {
        self.server.requests.fetch_add(1, Relaxed);
        let (head, body) = request.into_parts();
        // Any other body is dropped now, so that none of it is kept while the request waits.
        let takes_body = matches!(head.method, Method::PUT | Method::POST);
        let upload = Upload::new(&head, Some(body).filter(|_| takes_body), &self.server, &self.body_bytes);
        let origin = guard::check_source(&head, &self.server.options);
        let outcome = match (&origin, &head.method) {
            (Err(refusal), _) => Err(refusal.clone().into()),
            // A browser sends no token when it asks whether it may send one.
            (Ok(Some(_)), &Method::OPTIONS) => Ok(PREFLIGHT
                .into_iter()
                .fold(empty(StatusCode::OK), |response, (name, value)| with_header(response, name, value))),
            (Ok(_), _) => self.respond_in_private(&head, upload).await,
        };
        let mut response = outcome.unwrap_or_else(|failure| {
            if routes::is_watch(&head) && accepts_events(&head) {
                failure.for_event_source()
            } else {
                failure.into_json(!head.method.is_safe())
            }
        });
        let (headers, text) = (response.headers_mut(), HeaderValue::from_static);
        headers.insert(header::X_CONTENT_TYPE_OPTIONS, text("nosniff"));
        headers.insert(header::CACHE_CONTROL, text("no-store"));
        if let Ok(Some(origin)) = origin {
            headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
            headers.insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, text("true"));
            headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, text("etag, keyfold-note"));
        }
        response
    }

    async fn respond_in_private(self: &Arc<Self>, head: &Parts, upload: Upload) -> Result<Response, Failure> {
        let mut params = Params::new(head.uri.query().unwrap_or_default());
        let access = guard::authenticate(head, &params.tickets(), &self.peer, &self.server.options)?;
        self.admit().map_err(|full| Failure::from(full).with_header(header::CONNECTION, "close"))?;
        self.route(Call { head, params, access, upload }).await
    }
}

/// Whether `Accept` names the type of events. A wildcard does not count, since curl sends one.
fn accepts_events(head: &Parts) -> bool {
    let lines = head.headers.get_all(header::ACCEPT).iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).any(|range| {
        let mut parts = range.split(';').map(str::trim);
        let refuses = |part: &str| matches!(part.split_once('='), Some(("q" | "Q", weight)) if weight.parse() == Ok(0.0));
        parts.next().is_some_and(|name| name.eq_ignore_ascii_case(EVENT_STREAM)) && !parts.any(refuses)
    })
}
