//! Responses, whose body is whole or made while the client reads it.

use std::ops::Deref;

use bytes::Bytes;
use hyper::StatusCode;
use hyper::header::{self, HeaderValue};
use keyfold_table::Result;
use percent_encoding::{CONTROLS, utf8_percent_encode};
use tokio::sync::mpsc::Receiver;

pub(super) const JSON: &str = "application/json";
pub(super) const JSON_LINES: &str = "application/x-ndjson";
pub(super) const EVENT_STREAM: &str = "text/event-stream";

pub(super) type Response = hyper::Response<Body>;

#[derive(Default)]
pub(super) struct Body {
    pub(super) first: Bytes,
    /// An error breaks the response off, so that the client cannot take a part for the whole.
    pub(super) rest: Option<Receiver<Result<Bytes>>>,
}

pub(super) fn empty(status: StatusCode) -> Response {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

pub(super) fn whole(content_type: &'static str, bytes: impl Into<Bytes>) -> Response {
    with_header(Response::new(Body { first: bytes.into(), rest: None }), header::CONTENT_TYPE, content_type)
}

pub(super) fn continued(
    content_type: &'static str,
    first: impl Into<Bytes>,
    rest: Receiver<Result<Bytes>>,
) -> Response {
    whole(content_type, first).map(|body| Body { rest: Some(rest), ..body })
}

pub(super) fn with_header(
    mut response: Response,
    name: impl header::IntoHeaderName,
    value: impl TryInto<HeaderValue>,
) -> Response {
    if let Ok(value) = value.try_into() {
        response.headers_mut().append(name, value);
    }
    response
}

pub(super) fn with_notes(response: Response, notes: &[impl Deref<Target = str>]) -> Response {
    let notes = notes.iter().map(|note| utf8_percent_encode(note, CONTROLS).to_string());
    notes.fold(response, |response, note| with_header(response, "keyfold-note", note))
}
