//! When a table's task has timed work: a tick for subscribers, a checkpoint after a pause, a poll of the log.
//!
//! Ticks come every second while anything happens. Otherwise the time between them doubles, up to a minute, so an
//! idle table costs almost no processor time. The log's wake-ups bring new records in between.

use std::time::{Duration, Instant};

use crate::checkpoint::Merge;
use crate::fold::Fold;

const SHORTEST_TICK: Duration = Duration::from_secs(1);
const LONGEST_TICK: Duration = Duration::from_secs(60);

/// Under steady small writes, how long a checkpoint may be put off.
const SAVE_INTERVAL: Duration = Duration::from_secs(60);

/// Rows that fall due within this time of each other expire in one commit.
const EXPIRY_GRAIN: Duration = Duration::from_millis(10);

/// While a row is due to expire, the clock is read this often, since it may jump or the machine may sleep.
const CLOCK_CHECK: Duration = Duration::from_secs(2);

pub(crate) struct Pace {
    ticked: Instant,
    interval: Duration,
    /// [`Fold::progress`] at the last tick.
    progress: Option<u64>,
    saved: Instant,
    /// [`Fold::next_expiry`] when the task last set its alarm.
    awaited_expiry: Option<i64>,
}

impl Pace {
    pub(crate) fn new() -> Self {
        let now = Instant::now();
        Self { ticked: now, interval: SHORTEST_TICK, progress: None, saved: now, awaited_expiry: None }
    }

    /// Goes back to a tick a second. Returns true if the task's alarm is now too late.
    pub(crate) fn quicken(&mut self) -> bool {
        let was_slower = std::mem::replace(&mut self.interval, SHORTEST_TICK) > SHORTEST_TICK;
        if was_slower {
            self.ticked = Instant::now();
        }
        was_slower
    }

    /// Takes note of what `fold` has done. Returns true if the task's alarm is now too late.
    pub(crate) fn keep_up_with(&mut self, fold: &Fold) -> bool {
        let has_woken =
            self.interval > SHORTEST_TICK && self.progress != Some(fold.progress()) && self.quicken();
        let next = fold.next_expiry();
        has_woken
            || (next != self.awaited_expiry && (next < self.awaited_expiry || self.awaited_expiry.is_none()))
    }

    /// Ticks, if it is time to.
    pub(crate) fn tick(&mut self, fold: &mut Fold, now: Instant) {
        if now < self.next_tick() {
            return;
        }
        self.ticked = now;
        let has_laggards = fold.current().is_some_and(|snapshot| fold.hub.tick(&snapshot));
        let progress = Some(fold.progress());
        let is_quiet = std::mem::replace(&mut self.progress, progress) == progress;
        // Other processes open the table from its checkpoint, so one is left when writes pause.
        if (is_quiet && fold.has_unsaved()) || now >= self.saved + SAVE_INTERVAL {
            self.saved = now;
            fold.save_if_worthwhile(if is_quiet { Merge::AtRest } else { Merge::BySize });
        }
        if is_quiet {
            fold.free_buffers();
        }
        self.interval =
            if is_quiet && !has_laggards { LONGEST_TICK.min(2 * self.interval) } else { SHORTEST_TICK };
    }

    /// When the task must run again, if nothing wakes it sooner.
    pub(crate) fn alarm(&mut self, fold: &Fold, now: Instant) -> Instant {
        self.awaited_expiry = fold.next_expiry();
        // The next expiry is unknown until a search ends, and one may not have started yet.
        let until_expiry = match fold.until_expiry() {
            None => SHORTEST_TICK,
            Some(_) if self.awaited_expiry == Some(i64::MAX) => LONGEST_TICK,
            Some(until) => until.clamp(EXPIRY_GRAIN, CLOCK_CHECK),
        };
        self.next_tick().min(now + until_expiry)
    }

    pub(crate) fn next_tick(&self) -> Instant {
        self.ticked + self.interval
    }
}
