//! Ends a client that stops taking what it is sent.
//!
//! hyper writes to a socket in the task of its connection, and with HTTP/2 waits for a stream's window in the task of
//! that stream. Ending the task that is held up so closes the connection, or resets the one stream.

use std::cell::Cell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use keyfold_runtime::Share;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, sleep};

use crate::server::state::{SHORT_STALL, ServerState};
use crate::socket::Socket;

tokio::task_local! {
    static WAITING_SINCE: Cell<Option<Instant>>;
}

/// Tells this task's [`StallGuard`] whether the task is waiting for its client.
pub(super) fn note_waiting(is_waiting: bool) {
    let _ = WAITING_SINCE
        .try_with(|since| since.set(is_waiting.then(|| since.get().unwrap_or_else(Instant::now))));
}

/// Runs the tasks of connections and streams.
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
        WAITING_SINCE.scope(Cell::new(None), guarded).await;
    }

    async fn stalled(&self) {
        loop {
            // It needs no waker, since only the task sets the time, and this is polled right after that.
            let waited = poll_fn(|_| WAITING_SINCE.with(Cell::get).map_or(Poll::Pending, Poll::Ready));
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

/// A socket that notes when it takes no more.
pub(super) struct WatchedSocket(pub(super) Socket);

fn noted<T>(poll: Poll<T>) -> Poll<T> {
    note_waiting(poll.is_pending());
    poll
}

impl AsyncRead for WatchedSocket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, room: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, room)
    }
}

impl AsyncWrite for WatchedSocket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        noted(Pin::new(&mut self.0).poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        noted(Pin::new(&mut self.0).poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        noted(Pin::new(&mut self.0).poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        noted(Pin::new(&mut self.0).poll_shutdown(cx))
    }
}
