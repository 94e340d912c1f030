//! Moves a fold forward: for a caller who waits for something, or else as a task on a shared pool.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};

use keyfold_log::{Position, Step};
use keyfold_runtime::{Next, Task, Wait, blocking, check_cancelled, uncancelled};
use parking_lot::Mutex;

use crate::checkpoint::{Merge, PendingCheckpoint};
use crate::event_count::EventCount;
use crate::fold::{FOLD, Fold, SLICE, Shown};
use crate::log_wait::LogWait;
use crate::pace::Pace;
use crate::table_log::TableLog;
use crate::waking_mutex::{WakingGuard, WakingMutex};
use crate::{Error, ErrorKind, IndexDefinition, IndexStatus, Result, TableOptions, catch_panic};

const INDEX_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// How far a table is from its log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// How many offsets it is known to be behind.
    pub lag: u64,
    /// For how long the log has been out of reach, and why. Reads meanwhile give the rows from before.
    pub outage: Option<(Duration, Error)>,
}

#[derive(Default)]
struct Health {
    lag: u64,
    outage: Option<(Instant, Error)>,
}

pub(crate) struct Driver {
    pub(crate) source: Arc<TableLog>,
    pub(crate) shown: Arc<Shown>,
    /// Whoever needs progress takes this and folds, so a writer waits for no other thread.
    fold: WakingMutex<DrivenFold>,
    task: Waker,
    health: Mutex<Health>,
    /// Twice the number of requests for a catch-up that have been made of the log, plus one during a request.
    requests: AtomicU64,
    is_following: AtomicBool,
    is_closed: AtomicBool,
}

/// What the fold's lock guards.
struct DrivenFold {
    fold: Fold,
    pace: Pace,
    /// The last request for a catch-up that was not interrupted: the value of `requests` during it, and either
    /// how many catch-ups had been proven before it or why it failed.
    last_request: (u64, Result<u64>),
}

thread_local! {
    /// How many folds this thread has locked.
    static LOCKED_FOLDS: Cell<usize> = const { Cell::new(0) };
}

/// Whether this thread is inside a fold, as it is when a fold wakes a subscriber.
pub(crate) fn is_inside_fold() -> bool {
    LOCKED_FOLDS.get() > 0
}

/// The locked fold. Unlocking it wakes the task, if what the holder did has made the task's alarm too late.
pub(crate) struct FoldGuard<'a> {
    driver: &'a Driver,
    driven: WakingGuard<'a, DrivenFold>,
}

impl Driver {
    /// Folds until the first catch-up.
    pub(crate) fn open(source: TableLog, options: &TableOptions) -> Result<Arc<Self>> {
        let source = Arc::new(source);
        let fold = Fold::new(Arc::clone(&source), options)?;
        let driver = Arc::new_cyclic(|own: &Weak<Self>| Self {
            task: {
                let task = Task::new(&source.steps, own.clone());
                source.events.set_task(task.clone());
                task.waker()
            },
            source,
            shown: Arc::clone(&fold.shown),
            fold: WakingMutex::new(DrivenFold { fold, pace: Pace::new(), last_request: (0, Ok(0)) }),
            health: Mutex::default(),
            requests: 0.into(),
            is_following: false.into(),
            is_closed: false.into(),
        });
        driver.drive(None, |fold| fold.catch_ups > 0)?;
        Ok(driver)
    }

    pub(crate) fn events(&self) -> &EventCount {
        &self.source.events
    }

    /// Has the task follow the log from now on.
    pub(crate) fn follow(&self) {
        if !self.is_following() && !self.is_following.swap(true, Ordering::AcqRel) {
            self.task.wake_by_ref();
        }
    }

    #[inline]
    pub(crate) fn is_following(&self) -> bool {
        self.is_following.load(Ordering::Acquire)
    }

    pub(crate) fn status(&self) -> Status {
        let health = self.health.lock();
        Status {
            lag: health.lag,
            outage: health.outage.clone().map(|(since, error)| (since.elapsed(), error)),
        }
    }

    pub(crate) fn catch_up(&self) -> Result<()> {
        let proven = self.request_catch_up(false)?;
        self.drive(None, |fold| fold.catch_ups > proven)
    }

    /// The same for a writer that has just locked the log, and so need not first look for an outage.
    pub(crate) fn catch_up_as_writer(&self) -> Result<()> {
        let proven = self.request_catch_up(true)?;
        self.drive(None, |fold| fold.catch_ups > proven)
    }

    /// Returns how many catch-ups were proven before the one that covers this call. Asking a remote log can take
    /// seconds, so callers that arrive together share one request, or its failure.
    fn request_catch_up(&self, is_log_up: bool) -> Result<u64> {
        let arrival = self.requests.load(Ordering::SeqCst);
        let mut fold = loop {
            let mut fold = self.lock(None)?;
            self.take_up_next_indexes(&mut fold);
            // A step finds an outage, a table that has stopped or must be rebuilt, and the proof of an earlier request.
            let awaits_proof = fold.driven.last_request.1 == Ok(fold.catch_ups);
            let needs_step = !is_log_up || awaits_proof || !fold.is_sound();
            let step = if needs_step { self.step_fold(&mut fold) } else { Ok(Step::Idle) };
            let is_outage = step.is_err();
            step.or_else(ignore_outage)?;
            let earlier = match &fold.driven.last_request {
                // One that was under way on arrival may have missed a commit, so only its failure counts.
                (number, Ok(proven)) if *number > arrival => return Ok(*proven),
                (number, Err(error)) if *number >= arrival => return Err(error.clone()),
                (_, Ok(proven)) if fold.catch_ups == *proven && !is_outage => *proven,
                _ => break fold,
            };
            // Asking again would put off the proof that others wait for, and a stream of callers would starve.
            drop(fold);
            self.drive(None, |fold| fold.catch_ups > earlier)?;
        };
        let number = self.requests.fetch_add(1, Ordering::SeqCst) + 1;
        let outcome = fold.ask_to_catch_up().map(|()| fold.catch_ups);
        self.requests.fetch_add(1, Ordering::SeqCst);
        if !outcome.as_ref().is_err_and(Error::is_interruption) {
            fold.driven.last_request = (number, outcome.clone());
            if outcome.is_err() {
                // A step notes an outage, and stops the table for anything worse.
                self.step_fold(&mut fold).or_else(ignore_outage)?;
            }
        }
        outcome
    }

    pub(crate) fn wait_for(&self, position: &Position, timeout: Duration) -> Result<()> {
        let mut wanted = position.clone();
        if let Some(folded) = &self.source.partitions {
            let others = (0..).zip(&mut wanted.offsets).filter(|(partition, _)| !folded.contains(partition));
            others.for_each(|(_, offset)| *offset = 0);
        }
        let mut is_foreign = false;
        self.drive(Instant::now().checked_add(timeout), |fold| {
            fold.current().is_some_and(|snapshot| {
                is_foreign = snapshot.position().log_id != wanted.log_id;
                is_foreign || snapshot.position().covers(&wanted)
            })
        })?;
        if is_foreign {
            let name = self.source.log.name();
            return Err(Error::invalid(format!(
                "the position is not from {name:?}, or it has been made again"
            )));
        }
        Ok(())
    }

    /// Folds until `is_done`. With a deadline it rides out an outage until then; without, it reports one.
    fn drive(&self, deadline: Option<Instant>, mut is_done: impl FnMut(&mut Fold) -> bool) -> Result<()> {
        let mut wait = LogWait::new(&*self.source.log);
        loop {
            let seen = self.events().count();
            let mut fold = self.lock(deadline)?;
            let step = self.step_fold(&mut fold);
            if is_done(&mut fold) && !self.source.is_damaged() {
                return Ok(());
            }
            let step = if deadline.is_some() { step.or_else(ignore_outage) } else { step }?;
            let obstacle = (step == Step::Idle && fold.watch_log()?).then(|| fold.waiting_for());
            drop(fold);
            let left = self.time_left(deadline)?;
            match obstacle {
                Some(obstacle) => wait.block(self.events(), seen, left, obstacle)?,
                None => check_cancelled()?,
            }
        }
    }

    fn time_left(&self, deadline: Option<Instant>) -> Result<Duration> {
        let left =
            deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        if left.is_zero() {
            let message = format!("{:?} did not reach the position in time", self.source.log.name());
            return Err(Error::new(ErrorKind::TimedOut, message));
        }
        Ok(left)
    }

    /// Waits for the fold's lock. A deadline is noticed only after a slice of the wait, which outlasts an ordinary
    /// step of another thread.
    pub(crate) fn lock(&self, deadline: Option<Instant>) -> Result<FoldGuard<'_>> {
        if let Some(driven) = self.fold.try_lock() {
            return Ok(self.guard(driven));
        }
        let mut wait = Wait::new(|| {
            let name = self.source.log.name();
            match self.requests.load(Ordering::SeqCst) % 2 {
                1 => format!("the log of the table {name:?} to say where it ends"),
                _ => format!("the table {name:?}, which is applying other changes"),
            }
        });
        loop {
            if let Some(driven) = self.fold.try_lock_for(wait.slice()?) {
                return Ok(self.guard(driven));
            }
            self.time_left(deadline)?;
        }
    }

    fn guard<'a>(&'a self, driven: WakingGuard<'a, DrivenFold>) -> FoldGuard<'a> {
        LOCKED_FOLDS.set(LOCKED_FOLDS.get() + 1);
        FoldGuard { driver: self, driven }
    }

    fn step_fold(&self, fold: &mut Fold) -> Result<Step> {
        let step = fold.step();
        if !step.as_ref().is_err_and(Error::is_interruption) {
            let (lag, mut health) = (fold.lag(), self.health.lock());
            let since = health.outage.take().map(|(since, _)| since);
            health.lag = lag;
            health.outage =
                step.as_ref().err().map(|error| (since.unwrap_or_else(Instant::now), error.clone()));
        }
        step
    }

    /// Locks the fold, once its subscribers have been told of every row that had expired before this call.
    pub(crate) fn expire_and_lock(&self) -> Result<FoldGuard<'_>> {
        let (horizon, mut wait) = (self.source.horizon(), None);
        let describe = || format!("the search for expired rows of the table {:?}", self.source.log.name());
        loop {
            let seen = self.events().count();
            let mut fold = self.lock(None)?;
            if fold.expire_rows(horizon)? {
                return Ok(fold);
            }
            drop(fold);
            self.events().wait(seen, Duration::MAX, wait.get_or_insert_with(|| Wait::new(describe)))?;
        }
    }

    /// Merges the checkpoint into one run, where the table has checkpoints at all. The caller waits for the
    /// folder's lock, so that no thread of a pool does, and writers go on meanwhile.
    pub(crate) fn compact(&self) -> Result<()> {
        let Some(folder) = &self.source.checkpoints else { return Ok(()) };
        let (mut lock, mut pending) = (Some(folder.lock(&*self.source.log)?), None);
        self.drive(None, |fold| {
            pending = pending.take().or_else(|| fold.compact(&mut lock));
            pending.is_some()
        })?;
        match pending.map(|pending| self.wait_for_checkpoint(&pending)).transpose()? {
            Some(false) => self.compact(),
            _ => Ok(()),
        }
    }

    /// Returns false if a rebuild has abandoned it.
    fn wait_for_checkpoint(&self, pending: &PendingCheckpoint) -> Result<bool> {
        let mut wait = Wait::new(|| format!("the checkpoint of the table {:?}", self.source.log.name()));
        loop {
            let seen = self.events().count();
            match pending.outcome() {
                // It was not the caller who gave up.
                Some(Err(error)) if error.is_interruption() => return Ok(false),
                Some(outcome) => return outcome.map(|_| true),
                None => self.events().wait(seen, Duration::MAX, &mut wait)?,
            }
        }
    }

    pub(crate) fn set_indexes(&self, indexes: &[IndexDefinition]) -> Result<()> {
        if self.lock(None)?.set_indexes(indexes) {
            self.task.wake_by_ref();
        }
        Ok(())
    }

    fn take_up_next_indexes(&self, fold: &mut Fold) {
        let next = self.source.next_indexes.lock().take();
        if next.is_some_and(|indexes| fold.set_indexes(&indexes)) {
            self.task.wake_by_ref();
        }
    }

    pub(crate) fn indexes(&self) -> Result<Vec<IndexStatus>> {
        Ok(self.lock(None)?.index_statuses())
    }

    pub(crate) fn wait_for_indexes(&self) -> Result<()> {
        self.lock(None)?.hasten_indexes();
        let mut wait = Wait::new(|| format!("the indexes of the table {:?}", self.source.log.name()));
        let pending = loop {
            let seen = self.events().count();
            let mut fold = self.lock(None)?;
            let step = self.step_fold(&mut fold).or_else(ignore_outage)?;
            fold.maintain();
            if fold.has_built_indexes()? {
                fold.save_at_once(Merge::BySize);
                break fold.pending_checkpoint();
            }
            drop(fold);
            match step {
                // Nothing tells of another process's checkpoint, or of the end of a delay.
                Step::Idle => self.events().wait(seen, INDEX_POLL_INTERVAL, &mut wait)?,
                _ => check_cancelled()?,
            }
        };
        pending.map_or(Ok(()), |pending| self.wait_for_checkpoint(&pending).map(drop))
    }

    /// Leaves a checkpoint that is as recent as is worthwhile. Failing costs the next open some time.
    pub(crate) fn save(&self) {
        blocking(|| {
            uncancelled(|| {
                let lock = || self.guard(self.fold.lock());
                let finish_checkpoint = || {
                    let pending = lock().pending_checkpoint();
                    pending.inspect(|pending| pending.finish());
                };
                // A program that is about to exit must not wait for a whole table to be indexed.
                lock().put_off_index_build();
                finish_checkpoint();
                // The first round may only store in haste what has spilled. The second stores that by column.
                for _ in 0..2 {
                    lock().save_at_once(Merge::BySize);
                    finish_checkpoint();
                }
            })
        });
    }

    /// Ends the task, and saves.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, Ordering::Release);
        self.save();
    }

    /// One slice of the task's work on a table that follows its log.
    fn follow_log(&self, DrivenFold { fold, pace, .. }: &mut DrivenFold) -> Result<Next> {
        let start = Instant::now();
        loop {
            let step = self.step_fold(fold);
            let is_outage = step.is_err();
            let is_idle = match step {
                Err(error) if error.is_interruption() => true,
                step => step.or_else(ignore_outage)? == Step::Idle,
            };
            let is_watching = if is_idle { fold.watch_log() } else { Ok(false) };
            if is_outage {
                fold.maintain();
            }
            let now = Instant::now();
            pace.keep_up_with(fold);
            pace.tick(fold, now);
            // No wake-up can be relied on in an outage, or if the system has no watches left.
            if is_outage || is_watching.is_err() {
                pace.quicken();
            }
            // Whatever made this fail, the next step meets too, or else the next tick tries again.
            let expired = fold.expire_rows(if is_idle { i64::MAX } else { fold.horizon_of_last_record() });
            if is_watching.unwrap_or(true) {
                let alarm = pace.alarm(fold, now);
                return Ok(Next::At(if expired.is_ok() { alarm } else { pace.next_tick() }));
            }
            if now - start >= SLICE {
                return Ok(Next::Again);
            }
        }
    }
}

impl keyfold_runtime::Step for Driver {
    fn step(&self) -> Next {
        let Some(driven) = self.fold.try_lock_or_wake(&self.task) else { return Next::WhenWoken };
        let mut fold = self.guard(driven);
        if self.is_closed.load(Ordering::Acquire) {
            return Next::Done;
        }
        let stepped = catch_panic(FOLD, || {
            self.take_up_next_indexes(&mut fold);
            let next = if self.is_following() {
                self.follow_log(&mut fold.driven)?
            } else {
                fold.maintain();
                Next::WhenWoken
            };
            Ok(if fold.backfill_indexes() { Next::Again } else { next })
        });
        stepped.unwrap_or_else(|error| {
            fold.stop(error);
            Next::Done
        })
    }
}

impl FoldGuard<'_> {
    /// Call it when a subscriber has joined, which may stall at once.
    pub(crate) fn quicken_ticks(&mut self) {
        if self.driven.pace.quicken() {
            self.driver.task.wake_by_ref();
        }
    }
}

impl Drop for FoldGuard<'_> {
    fn drop(&mut self) {
        LOCKED_FOLDS.set(LOCKED_FOLDS.get() - 1);
        let DrivenFold { fold, pace, .. } = &mut *self.driven;
        if self.driver.is_following() && pace.keep_up_with(fold) {
            self.driver.task.wake_by_ref();
        }
    }
}

impl Deref for FoldGuard<'_> {
    type Target = Fold;

    fn deref(&self) -> &Fold {
        &self.driven.fold
    }
}

impl DerefMut for FoldGuard<'_> {
    fn deref_mut(&mut self) -> &mut Fold {
        &mut self.driven.fold
    }
}

fn ignore_outage(error: Error) -> Result<Step> {
    if error.kind() == ErrorKind::Unavailable { Ok(Step::Idle) } else { Err(error) }
}
