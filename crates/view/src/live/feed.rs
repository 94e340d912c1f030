//! One subscriber of a live query. It follows a table's rules for snapshots and slow subscribers, but a poll that finds
//! it needs a copy of the result is made again on a pool.
//!
//! The whole poll moves, since a copy must be taken up before the query commits again, and the query waits for no reader.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use keyfold_log::Position;
use keyfold_runtime::{Budget, Job, Queue};
use keyfold_table::watch::{Feed, Origin, SubscriberId, Version};
use keyfold_table::{Result, Subscription, Token, Update, WatchOptions};

use super::query::LiveQuery;

pub(super) struct GroupFeed {
    /// `None` while `job` has it.
    subscription: Option<Subscription>,
    job: Option<Job<(Subscription, Poll<Result<Update>>)>>,
    origin: Arc<GroupOrigin>,
    copies: Queue,
    /// The last commit that it has given.
    told: Option<Token>,
}

struct GroupOrigin {
    query: Arc<LiveQuery>,
    /// Set by the poll that finds the need, and cleared by the one on the pool.
    needs_copy: AtomicBool,
}

impl GroupFeed {
    /// Adds a subscriber to `query`, whose snapshot holds `position`. Later copies are made in `copies`.
    pub(super) fn join(
        query: &Arc<LiveQuery>,
        position: &Position,
        options: &WatchOptions,
        copies: &Queue,
    ) -> Result<Subscription> {
        let origin = Arc::new(GroupOrigin { query: Arc::clone(query), needs_copy: AtomicBool::new(false) });
        let subscription = Some(
            query.with_current(Some(position), |listing, set| set.join(options, listing, origin.clone()))?,
        );
        Ok(Subscription::new(Self { subscription, job: None, origin, copies: copies.clone(), told: None }))
    }

    fn poll_here_or_on_pool(&mut self, context: &mut Context<'_>) -> Poll<Result<Update>> {
        loop {
            if let Some(job) = &mut self.job {
                let (subscription, polled) = ready!(Pin::new(job).poll(context));
                (self.subscription, self.job) = (Some(subscription), None);
                if polled.is_ready() {
                    return polled;
                }
            }
            let polled = self.subscription.as_mut().expect("no job has it").poll_update(context);
            let Some(mut subscription) = self.subscription.take_if(|_| self.origin.needs_copy.load(Relaxed))
            else {
                if let (Poll::Pending, Some(told)) = (&polled, &self.told) {
                    self.origin.query.note_drained(told.position());
                }
                return polled;
            };
            let (origin, waker) = (Arc::clone(&self.origin), context.waker().clone());
            self.job = Some(self.copies.spawn(move || {
                let polled = subscription.poll_update(&mut Context::from_waker(&waker));
                origin.needs_copy.store(false, Relaxed);
                (subscription, polled)
            }));
        }
    }
}

impl Feed for GroupFeed {
    fn poll_update(&mut self, context: &mut Context<'_>) -> Poll<Result<Update>> {
        let update = ready!(self.poll_here_or_on_pool(context))?;
        if let Update::Ready(token) | Update::Commit(token) = &update {
            self.told = Some(token.clone());
        }
        Poll::Ready(Ok(update))
    }

    fn keep_alive(&mut self) {
        self.subscription.iter_mut().for_each(Subscription::keep_alive);
    }
}

impl Drop for GroupFeed {
    fn drop(&mut self) {
        self.job.take().map(Job::withdraw);
    }
}

impl Origin for GroupOrigin {
    fn poll_current(&self, _: &mut Context<'_>, meanwhile: &dyn Fn()) -> Poll<Result<Arc<dyn Version>>> {
        self.query.check()?;
        if !self.needs_copy.swap(true, Relaxed) {
            return Poll::Pending;
        }
        Poll::Ready(self.query.with_current(None, |listing, _| {
            meanwhile();
            listing as _
        }))
    }

    fn budget(&self) -> &Budget {
        &self.query.budget
    }

    fn leave(&self, id: SubscriberId) {
        self.query.leave(id);
    }
}
