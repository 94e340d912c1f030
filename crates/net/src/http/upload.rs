//! A request's body, counted against the memory budget as it arrives.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Body, Incoming};
use hyper::header::EXPECT;
use hyper::http::request::Parts;
use hyper::{StatusCode, Version};
use keyfold_runtime::{Reservation, Share};
use keyfold_table::{Error, ErrorKind, Result};
use tokio::time::{Instant, timeout, timeout_at};

use super::backlog::check_spare;
use super::failure::Failure;
use crate::server::state::ServerState;

/// With HTTP/2, a client may send this much of a body before the server reads it.
pub(super) const WINDOW: u32 = 256 << 10;
/// A client must send so many bytes, or the end of its body, in each [`LONGEST_STEP`]. A trickle would keep room for ever.
const STEP_LEN: usize = 16 << 10;
const LONGEST_STEP: Duration = Duration::from_secs(10);
/// How long the rest of a refused body is read and thrown away.
const LINGER: Duration = Duration::from_secs(2);

pub(super) struct Upload {
    /// `None` once it has ended.
    body: Option<Incoming>,
    bytes: Vec<u8>,
    room: BodyRoom,
    longest_step: Duration,
    /// Whether its client sends the body unasked, on a connection that is closed unless the body is read.
    lingers: bool,
}

/// The memory of one body, until this is dropped.
pub(super) struct BodyRoom {
    memory: Reservation,
    /// The bytes of all of its connection's bodies.
    of_connection: Arc<AtomicUsize>,
}

impl BodyRoom {
    /// What the bodies of one connection may take together, so that a slow client leaves room for the others.
    fn most(&self) -> usize {
        self.memory.budget().limit(Share::Requests) / 2
    }

    fn grow(&mut self, len: usize) -> Result<()> {
        let more = len.saturating_sub(self.memory.bytes());
        if self.of_connection.load(Relaxed) + more > self.most() {
            let message = "the memory budget has no room for this body: this connection's other bodies have half of \
                           its share for requests";
            return Err(Error::new(ErrorKind::Limit, message));
        }
        if len > STEP_LEN {
            check_spare(self.memory.budget(), more, "this body")?;
        }
        self.memory.try_resize(self.memory.bytes() + more, "the request's body")?;
        self.of_connection.fetch_add(more, Relaxed);
        Ok(())
    }

    fn take(&mut self) -> Self {
        let none = self.memory.budget().reservation(Share::Requests);
        Self {
            memory: std::mem::replace(&mut self.memory, none),
            of_connection: Arc::clone(&self.of_connection),
        }
    }
}

impl Drop for BodyRoom {
    fn drop(&mut self) {
        self.of_connection.fetch_sub(self.memory.bytes(), Relaxed);
    }
}

impl Upload {
    pub(super) fn new(
        head: &Parts,
        body: Option<Incoming>,
        server: &ServerState,
        body_bytes: &Arc<AtomicUsize>,
    ) -> Self {
        let memory = server.budget().reservation(Share::Requests);
        Self {
            body,
            bytes: Vec::new(),
            room: BodyRoom { memory, of_connection: Arc::clone(body_bytes) },
            longest_step: LONGEST_STEP.min(server.options.limits.stall),
            lingers: head.version < Version::HTTP_2 && !head.headers.contains_key(EXPECT),
        }
    }

    /// All of a body of at most `limit` bytes, and the room that it takes. What has yet to arrive takes none.
    pub(super) async fn read(mut self, limit: usize) -> Result<(Vec<u8>, BodyRoom), Failure> {
        let (mut due, mut deadline) = (0, Instant::now());
        self.check_len(self.known_len().unwrap_or(0), limit)?;
        while let Some(body) = &mut self.body {
            if self.bytes.len() >= due {
                (due, deadline) = (self.bytes.len() + STEP_LEN, Instant::now() + self.longest_step);
            }
            let Ok(data) = timeout_at(deadline, next_data(body)).await else {
                let stalled = Error::new(ErrorKind::TimedOut, "the body stopped coming, or came too slowly");
                return Err(Failure::new(StatusCode::REQUEST_TIMEOUT, stalled));
            };
            match data? {
                Some(data) => self.append(&data, limit)?,
                None => self.body = None,
            }
        }
        Ok((std::mem::take(&mut self.bytes), self.room.take()))
    }

    fn append(&mut self, data: &[u8], limit: usize) -> Result<(), Failure> {
        let (len, capacity) = (self.bytes.len() + data.len(), self.bytes.capacity());
        self.check_len(len, limit)?;
        if len > capacity {
            let most = self.known_len().map_or(limit.min(self.room.most()), |known| known + data.len());
            let wanted = (capacity + capacity / 4).min(most).max(len);
            self.room.grow(wanted)?;
            self.bytes.reserve_exact(wanted - self.bytes.len());
        }
        self.bytes.extend_from_slice(data);
        Ok(())
    }

    /// Refuses a body that no retry would get through.
    fn check_len(&self, len: usize, limit: usize) -> Result<(), Failure> {
        let most = self.room.most();
        let message = if len > limit {
            format!("the body is longer than the limit of {limit} bytes")
        } else if len > most {
            format!(
                "the body is longer than {most} bytes, a twentieth of the memory budget: send less at once, or \
                 give the server a larger budget"
            )
        } else {
            return Ok(());
        };
        Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, Error::new(ErrorKind::Limit, message)))
    }

    fn known_len(&self) -> Option<usize> {
        let rest = self.body.as_ref().map_or(Some(0), |body| body.size_hint().exact())?;
        Some(usize::try_from(rest).unwrap_or(usize::MAX).saturating_add(self.bytes.len()))
    }
}

async fn next_data(body: &mut Incoming) -> Result<Option<Bytes>> {
    let frame = poll_fn(|cx| Pin::new(&mut *body).poll_frame(cx)).await.transpose();
    let frame = frame.map_err(|cause| Error::invalid(format!("the body broke off: {cause}")))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

/// Closing a socket with unread bytes resets it, and the client may then never see why it was refused.
impl Drop for Upload {
    fn drop(&mut self) {
        let unread = self.body.take().filter(|body| self.lingers && !body.is_end_stream());
        if let (Some(mut body), Ok(runtime)) = (unread, tokio::runtime::Handle::try_current()) {
            runtime
                .spawn(timeout(LINGER, async move { while let Ok(Some(_)) = next_data(&mut body).await {} }));
        }
    }
}
