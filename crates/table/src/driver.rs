//! Moves a fold forward: for a caller who waits for something, or on a thread of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use keyfold_log::{Position, Step};
use parking_lot::{Mutex, MutexGuard};

use crate::checkpoint::Merge;
use crate::event_count::EventCount;
use crate::fold::{FOLD, Fold, Shown};
use crate::table_log::{POLL_INTERVAL, TableLog};
use crate::{Error, ErrorKind, Result, TableOptions, catch_panic};

/// Under steady small writes, how long a checkpoint may be put off.
const SAVE_INTERVAL: Duration = Duration::from_secs(60);

/// Rows that fall due within this time of each other expire in one commit.
const EXPIRY_GRAIN: Duration = Duration::from_millis(10);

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
    pub(crate) fold: Mutex<Fold>,
    pub(crate) bell: Arc<EventCount>,
    health: Mutex<Health>,
    is_closing: AtomicBool,
}

impl Driver {
    /// Folds until the first catch-up.
    pub(crate) fn open(source: TableLog, options: &TableOptions) -> Result<Self> {
        let (source, bell) = (Arc::new(source), Arc::new(EventCount::default()));
        let fold = Fold::new(Arc::clone(&source), Arc::clone(&bell), options)?;
        let (shown, fold) = (Arc::clone(&fold.shown), Mutex::new(fold));
        let driver = Self { source, shown, fold, bell, health: Mutex::default(), is_closing: false.into() };
        driver.drive(None, |fold| fold.catch_ups > 0)?;
        Ok(driver)
    }

    pub(crate) fn catch_up(&self) -> Result<()> {
        let proven = {
            let mut fold = self.fold.lock();
            // A table that has stopped, or must be rebuilt, finds that out here.
            self.step(&mut fold).or_else(ignore_outage)?;
            fold.ask_to_catch_up()?;
            fold.catch_ups
        };
        self.drive(None, |fold| fold.catch_ups > proven)
    }

    pub(crate) fn wait_for(&self, position: &Position, timeout: Option<Duration>) -> Result<()> {
        let mut wanted = position.clone();
        if let Some(folded) = &self.source.partitions {
            let others = (0..).zip(&mut wanted.offsets).filter(|(partition, _)| !folded.contains(partition));
            others.for_each(|(_, offset)| *offset = 0);
        }
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut is_foreign = false;
        self.drive(deadline, |fold| {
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
    fn drive(&self, deadline: Option<Instant>, mut is_done: impl FnMut(&Fold) -> bool) -> Result<()> {
        loop {
            let heard = self.bell.rings();
            let mut fold = self.fold.lock();
            let step = self.step(&mut fold);
            if is_done(&fold) && !self.source.is_damaged() {
                return Ok(());
            }
            let step = if deadline.is_some() { step.or_else(ignore_outage) } else { step }?;
            let must_wait = step == Step::Idle && fold.watch_log()?;
            drop(fold);
            let left =
                deadline.map_or(POLL_INTERVAL, |deadline| deadline.saturating_duration_since(Instant::now()));
            if left.is_zero() {
                let message = format!("{:?} did not reach the position in time", self.source.log.name());
                return Err(Error::new(ErrorKind::TimedOut, message));
            }
            if must_wait {
                self.bell.wait(heard, left.min(POLL_INTERVAL));
            }
        }
    }

    fn step(&self, fold: &mut Fold) -> Result<Step> {
        let step = fold.step();
        let mut health = self.health.lock();
        let since = health.outage.take().map(|(since, _)| since);
        health.lag = fold.lag();
        health.outage = step.as_ref().err().map(|error| (since.unwrap_or_else(Instant::now), error.clone()));
        step
    }

    /// Locks the fold, once its subscribers have been told of every row that had expired before this call.
    pub(crate) fn expire_and_lock(&self) -> Result<MutexGuard<'_, Fold>> {
        let horizon = self.source.horizon();
        loop {
            let heard = self.bell.rings();
            let mut fold = self.fold.lock();
            if fold.expire_rows(horizon)? {
                return Ok(fold);
            }
            drop(fold);
            self.bell.wait(heard, POLL_INTERVAL);
        }
    }

    pub(crate) fn status(&self) -> Status {
        let health = self.health.lock();
        Status {
            lag: health.lag,
            outage: health.outage.clone().map(|(since, error)| (since.elapsed(), error)),
        }
    }

    /// Follows the log until [`close`](Self::close), or until the table stops.
    pub(crate) fn follow(&self) {
        let followed = catch_panic(FOLD, || {
            self.follow_until_closed();
            Ok(())
        });
        if let Err(error) = followed {
            self.fold.lock().stop(error);
        }
    }

    fn follow_until_closed(&self) {
        let (mut ticked, mut saved) = (Instant::now(), Instant::now());
        let mut ticked_offsets = None;
        loop {
            let heard = self.bell.rings();
            if self.is_closing.load(Ordering::Acquire) {
                return;
            }
            let mut fold = self.fold.lock();
            let Ok(step) = self.step(&mut fold).or_else(ignore_outage) else { return };
            if ticked.elapsed() >= POLL_INTERVAL {
                ticked = Instant::now();
                if let Some(snapshot) = fold.current() {
                    fold.hub.tick(&snapshot);
                }
                // Other processes open the table from its checkpoint, so one is left when writes pause.
                let offsets = fold.current().map(|snapshot| snapshot.position().offsets.clone());
                let is_quiet = offsets == ticked_offsets;
                ticked_offsets = offsets;
                if (is_quiet && fold.has_unsaved()) || saved.elapsed() >= SAVE_INTERVAL {
                    saved = ticked;
                    fold.save_if_worthwhile(if is_quiet { Merge::AtRest } else { Merge::BySize });
                }
            }
            // If the system has no watches left, the poll at each tick still follows the log.
            let must_wait = step == Step::Idle && fold.watch_log().unwrap_or(true);
            let limit = if must_wait { i64::MAX } else { fold.horizon_of_last_record() };
            // Whatever made this fail, the next step meets too, or else the next tick tries again.
            let until_expiry = fold.expire_rows(limit).ok().and_then(|_| fold.until_expiry());
            drop(fold);
            let wait = until_expiry.map_or(POLL_INTERVAL, |until| until.max(EXPIRY_GRAIN));
            if must_wait {
                self.bell.wait_as_folder(heard, wait.min(POLL_INTERVAL.saturating_sub(ticked.elapsed())));
            }
        }
    }

    /// Ends [`follow`](Self::follow).
    pub(crate) fn close(&self) {
        self.is_closing.store(true, Ordering::Release);
        self.bell.ring();
    }
}

fn ignore_outage(error: Error) -> Result<Step> {
    if error.kind() == ErrorKind::Unavailable { Ok(Step::Idle) } else { Err(error) }
}
