//! An answer on its way.

use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use keyfold_notify::Doorbell;
use keyfold_table::{Error, ErrorKind, Result};

use super::Client;
use crate::protocol::{Decode, Request, decode_all};

/// The answer to a request that has already been sent. Await it, or block for it with [`wait`](Self::wait).
///
/// To pipeline, make many requests before awaiting any. If a write's reply is dropped, it may yet be stored.
#[must_use = "only the reply says whether the request succeeded"]
pub struct Reply<T>(State<T>);

/// The one thread that drives a client's connection. Blocking there would be for ever.
#[derive(Clone, Copy)]
pub(super) struct Home(ThreadId);

impl Home {
    pub(super) fn here() -> Self {
        Self(thread::current().id())
    }

    pub(super) fn check_blocking(self) -> Result<()> {
        if self.0 == thread::current().id() {
            return Err(Error::invalid(
                "blocking here would stop the client's own runtime: await the reply, or use connect_blocking",
            ));
        }
        Ok(())
    }
}

enum State<T> {
    Single { client: Client, index: usize, decode: fn(&[u8]) -> Result<T> },
    Composed(Pin<Box<dyn Future<Output = Result<T>> + Send>>, Home),
    Taken,
}

impl<T> Reply<T> {
    #[inline]
    pub(super) fn to(client: &Client, request: &Request) -> Self
    where
        T: Decode,
    {
        Self::decoded(client, request, |body| Ok(decode_all(body)?))
    }

    #[inline]
    pub(super) fn decoded(client: &Client, request: &Request, decode: fn(&[u8]) -> Result<T>) -> Self {
        let index = client.exchange().call(request);
        Self(State::Single { client: client.clone(), index, decode })
    }

    pub(super) fn composed(home: Home, future: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self(State::Composed(Box::pin(future), home))
    }

    /// Blocks until the answer has come. Async code awaits the reply instead.
    pub fn wait(self) -> Result<T> {
        self.check_thread()?;
        block_on(self)
    }

    fn check_thread(&self) -> Result<()> {
        match &self.0 {
            State::Single { client, .. } => client.0.home.check_blocking(),
            State::Composed(_, home) => home.check_blocking(),
            State::Taken => Ok(()),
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
        let answer = ready!(match &mut self.0 {
            State::Single { client, index, decode } => client.exchange().poll_answer(*index, cx, *decode),
            State::Composed(future, _) => future.as_mut().poll(cx),
            State::Taken => panic!("a reply was polled after it was ready"),
        });
        self.0 = State::Taken;
        Poll::Ready(answer)
    }
}

impl<T> Drop for Reply<T> {
    #[inline]
    fn drop(&mut self) {
        if let State::Single { client, index, .. } = &self.0 {
            client.exchange().abandon(*index);
        }
    }
}

impl<T> std::fmt::Debug for Reply<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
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
