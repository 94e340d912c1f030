//! The receiving end of a watch, whatever feeds it.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use keyfold_notify::Doorbell;
use keyfold_runtime::{CancelToken, Spin, Wait, blocking};

use super::{Changes, Event, Update};
use crate::{Error, Result};

/// A source of updates: a table, a live group or a connection.
pub trait Feed: Send {
    /// The next update, or else has `context` woken when there may be one. An error ends the feed.
    /// It does not block; long work yields by waking `context` at once.
    fn poll_update(&mut self, context: &mut Context<'_>) -> Poll<Result<Update>>;

    /// Says that the reader is at work on the updates that it has been given.
    fn keep_alive(&mut self) {}

    /// Fails if no update could come while this thread blocks.
    fn check_blocking(&self) -> Result<()> {
        Ok(())
    }
}

/// A stream of [`Event`]s, or of whole [`Update`]s, which is quicker. Dropping it ends it.
///
/// It can be read by blocking, by polling, in a crossbeam `select!`, or from async code on any runtime. Once
/// it has failed, every read gives the same error; as an iterator or a stream it gives that once and ends.
///
/// A blocking read can be cancelled with a [`CancelToken`]. That fails the one call, and loses nothing.
pub struct Subscription {
    reader: FeedReader,
    doorbell: Doorbell,
    spin: Spin,
}

struct FeedReader {
    /// The feed, or why it ended.
    feed: Result<Box<dyn Feed>>,
    /// What is left of an update that is being given as events.
    rest: Changes,
    kept_alive: Option<Box<dyn Send>>,
}

impl Subscription {
    /// The updates of `feed`.
    pub fn new(feed: impl Feed + 'static) -> Self {
        let reader = FeedReader { feed: Ok(Box::new(feed)), rest: Changes::default(), kept_alive: None };
        Self { reader, doorbell: Doorbell::default(), spin: Spin::default() }
    }

    /// Keeps `owner`, such as the table that feeds it, alive as long as the subscription.
    pub fn holding(mut self, owner: impl Send + 'static) -> Self {
        self.reader.kept_alive = Some(Box::new((self.reader.kept_alive.take(), owner)));
        self
    }

    /// Puts what `wrap` makes of its feed in the place of that.
    pub(crate) fn map_feed<F: Feed + 'static>(mut self, wrap: impl FnOnce(Box<dyn Feed>) -> F) -> Self {
        self.reader.feed = self.reader.feed.map(|feed| Box::new(wrap(feed)) as _);
        self
    }

    /// Waits for the next event.
    pub fn recv(&mut self) -> Result<Event> {
        wait(&mut self.doorbell, &mut self.spin, |context| {
            self.reader.poll_to_block(context, FeedReader::poll_event)
        })
    }

    /// The next event, if there is one now.
    pub fn try_recv(&mut self) -> Result<Option<Event>> {
        self.doorbell.try_now(|context| self.reader.poll_event(context)).transpose()
    }

    /// The next event, if one comes in time.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Event>> {
        let deadline = Instant::now().checked_add(timeout);
        wait_until(&mut self.doorbell, &mut self.spin, deadline, |context| self.reader.poll_event(context))
    }

    /// The next event. Dropping the future loses nothing.
    pub async fn recv_async(&mut self) -> Result<Event> {
        self.doorbell.disarm();
        poll_fn(|context| self.reader.poll_event(context)).await
    }

    /// Waits for the next update.
    pub fn recv_update(&mut self) -> Result<Update> {
        wait(&mut self.doorbell, &mut self.spin, |context| {
            self.reader.poll_to_block(context, FeedReader::poll_update)
        })
    }

    /// The next update, if there is one now.
    pub fn try_recv_update(&mut self) -> Result<Option<Update>> {
        self.doorbell.try_now(|context| self.reader.poll_update(context)).transpose()
    }

    /// The next update, if one comes in time.
    pub fn recv_update_timeout(&mut self, timeout: Duration) -> Result<Option<Update>> {
        let deadline = Instant::now().checked_add(timeout);
        wait_until(&mut self.doorbell, &mut self.spin, deadline, |context| self.reader.poll_update(context))
    }

    /// The next update. Dropping the future loses nothing.
    pub async fn recv_update_async(&mut self) -> Result<Update> {
        poll_fn(|context| self.poll_update(context)).await
    }

    /// Says that the reader has not stalled. Every read says so too, so only a reader that may spend ten seconds
    /// on one [`Update`] needs to call this meanwhile.
    #[inline]
    pub fn keep_alive(&mut self) {
        self.reader.keep_alive();
    }

    /// A channel for crossbeam's `select!`. When it has a message, call [`try_recv`](Self::try_recv), which
    /// may yet find nothing. Ask for the channel anew for each `select!`.
    pub fn ready(&mut self) -> crossbeam_channel::Receiver<()> {
        self.doorbell.ready()
    }
}

#[inline]
fn wait<T>(
    doorbell: &mut Doorbell,
    spin: &mut Spin,
    poll: impl FnMut(&mut Context<'_>) -> Poll<Result<T>>,
) -> Result<T> {
    wait_until(doorbell, spin, None, poll).map(|item| item.expect("only a deadline ends a wait with nothing"))
}

#[inline]
fn wait_until<T>(
    doorbell: &mut Doorbell,
    spin: &mut Spin,
    deadline: Option<Instant>,
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<Result<T>>,
) -> Result<Option<T>> {
    if let Poll::Ready(item) = doorbell.poll_once(&mut poll) {
        return item.map(Some);
    }
    // The first ring may be left from the last item. Long work rings again and again, and must not go on here.
    for _ in 0..2 {
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            break;
        }
        let rings = doorbell.ready();
        match spin.until(|| rings.try_recv().ok()).map(|()| doorbell.poll_once(&mut poll)) {
            Some(Poll::Ready(item)) => return item.map(Some),
            Some(Poll::Pending) => {}
            None => break,
        }
    }
    if CancelToken::current().is_none() {
        return blocking(|| doorbell.wait_until(deadline, poll)).transpose();
    }
    let mut wait = Wait::new(|| "the next event of a subscription".into());
    loop {
        let slice_end = Instant::now() + wait.slice()?;
        let until = deadline.map_or(slice_end, |deadline| deadline.min(slice_end));
        let item = doorbell.wait_until(Some(until), &mut poll);
        if item.is_some() || Some(until) == deadline {
            return item.transpose();
        }
    }
}

impl FeedReader {
    #[inline]
    fn keep_alive(&mut self) {
        if let Ok(feed) = &mut self.feed {
            feed.keep_alive();
        }
    }

    /// Polls for a thread that blocks if there is nothing.
    #[inline]
    fn poll_to_block<T>(
        &mut self,
        context: &mut Context<'_>,
        poll: impl FnOnce(&mut Self, &mut Context<'_>) -> Poll<Result<T>>,
    ) -> Poll<Result<T>> {
        let polled = poll(self, context);
        if let (Poll::Pending, Ok(feed)) = (&polled, &self.feed) {
            feed.check_blocking().inspect_err(|error| self.feed = Err(error.clone()))?;
        }
        polled
    }

    fn poll_update(&mut self, context: &mut Context<'_>) -> Poll<Result<Update>> {
        if !self.rest.is_empty() {
            return Poll::Ready(Ok(Update::Changes(std::mem::take(&mut self.rest))));
        }
        let feed = self.feed.as_mut().map_err(|error| Error::clone(error))?;
        Poll::Ready(ready!(feed.poll_update(context)).inspect_err(|error| self.feed = Err(error.clone())))
    }

    #[inline]
    fn poll_event(&mut self, context: &mut Context<'_>) -> Poll<Result<Event>> {
        Poll::Ready(Ok(loop {
            if let Some(event) = self.rest.pop_event() {
                self.keep_alive();
                break event;
            }
            match ready!(self.poll_update(context))? {
                Update::Changes(changes) => self.rest = changes,
                Update::Ready(token) => break Event::Ready(token),
                Update::Commit(token) => break Event::Commit(token),
                Update::Reset => break Event::Reset,
            }
        }))
    }
}

impl Feed for Subscription {
    fn poll_update(&mut self, context: &mut Context<'_>) -> Poll<Result<Update>> {
        self.doorbell.disarm();
        self.reader.poll_update(context)
    }

    fn keep_alive(&mut self) {
        self.reader.keep_alive();
    }

    fn check_blocking(&self) -> Result<()> {
        self.reader.feed.as_ref().map_or(Ok(()), |feed| feed.check_blocking())
    }
}

impl Iterator for Subscription {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Result<Event>> {
        self.reader.feed.is_ok().then(|| self.recv())
    }
}

impl futures_core::Stream for Subscription {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Event>>> {
        if self.reader.feed.is_err() {
            return Poll::Ready(None);
        }
        self.doorbell.disarm();
        self.reader.poll_event(context).map(Some)
    }
}

impl std::fmt::Debug for Subscription {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}

#[test]
fn a_wait_ends_at_its_deadline_though_the_feed_keeps_working() {
    let (deadline, mut polls_past_it) = (Instant::now() + Duration::from_millis(20), 0);
    let work = |context: &mut Context<'_>| {
        polls_past_it += u32::from(Instant::now() > deadline);
        assert!(polls_past_it < 5);
        context.waker().wake_by_ref();
        Poll::<Result<()>>::Pending
    };
    assert_eq!(wait_until(&mut Doorbell::default(), &mut Spin::default(), Some(deadline), work), Ok(None));
}
