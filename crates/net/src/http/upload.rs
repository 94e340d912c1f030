//! A request's body, counted against the memory budget as it arrives.

use std::future::poll_fn;
use std::pin::Pin;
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
    memory: Reservation,
    longest_step: Duration,
    /// Whether its client sends the body unasked, on a connection that is closed unless the body is read.
    lingers: bool,
}

impl Upload {
    pub(super) fn new(head: &Parts, body: Option<Incoming>, server: &ServerState) -> Self {
        Self {
            body,
            bytes: Vec::new(),
            memory: server.budget().reservation(Share::Requests),
            longest_step: LONGEST_STEP.min(server.options.limits.stall),
            lingers: head.version < Version::HTTP_2 && !head.headers.contains_key(EXPECT),
        }
    }

    /// All of a body of at most `limit` bytes, and the room that it takes.
    pub(super) async fn read_counted(mut self, limit: usize) -> Result<(Vec<u8>, Reservation), Failure> {
        self.receive(limit, usize::MAX, true).await?;
        let none = self.memory.budget().reservation(Share::Requests);
        Ok((std::mem::take(&mut self.bytes), std::mem::replace(&mut self.memory, none)))
    }

    /// Reads a short body whole, so that a client which stalls in one holds no room but that of its bytes. Gives the
    /// most that the body can come to.
    pub(super) async fn begin(&mut self, limit: usize) -> Result<usize, Failure> {
        self.receive(limit, WINDOW as usize, true).await?;
        if self.body.is_some() {
            self.count(self.bytes.capacity() + WINDOW as usize)?;
        }
        Ok(self.known_len().unwrap_or(limit))
    }

    /// The whole body, for a caller that has found room for what [`begin`](Self::begin) gave.
    pub(super) async fn finish(mut self, limit: usize) -> Result<Vec<u8>, Failure> {
        self.bytes.reserve_exact(self.known_len().map_or(0, |len| len - self.bytes.len()));
        self.receive(limit, usize::MAX, false).await?;
        Ok(std::mem::take(&mut self.bytes))
    }

    fn known_len(&self) -> Option<usize> {
        let rest = self.body.as_ref().map_or(Some(0), |body| body.size_hint().exact())?;
        Some(usize::try_from(rest).unwrap_or(usize::MAX).saturating_add(self.bytes.len()))
    }

    /// Reads until the body ends or has come to more than `enough`.
    async fn receive(&mut self, limit: usize, enough: usize, counts: bool) -> Result<(), Failure> {
        let (mut due, mut deadline) = (0, Instant::now());
        loop {
            if self.known_len().unwrap_or(self.bytes.len()) > limit {
                let message = format!("the body is longer than the limit of {limit} bytes");
                return Err(Failure::new(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    Error::new(ErrorKind::Limit, message),
                ));
            }
            let Some(body) = self.body.as_mut().filter(|_| self.bytes.len() <= enough) else { return Ok(()) };
            if self.bytes.len() >= due {
                (due, deadline) = (self.bytes.len() + STEP_LEN, Instant::now() + self.longest_step);
            }
            let Ok(data) = timeout_at(deadline, next_data(body)).await else {
                let stalled = Error::new(ErrorKind::TimedOut, "the body stopped coming, or came too slowly");
                return Err(Failure::new(StatusCode::REQUEST_TIMEOUT, stalled));
            };
            match data? {
                Some(data) => self.bytes.extend_from_slice(&data),
                None => self.body = None,
            }
            if counts {
                self.count(self.bytes.capacity())?;
            }
        }
    }

    fn count(&mut self, len: usize) -> Result<()> {
        if len > STEP_LEN.max(self.memory.bytes()) {
            check_spare(self.memory.budget(), len - self.memory.bytes(), "this body")?;
        }
        Ok(self.memory.try_resize(len, "the request's body")?)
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
