//! Hands blocking work from tokio's workers to keyfold's pools.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use keyfold_runtime::{CancelToken, Job, Pool, Queue, cores};
use keyfold_store::Cost;
use keyfold_table::{Result, catch_panic};

/// One table's queues, or the store's. Work waits only behind that of its own table and cost.
#[derive(Clone)]
pub(crate) struct Workers(Arc<[Queue; 3]>);

/// A handle that does not keep its [`Workers`].
#[derive(Default)]
pub(super) struct WeakWorkers(Weak<[Queue; 3]>);

impl WeakWorkers {
    pub(super) fn upgrade(&self) -> Option<Workers> {
        self.0.upgrade().map(Workers)
    }
}

impl Workers {
    pub(crate) fn new() -> Self {
        let reading = || Queue::narrow(Pool::scans(), 2 * cores());
        Self([Queue::narrow(Pool::calls(), 2 * cores()), reading(), reading()].into())
    }

    /// For SQL. Long queries may take an eighth of their pool, which leaves the rest to those on other tables.
    pub(crate) fn for_sql() -> Self {
        let reading = Queue::narrow(Pool::statements(), 4 * cores());
        Self([Queue::new(Pool::calls()), reading.clone(), reading].into())
    }

    pub(super) fn downgrade(&self) -> WeakWorkers {
        WeakWorkers(Arc::downgrade(&self.0))
    }

    /// Runs `work` on a thread that may block. Dropping the future cancels it.
    pub(crate) fn run<T, W>(&self, cost: Cost, token: CancelToken, work: W) -> Running<T>
    where
        T: Send + 'static,
        W: FnOnce() -> Result<T> + Send + 'static,
    {
        let (inside, in_use) = (token.clone(), self.clone());
        let job = self.0[cost as usize].spawn(move || {
            let _in_use = in_use;
            inside.run(|| catch_panic("the server", work))
        });
        Running { job: Some(job), token }
    }

    /// Drops `held` on another thread, since it may be the last to hold a table's old rows or a query's state.
    pub(crate) fn discard(&self, held: impl Send + 'static) {
        self.0[Cost::Brief as usize].push(move || drop(held));
    }
}

/// Work that has been handed to a pool.
pub(crate) struct Running<T> {
    job: Option<Job<Result<T>>>,
    token: CancelToken,
}

impl<T> Future for Running<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        Pin::new(self.job.as_mut().expect("it is taken only when dropped")).poll(context)
    }
}

impl<T> Drop for Running<T> {
    fn drop(&mut self) {
        self.token.cancel();
        self.job.take().map(Job::withdraw);
    }
}
