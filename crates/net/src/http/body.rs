//! Responses, whose body is whole or made while the client reads it.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use hyper::header::{self, HeaderValue};
use keyfold_table::{Error, Result};
use tokio::sync::mpsc::Receiver;

pub(super) const JSON: &str = "application/json";

pub(super) type Response = hyper::Response<Body>;

pub(super) struct Body {
    first: Option<Bytes>,
    /// An error breaks the connection, so that the client cannot take a part for the whole.
    rest: Option<Receiver<Result<Bytes>>>,
}

impl Body {
    pub(super) fn continued_by(self, rest: Receiver<Result<Bytes>>) -> Self {
        Self { rest: Some(rest), ..self }
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>>>> {
        match (self.first.take(), &mut self.rest) {
            (Some(first), _) => Poll::Ready(Some(Ok(Frame::data(first)))),
            (None, Some(rest)) => rest.poll_recv(cx).map(|chunk| chunk.map(|chunk| chunk.map(Frame::data))),
            (None, None) => Poll::Ready(None),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self.rest {
            Some(_) => SizeHint::default(),
            None => SizeHint::with_exact(self.first.as_ref().map_or(0, Bytes::len) as u64),
        }
    }
}

pub(super) fn whole(content_type: &'static str, bytes: impl Into<Bytes>) -> Response {
    with_header(
        Response::new(Body { first: Some(bytes.into()), rest: None }),
        header::CONTENT_TYPE,
        content_type,
    )
}

pub(super) fn with_header(mut response: Response, name: header::HeaderName, value: &'static str) -> Response {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}
