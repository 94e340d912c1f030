//! Hands a response's body to hyper a piece at a time, and ends a client that stops taking the pieces.
//!
//! hyper polls a body in the task of its connection, or with HTTP/2 in that of its stream. Ending that task so closes
//! the connection, or resets the one stream.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use hyper::header::CONTENT_LENGTH;
use hyper::{Method, Version};
use keyfold_runtime::Share;
use keyfold_table::{Error, Result};
use tokio::sync::mpsc::Receiver;
use tokio::time::{Instant, sleep};

use super::body::{Body, Response};
use super::visitor::Busy;
use crate::protocol::PART_LEN;
use crate::server::state::ServerState;

/// A usual part goes whole. A large value is cut, so that its reader shows progress.
const PIECE_LEN: usize = PART_LEN + PART_LEN / 8;
/// A client that takes nothing for this long is ended if memory is short.
const SHORT_STALL: Duration = Duration::from_secs(2);

tokio::task_local! {
    /// When hyper was given a piece, if it has not asked for the next.
    static HANDED_OVER: Cell<Option<Instant>>;
}

fn note_handover(time: Option<Instant>) {
    let _ = HANDED_OVER.try_with(|cell| cell.set(time));
}

pub(super) struct Delivery {
    chunk: Bytes,
    rest: Option<Receiver<Result<Bytes>>>,
    /// HTTP/2 queues a whole piece once the window has room for one byte of it, and a stream whose body has ended
    /// cannot be reset. So a chunk's last byte goes alone, which waits until all before it fit the window.
    holds_back: bool,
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
        let holds_back = version == Version::HTTP_2;
        response.map(|Body { first, rest }| Self { chunk: first, rest, holds_back, _busy: busy })
    }
}

impl hyper::body::Body for Delivery {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>>>> {
        note_handover(None);
        while self.chunk.is_empty() {
            let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
            let Some(chunk) = ready!(rest.poll_recv(cx)) else { return Poll::Ready(None) };
            self.chunk = chunk?;
        }
        let len = (self.chunk.len() - usize::from(self.holds_back)).clamp(1, PIECE_LEN);
        note_handover(Some(Instant::now()));
        Poll::Ready(Some(Ok(Frame::data(self.chunk.split_to(len)))))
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

impl Drop for Delivery {
    fn drop(&mut self) {
        note_handover(None);
    }
}

/// Runs the tasks that poll a [`Delivery`].
#[derive(Clone)]
pub(super) struct StallGuard(pub(super) Arc<ServerState>);

impl StallGuard {
    /// Runs `task` until it ends or its client stalls.
    pub(super) async fn run(self, task: impl Future) {
        let guarded = async {
            tokio::select! {
                biased;
                _ = task => {}
                () = self.stalled() => {}
            }
        };
        HANDED_OVER.scope(Cell::new(None), guarded).await;
    }

    async fn stalled(&self) {
        loop {
            // It needs no waker, since only the task sets the time, and this is polled right after that.
            let waited = poll_fn(|_| HANDED_OVER.with(Cell::get).map_or(Poll::Pending, Poll::Ready));
            let waited = waited.await.elapsed();
            if waited >= self.0.options.limits.stall
                || (waited >= SHORT_STALL && self.0.budget().is_short(Share::Readers))
            {
                return;
            }
            sleep(SHORT_STALL / 4).await;
        }
    }
}

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for StallGuard {
    fn execute(&self, stream: F) {
        tokio::spawn(self.clone().run(Box::pin(stream)));
    }
}
