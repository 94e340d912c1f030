//! Keeps one connection of HTTP/2, with its many requests, from taking the memory of the others.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use keyfold_runtime::{Budget, Share};
use keyfold_table::{Error, ErrorKind, Result};
use tokio::time::sleep;

/// While the readers' share is exceeded, no more is made for a connection that has so many chunks unsent. One request
/// alone has fewer.
const MOST_CHUNKS: usize = 8;
const PAUSE: Duration = Duration::from_millis(50);

/// The chunks that have been made for one connection, and not yet sent.
pub(super) struct Backlog {
    budget: Budget,
    /// Each chunk has a handle.
    chunks: Arc<()>,
}

struct Counted {
    chunk: Bytes,
    _handle: Arc<()>,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.chunk
    }
}

impl Backlog {
    pub(super) fn new(budget: Budget) -> Self {
        Self { budget, chunks: Arc::default() }
    }

    pub(super) fn add(&self, chunk: Bytes) -> Bytes {
        Bytes::from_owner(Counted { chunk, _handle: Arc::clone(&self.chunks) })
    }

    fn is_full(&self) -> bool {
        Arc::strong_count(&self.chunks) > MOST_CHUNKS && self.budget.is_exceeded(Share::Readers)
    }

    pub(super) async fn wait_for_room(&self) {
        while self.is_full() {
            sleep(PAUSE).await;
        }
    }

    /// The chunk that `making` gives. That is polled only while there is room, however long it has waited.
    pub(super) async fn make(&self, making: impl Future<Output = Bytes>) -> Bytes {
        let mut making = std::pin::pin!(making);
        loop {
            self.wait_for_room().await;
            let made =
                poll_fn(
                    |cx| if self.is_full() { Poll::Ready(None) } else { making.as_mut().poll(cx).map(Some) },
                );
            if let Some(chunk) = made.await {
                return self.add(chunk);
            }
        }
    }
}

/// Refuses `what` unless a quarter of the requests' share is free beside `len` more bytes. That is kept for short
/// requests that are alone on their connections.
pub(super) fn check_spare(budget: &Budget, len: usize, what: &str) -> Result<()> {
    if budget.free(Share::Requests) < budget.limit(Share::Requests) / 4 + len {
        let message =
            format!("the memory budget has no room for {what}: its share for requests is nearly used up");
        return Err(Error::new(ErrorKind::Limit, message));
    }
    Ok(())
}
