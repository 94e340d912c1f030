//! An answer on its way.

use std::cell::RefCell;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use keyfold_notify::Doorbell;
use keyfold_runtime::{CancelToken, Interrupted, Wait};
use keyfold_store::Request;
use keyfold_store::codec::{Decode, decode_all};
use keyfold_table::{Error, ErrorKind, Result};

use super::link::{Home, Link};
use crate::protocol::{Message, Target};

/// The answer to a request that has already been sent. Await it, or block for it with [`wait`](Self::wait).
///
/// To pipeline, make many requests before awaiting any. If a write's reply is dropped, it may yet be stored.
#[must_use = "only the reply says whether the request succeeded"]
pub struct Reply<T> {
    awaited: Awaited<T>,
    changes_rows: bool,
}

enum Awaited<T> {
    Single { link: Arc<Link>, index: usize, decode: fn(&[u8]) -> Result<T> },
    Composed(Pin<Box<dyn Future<Output = Result<T>> + Send>>, Home),
    Taken,
}

impl<T> Reply<T> {
    #[inline]
    pub(super) fn to<'a>(link: &Arc<Link>, target: impl Into<Target<'a>>, request: &Request) -> Self
    where
        T: Decode,
    {
        Self::decoded(link, target.into(), request, |body| Ok(decode_all(body)?))
    }

    #[inline]
    pub(super) fn decoded(
        link: &Arc<Link>,
        target: Target<'_>,
        request: &Request,
        decode: fn(&[u8]) -> Result<T>,
    ) -> Self {
        let index = link.exchange().call(target, request);
        let awaited = Awaited::Single { link: Arc::clone(link), index, decode };
        Self { awaited, changes_rows: request.kind().effect().changes_rows() }
    }

    /// Sends a message that the server answers with nothing.
    pub(super) fn to_message(link: &Arc<Link>, message: &Message<'_>) -> Self
    where
        T: Decode,
    {
        let (index, decode) = (link.exchange().message(message), |body: &[u8]| Ok(decode_all(body)?));
        Self { awaited: Awaited::Single { link: Arc::clone(link), index, decode }, changes_rows: false }
    }

    pub(super) fn composed(home: Home, future: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self { awaited: Awaited::Composed(Box::pin(future), home), changes_rows: false }
    }

    /// The same reply, to something that may be stored though its caller gives up.
    pub(super) fn changing_rows(mut self) -> Self {
        self.changes_rows = true;
        self
    }

    /// Blocks until the answer has come, or this thread's [`CancelToken`] ends the wait. Async code awaits the reply
    /// instead.
    pub fn wait(self) -> Result<T> {
        self.check_thread()?;
        let changes_rows = self.changes_rows;
        block_until_cancelled(self).map_err(|why| interruption(why, changes_rows))?
    }

    fn check_thread(&self) -> Result<()> {
        match &self.awaited {
            Awaited::Single { link, .. } => link.home.check_blocking(),
            Awaited::Composed(_, home) => home.check_blocking(),
            Awaited::Taken => Ok(()),
        }
    }

    /// Like [`wait`](Self::wait), but fails with [`ErrorKind::TimedOut`]. A write may then still be stored.
    pub fn wait_timeout(self, timeout: Duration) -> Result<T> {
        self.check_thread()?;
        let deadline = Instant::now().checked_add(timeout);
        let mut reply = tokio::task::unconstrained(self);
        let answer = Doorbell::default().wait_until(deadline, |cx| Pin::new(&mut reply).poll(cx));
        answer
            .unwrap_or_else(|| Err(Error::new(ErrorKind::TimedOut, format!("no answer came in {timeout:?}"))))
    }
}

impl<T> Future for Reply<T> {
    type Output = Result<T>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Result<T>> {
        let answer = ready!(match &mut self.awaited {
            Awaited::Single { link, index, decode, .. } => link.exchange().poll_answer(*index, cx, *decode),
            Awaited::Composed(future, _) => future.as_mut().poll(cx),
            Awaited::Taken => panic!("a reply was polled after it was ready"),
        });
        self.awaited = Awaited::Taken;
        Poll::Ready(answer)
    }
}

impl<T> Drop for Reply<T> {
    #[inline]
    fn drop(&mut self) {
        if let Awaited::Single { link, index, .. } = &self.awaited {
            link.exchange().abandon(*index);
        }
    }
}

impl<T> std::fmt::Debug for Reply<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
    }
}

/// A write that has been sent may be stored, whatever becomes of its caller.
fn interruption(why: Interrupted, changes_rows: bool) -> Error {
    if changes_rows {
        return Error::new(
            ErrorKind::UnknownOutcome,
            format!("the write may or may not have been stored: {why}"),
        );
    }
    why.into()
}

pub(super) fn block_until_cancelled<T>(future: impl Future<Output = T>) -> Result<T, Interrupted> {
    if CancelToken::current().is_none() {
        return Ok(block_on(future));
    }
    let mut future = std::pin::pin!(tokio::task::unconstrained(future));
    let (mut wait, mut doorbell) = (Wait::new(|| "the server's answer".into()), Doorbell::default());
    loop {
        let deadline = Instant::now() + wait.slice()?;
        if let Some(output) = doorbell.wait_until(Some(deadline), |cx| future.as_mut().poll(cx)) {
            return Ok(output);
        }
    }
}

pub(super) fn block_on<T>(future: impl Future<Output = T>) -> T {
    thread_local!(static SPARE: RefCell<Option<Doorbell>> = const { RefCell::new(None) });
    // Inside a task that has used up its budget, tokio's channels would wait for the task to yield.
    let mut future = std::pin::pin!(tokio::task::unconstrained(future));
    let mut doorbell = SPARE.take().unwrap_or_default();
    let output = doorbell.wait(|cx| future.as_mut().poll(cx));
    SPARE.set(Some(doorbell));
    output
}
