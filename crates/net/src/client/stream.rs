//! The reading end of a scan or a subscription.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use keyfold_store::codec::{Decode, decode_all};
use keyfold_store::{QueryProgress, Request};
use keyfold_table::{Changes, Error, Feed, Result, Rows, Update};
use keyfold_wire::Reader;

use super::inflow::Item;
use super::link::Link;
use super::reply::block_until_cancelled;
use crate::protocol::{Answer, Target, rows};

/// Dropping it ends the stream on the server too.
pub(super) struct Stream {
    link: Arc<Link>,
    index: usize,
    /// Set as the reader gets through what it has taken, without the exchange's lock.
    has_progressed: Arc<AtomicBool>,
}

impl Stream {
    pub(super) fn open(link: &Arc<Link>, target: Target<'_>, request: &Request) -> Self {
        let (index, has_progressed) = link.exchange().open(target, request);
        Self { link: Arc::clone(link), index, has_progressed }
    }

    /// Waits for the server to accept it, and gives what it said: its notes, or the head of a statement's result.
    pub(super) async fn opened<T: Decode + Default>(&self) -> Result<T> {
        let body = poll_fn(|cx| self.link.exchange().poll_opened(self.index, cx)).await?;
        Ok(body.map_or_else(|| Ok(T::default()), |body| decode_all(&body))?)
    }

    /// Has `progress` tell what the server says of its statement.
    pub(super) fn report_to(&self, progress: &QueryProgress) {
        self.link.exchange().report_to(self.index, progress.clone());
    }

    async fn next_part(&mut self) -> Result<Option<Bytes>> {
        loop {
            match poll_fn(|cx| self.link.exchange().poll_item(self.index, cx)).await? {
                Some(Item::Frame(_, part)) => return Ok(Some(part)),
                Some(Item::Interrupted) => {}
                None => return Ok(None),
            }
        }
    }

    pub(super) async fn collect<T: Decode>(mut self) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while let Some(part) = self.next_part().await? {
            let mut reader = Reader::new(&part);
            while !reader.is_empty() {
                items.push(T::take(&mut reader)?);
            }
        }
        Ok(items)
    }

    /// A subscription's next update, or `None` where its connection broke.
    pub(super) fn poll_step(&mut self, cx: &mut Context) -> Poll<Result<Option<Update>>> {
        let item = ready!(self.link.exchange().poll_item(self.index, cx))?;
        self.keep_alive();
        Poll::Ready(Ok(Some(match item {
            Some(Item::Interrupted) => return Poll::Ready(Ok(None)),
            Some(Item::Frame(Answer::Changes, body)) => Update::Changes(Changes::from_bytes(body)?),
            Some(Item::Frame(Answer::Ready, body)) => Update::Ready(decode_all(&body)?),
            Some(Item::Frame(Answer::Commit, body)) => Update::Commit(decode_all(&body)?),
            Some(Item::Frame(Answer::Reset, _)) => Update::Reset,
            _ => return Poll::Ready(Err(Error::invalid("the server ended a subscription without a reason"))),
        })))
    }
}

impl Feed for Stream {
    fn poll_update(&mut self, cx: &mut Context) -> Poll<Result<Update>> {
        loop {
            if let Some(update) = ready!(self.poll_step(cx))? {
                return Poll::Ready(Ok(update));
            }
        }
    }

    fn keep_alive(&mut self) {
        self.has_progressed.store(true, Ordering::Relaxed);
    }

    fn check_blocking(&self) -> Result<()> {
        self.link.home.check_blocking()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.link.exchange().abandon(self.index);
    }
}

/// The rows of a scan or a GROUP BY, fetched as they are read.
pub struct RemoteRows {
    stream: Stream,
    part: Bytes,
    notes: Vec<String>,
}

impl RemoteRows {
    pub(super) async fn new(stream: Stream) -> Result<Self> {
        Ok(Self { notes: stream.opened().await?, stream, part: Bytes::new() })
    }

    /// The rows of a stream that has been opened.
    pub(super) fn without_notes(stream: Stream) -> Self {
        Self { stream, part: Bytes::new(), notes: Vec::new() }
    }

    /// What a GROUP BY has to say about its input.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The next key and value. They share memory with their neighbours, so copy those that are kept for long.
    pub async fn next(&mut self) -> Result<Option<(Bytes, Bytes)>> {
        while self.part.is_empty() {
            let Some(part) = self.stream.next_part().await? else { return Ok(None) };
            self.part = part;
        }
        let mut reader = Reader::new(&self.part);
        let row = (self.part.slice_ref(reader.bytes()?), self.part.slice_ref(reader.bytes()?));
        self.part = self.part.slice_ref(reader.rest());
        Ok(Some(row))
    }

    /// The remaining rows, for code that blocks.
    pub fn into_blocking(self) -> Rows {
        let (mut stream, mut first) = (self.stream, Some(self.part));
        rows::unpack(move || match first.take() {
            None => stream.check_blocking().and_then(|()| block_until_cancelled(stream.next_part())?),
            first => Ok(first),
        })
    }
}

impl std::fmt::Debug for RemoteRows {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RemoteRows").finish_non_exhaustive()
    }
}
