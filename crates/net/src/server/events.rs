//! What other threads and tasks tell a session. Each follows from a request, so the queue of them is bounded.

use std::sync::Arc;

use bytes::Bytes;
use keyfold_store::codec::Encode;
use keyfold_table::{Result, Subscription};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::attached::Attached;
use super::cursors::Cursor;
use super::order::Tickets;
use super::unsent::Unsent;

pub(super) enum Event {
    /// A job has ended, and the requests that follow it may start.
    Finished {
        job: usize,
        tickets: Tickets,
        ending: Ending,
    },
    /// The frames that answer some writes.
    Written {
        answers: Vec<u8>,
        tickets: Tickets,
    },
    /// The id of a wait for a position, and how it ended.
    Waited(u64, Result<()>),
    /// A stream's next part, and whether more may follow.
    Filled(StreamKey, Result<(Bytes, Result<bool>)>),
    Woken(StreamKey),
    /// The rows that a stream's statement has been through, and those that it has in all.
    Progressed(StreamKey, (u64, u64)),
    /// It is time to look again for room for a write.
    Retry,
    /// Whether the table now has the writes that had been answered when the session paused.
    Folded(Arc<Attached>, bool),
}

/// What a job comes to.
pub(super) enum Ending {
    /// The id of its request, and the bytes of its result.
    Value(u64, Result<Bytes>),
    /// The stream that it was to open.
    Stream(StreamKey, Result<Opened>),
}

/// A stream that has been accepted.
pub(super) struct Opened {
    pub(super) source: StreamSource,
    /// The body of the frame that says so.
    pub(super) body: Vec<u8>,
}

impl Opened {
    /// `head` is its notes, or starts with them.
    pub(super) fn with(source: StreamSource, head: &impl Encode) -> Self {
        let mut body = Vec::new();
        head.put(&mut body);
        Self { source, body }
    }
}

impl From<StreamSource> for Opened {
    fn from(source: StreamSource) -> Self {
        Self::with(source, &Vec::<String>::new())
    }
}

/// Where a stream's frames come from.
pub(super) enum StreamSource {
    /// The changes are what is left of an update that was too large for one frame.
    Feed(Subscription, Unsent),
    /// Its only part.
    Ready(Bytes),
    /// Another thread makes each part.
    Cursor(Cursor),
}

/// Names a stream. A client may use an id again, while events about its last use are on their way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct StreamKey {
    pub(super) id: u64,
    pub(super) serial: u64,
}

#[derive(Clone)]
pub(super) struct Events(pub(super) UnboundedSender<Event>);

/// Dropping it cancels the work that it was made for.
pub(super) type Interest = oneshot::Sender<()>;

impl Events {
    pub(super) fn send(&self, event: Event) {
        // The connection may have gone.
        let _ = self.0.send(event);
    }

    /// Sends what `report` makes of the outcome of `work`, or of its cancellation once `interest` has ended.
    pub(super) fn report<T, I, W, R>(
        &self,
        interest: I,
        work: W,
        report: R,
    ) -> impl Future<Output = ()> + use<T, I, W, R>
    where
        I: Future,
        W: Future<Output = Result<T>>,
        R: FnOnce(Result<T>) -> Event,
    {
        let events = self.clone();
        async move {
            events.send(tokio::select! {
                biased;
                outcome = work => report(outcome),
                _ = interest => report(Err(keyfold_runtime::Interrupted::Cancelled(None).into())),
            });
        }
    }

    /// The same on a task of its own.
    pub(super) fn spawn<T: Send + 'static>(
        &self,
        interest: impl Future<Output: Send> + Send + 'static,
        work: impl Future<Output = Result<T>> + Send + 'static,
        report: impl FnOnce(Result<T>) -> Event + Send + 'static,
    ) {
        tokio::spawn(self.report(interest, work, report));
    }

    /// Ready once the connection has ended.
    pub(super) fn closed(&self) -> impl Future<Output = ()> + use<> {
        let events = self.clone();
        async move { events.0.closed().await }
    }
}
