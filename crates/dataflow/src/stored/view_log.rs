//! The log of a stored view, as its table folds it.
//!
//! Other processes write that log too, and one may be behind this one. So a follower is given only whole moves from one
//! position that this process has checked to the next. If the view gets another log, its followers are reset.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;

use keyfold_log::{
    Error, Files, Follower, Log, Position, Record, Reset, Result, Settings, Step, Wakers, Writer,
};
use parking_lot::Mutex;

#[derive(Clone)]
pub(super) struct ViewLog(pub(super) Arc<Published>);

pub(super) struct Published {
    pub(super) name: String,
    pub(super) id: u128,
    pub(super) cache_dir: Option<PathBuf>,
    pub(super) files: Files,
    /// The log and its last checked position, or else why there is none.
    pub(super) latest: Mutex<Result<(Arc<dyn Log>, Position)>>,
    pub(super) followers: Wakers,
    /// What a follower has failed with, until the view has seen to it.
    pub(super) trouble: Mutex<Option<Error>>,
    pub(super) wants_checkpoint: AtomicBool,
    /// Has the view advance soon.
    pub(super) waker: Waker,
}

struct ViewFollower {
    published: Arc<Published>,
    inner: Box<dyn Follower>,
    /// The id of the log that `inner` follows.
    log_id: u128,
    position: Position,
    /// Whether `inner` has found `position` in its log.
    is_checked: bool,
    /// Where the move that is under way ends.
    target: Option<Position>,
    is_asked: bool,
    waker: Option<Arc<Waker>>,
}

impl Published {
    pub(super) fn publish(&self, next: Result<(Arc<dyn Log>, Position)>) {
        let mut latest = self.latest.lock();
        let is_same = latest.as_ref().is_ok_and(|(_, last)| next.as_ref().is_ok_and(|(_, end)| end == last));
        *latest = next;
        drop(latest);
        if !is_same {
            self.followers.wake_all();
        }
    }

    fn log(&self) -> Result<Arc<dyn Log>> {
        self.latest.lock().clone().map(|(log, _)| log)
    }

    /// A log that cannot be read is replaced, so to its readers that is an outage.
    fn outage(&self, cause: Error) -> Error {
        if matches!(cause, Error::Interrupted(_) | Error::Unavailable(_)) {
            return cause;
        }
        let message = format!("the view {:?} is being repaired: {cause}", self.name);
        *self.trouble.lock() = Some(cause);
        self.waker.wake_by_ref();
        Error::Unavailable(message)
    }
}

impl Log for ViewLog {
    fn name(&self) -> &str {
        &self.0.name
    }

    /// That of the view, which stays when the id in its positions changes.
    fn id(&self) -> Result<u128> {
        Ok(self.0.id)
    }

    fn settings(&self) -> Settings {
        Settings::default()
    }

    fn size(&self) -> Result<Option<u64>> {
        self.0.log()?.size().map_err(|cause| self.0.outage(cause))
    }

    fn writer(&self) -> Result<Arc<dyn Writer>> {
        Err(Error::Invalid(format!("{:?} is a view, so it cannot be written", self.0.name)))
    }

    fn follow(&self, from: Option<&Position>, _: Option<&[u32]>) -> Result<Box<dyn Follower>> {
        let (log, end) = self.0.latest.lock().clone()?;
        let inner = log.follow(from, None).map_err(|cause| self.0.outage(cause))?;
        Ok(Box::new(ViewFollower {
            published: Arc::clone(&self.0),
            log_id: end.log_id,
            position: inner.position().clone(),
            inner,
            is_checked: false,
            target: None,
            is_asked: true,
            waker: None,
        }))
    }

    fn compact(&self) -> Result<()> {
        self.0.wants_checkpoint.store(true, Ordering::Release);
        self.0.log()?.compact()
    }

    fn verify(&self) -> Result<()> {
        self.0.log()?.verify()
    }

    fn cache_dir(&self) -> Option<PathBuf> {
        self.0.cache_dir.clone()
    }

    fn files(&self) -> Files {
        self.0.files.clone()
    }
}

impl ViewFollower {
    fn step(&mut self, log: &dyn Log, end: Position, sink: &mut dyn FnMut(Record<'_>)) -> Result<Step> {
        if end.log_id != self.log_id {
            (self.inner, self.log_id) = (log.follow(None, None)?, end.log_id);
            return Ok(self.reset(Reset::OtherHistory));
        }
        let target = match &self.target {
            Some(target) => target,
            None if self.position == end || self.is_checked && self.position.covers(&end) => {
                return Ok(if std::mem::take(&mut self.is_asked) { Step::CaughtUp } else { Step::Idle });
            }
            None => {
                self.inner.catch_up()?;
                self.target.insert(end)
            }
        };
        let step = self.inner.poll(sink)?;
        Ok(match (step, self.inner.position().covers(target)) {
            (Step::Reset(reason), _) => self.reset(reason),
            (Step::More, _) | (Step::Commit, false) => Step::More,
            (Step::Commit | Step::CaughtUp | Step::Idle, true) => {
                (self.position, self.is_checked, self.target) = (self.inner.position().clone(), true, None);
                Step::Commit
            }
            (Step::CaughtUp | Step::Idle, false) => {
                return Err(Error::Invalid("its log has lost its end".into()));
            }
        })
    }

    fn reset(&mut self, reason: Reset) -> Step {
        self.position = self.inner.position().clone();
        (self.is_checked, self.target, self.is_asked) = (true, None, true);
        Step::Reset(reason)
    }
}

impl Follower for ViewFollower {
    fn poll(&mut self, sink: &mut dyn FnMut(Record<'_>)) -> Result<Step> {
        let (log, end) = self.published.latest.lock().clone()?;
        self.step(&*log, end, sink).map_err(|cause| self.published.outage(cause))
    }

    fn position(&self) -> &Position {
        &self.position
    }

    fn catch_up(&mut self) -> Result<()> {
        self.is_asked = true;
        Ok(())
    }

    fn set_waker(&mut self, waker: Waker) -> Result<()> {
        self.waker.insert(self.published.followers.register(waker)).wake_by_ref();
        Ok(())
    }

    fn lag(&self) -> u64 {
        self.target
            .as_ref()
            .map_or(0, |target| target.offset(0).saturating_sub(self.inner.position().offset(0)))
    }
}
