//! What every request passes through: the guards before its route, and the headers after.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode};

use super::body::{EVENT_STREAM, Response, empty, with_header};
use super::failure::Failure;
use super::guard;
use super::params::Params;
use super::upload::Upload;
use super::visitor::{Call, Visitor};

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
        let upload = Upload::new(&head, Some(body).filter(|_| takes_body), &self.server);
        let origin = guard::check_source(&head, &self.server.options);
        let outcome = match (&origin, &head.method) {
            (Err(refusal), _) => Err(refusal.clone().into()),
            // A browser sends no token when it asks whether it may send one.
            (Ok(Some(_)), &Method::OPTIONS) => Ok(PREFLIGHT
                .into_iter()
                .fold(empty(StatusCode::OK), |response, (name, value)| with_header(response, name, value))),
            (Ok(_), _) => self.respond_in_private(&head, upload).await,
        };
        let mut response = outcome.unwrap_or_else(|failure| match head.headers.get(header::ACCEPT) {
            Some(wanted) if wanted == EVENT_STREAM && head.method == Method::GET => {
                failure.for_event_source()
            }
            _ => failure.into_json(!head.method.is_safe()),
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
