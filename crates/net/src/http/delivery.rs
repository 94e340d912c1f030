//! Hands a response's body to hyper a piece at a time.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use hyper::header::CONTENT_LENGTH;
use hyper::{Method, Version};
use keyfold_table::{Error, Result};
use tokio::sync::mpsc::Receiver;

use super::body::{Body, Response};
use super::stall::note_waiting;
use super::visitor::Busy;
use crate::protocol::PART_LEN;

/// A usual part goes whole. A large value is cut, so that its reader shows progress.
const PIECE_LEN: usize = PART_LEN + PART_LEN / 8;

pub(super) struct Delivery {
    chunk: Bytes,
    rest: Option<Receiver<Result<Bytes>>>,
    /// Whether it has a window of its own to wait for, as with HTTP/2.
    has_window: bool,
    _busy: Busy,
}

impl Delivery {
    pub(super) fn of(
        mut response: Response,
        method: &Method,
        version: Version,
        busy: Busy,
    ) -> hyper::Response<Self> {
        // With HTTP/2, hyper would send it.
        if method == Method::HEAD {
            let Body { first, rest } = std::mem::take(response.body_mut());
            if rest.is_none() && !first.is_empty() {
                response.headers_mut().insert(CONTENT_LENGTH, first.len().into());
            }
        }
        let has_window = version == Version::HTTP_2;
        response.map(|Body { first, rest }| Self { chunk: first, rest, has_window, _busy: busy })
    }
}

impl hyper::body::Body for Delivery {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>>>> {
        if self.has_window {
            note_waiting(false);
        }
        while self.chunk.is_empty() {
            let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
            let Some(chunk) = ready!(rest.poll_recv(cx)) else { return Poll::Ready(None) };
            self.chunk = chunk?;
        }
        let mut len = self.chunk.len();
        if self.has_window {
            note_waiting(true);
            // hyper queues a whole piece once the window has room for one byte, and cannot reset a stream whose body has
            // ended. So a chunk's last byte goes alone, which waits until all before it fit the window.
            len -= usize::from(len > 1);
        }
        Poll::Ready(Some(Ok(Frame::data(self.chunk.split_to(len.min(PIECE_LEN))))))
    }

    fn is_end_stream(&self) -> bool {
        self.chunk.is_empty() && self.rest.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match self.rest {
            Some(_) => SizeHint::default(),
            None => SizeHint::with_exact(self.chunk.len() as u64),
        }
    }
}
