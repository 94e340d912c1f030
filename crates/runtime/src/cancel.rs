//! Ending a blocking call from outside.
//!
//! The token goes with the thread, so that it reaches the lock or the broker that a call waits for through
//! interfaces that do not mention it.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// Lets the blocking calls inside [`run`](Self::run) be cancelled, or gives them a deadline. Cancelling one clone
/// cancels them all.
#[derive(Clone, Default)]
pub struct CancelToken {
    is_cancelled: Arc<AtomicBool>,
    pub(crate) deadline: Option<Instant>,
    on_wait: Option<Arc<WaitHook>>,
    /// The callers whose work is being done together, if that is what this token is for.
    callers: Option<Arc<[CancelToken]>>,
}

type WaitHook = dyn Fn(&str) + Send + Sync;

/// Why a call ended early. It has what the call was waiting for, if it was.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Interrupted {
    /// Its token was cancelled.
    #[error("the call was cancelled{}", during(.0))]
    Cancelled(Option<String>),
    /// Its token's deadline passed.
    #[error("the time allowed ran out{}", during(.0))]
    TimedOut(Option<String>),
}

fn during(awaited: &Option<String>) -> String {
    awaited.as_ref().map_or(String::new(), |awaited| format!(" while waiting for {awaited}"))
}

thread_local! {
    static CURRENT: RefCell<Option<CancelToken>> = const { RefCell::new(None) };
}

impl CancelToken {
    /// A token with no deadline.
    pub fn new() -> Self {
        Self::default()
    }

    /// A token for work that is done for all of `callers` at once. It ends once they have all given up, and tells
    /// each of them of a long wait.
    pub fn for_all(callers: impl IntoIterator<Item = Self>) -> Self {
        Self { callers: Some(callers.into_iter().collect()), ..Self::default() }
    }

    /// A token that ends with this thread's, or else after `timeout`. It limits one step of a longer call.
    pub fn child_with_timeout(timeout: Duration) -> Self {
        Self::for_all([Self::current().unwrap_or_default()]).timeout(timeout)
    }

    /// The same token, with a deadline that is `timeout` from now.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { deadline: Instant::now().checked_add(timeout), ..self }
    }

    /// The same token, which tells `hook` what a call is waiting for once that has taken a second.
    #[must_use]
    pub fn on_wait(self, hook: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { on_wait: Some(Arc::new(hook)), ..self }
    }

    /// Makes the calls that run under it fail soon. A write that is past its point of no return still succeeds.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Release);
    }

    /// Runs `calls` on this thread, under this token and no other.
    pub fn run<T>(&self, calls: impl FnOnce() -> T) -> T {
        run_under(Some(self.clone()), calls)
    }

    /// The token that this thread runs under, to be handed to the threads that help it.
    pub fn current() -> Option<Self> {
        CURRENT.with_borrow(Clone::clone)
    }

    /// Fails once it has been cancelled, or its deadline has passed.
    #[inline]
    pub fn check(&self) -> Result<(), Interrupted> {
        self.check_awaiting(|| None)
    }

    #[inline]
    pub(crate) fn check_awaiting(&self, awaited: impl FnOnce() -> Option<String>) -> Result<(), Interrupted> {
        let have_all_left = |callers: &[Self]| callers.iter().all(Self::has_ended);
        if self.is_cancelled.load(Ordering::Acquire) || self.callers.as_deref().is_some_and(have_all_left) {
            Err(Interrupted::Cancelled(awaited()))
        } else if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            Err(Interrupted::TimedOut(awaited()))
        } else {
            Ok(())
        }
    }

    fn has_ended(&self) -> bool {
        self.check().is_err()
    }

    pub(crate) fn report_wait(&self, awaited: &str) {
        self.on_wait.iter().for_each(|hook| hook(awaited));
        self.callers.iter().flat_map(|callers| &**callers).for_each(|caller| caller.report_wait(awaited));
    }
}

impl std::fmt::Debug for CancelToken {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("CancelToken").field(&self.check()).finish()
    }
}

/// Checks this thread's token, if it has one. Long work calls this every millisecond or so.
#[inline]
pub fn check_cancelled() -> Result<(), Interrupted> {
    CURRENT.with_borrow(|token| token.as_ref().map_or(Ok(()), CancelToken::check))
}

/// Runs `work` under no token, because others depend on it or it must not be left half done.
pub fn uncancelled<T>(work: impl FnOnce() -> T) -> T {
    run_under(None, work)
}

fn run_under<T>(token: Option<CancelToken>, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<CancelToken>);

    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.replace(self.0.take());
        }
    }

    let _restore = Restore(CURRENT.replace(token));
    work()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shared_work_goes_on_while_anyone_wants_it() {
        let callers = [CancelToken::new(), CancelToken::new().timeout(Duration::ZERO)];
        let shared = CancelToken::for_all(callers.clone());
        assert_eq!(shared.check(), Ok(()));
        callers[0].cancel();
        assert_eq!(shared.check(), Err(Interrupted::Cancelled(None)));
    }

    #[test]
    fn a_token_covers_only_what_runs_under_it() {
        let token = CancelToken::new();
        token.clone().cancel();
        token.run(|| {
            assert_eq!(uncancelled(check_cancelled), Ok(()));
            assert_eq!(check_cancelled(), Err(Interrupted::Cancelled(None)));
        });
        assert_eq!(check_cancelled(), Ok(()));
    }
}
