//! The subscribers that share one result.

use std::sync::Arc;
use std::time::{Duration, Instant};

use keyfold_table::watch::{SubscriberSet, Version, Wakeups};
use keyfold_table::{Changes, Error, Result};
use keyfold_view::OrderTerm;

use super::result::ResultVersion;

const TICK: Duration = Duration::from_secs(1);

pub(super) struct Subscribers {
    pub(super) set: SubscriberSet,
    /// `None` before the first commit.
    latest: Result<Option<Arc<ResultVersion>>>,
    pub(super) field_order: Vec<OrderTerm>,
    /// How many times a newcomer has asked that the result be brought up to date, and how many of those have been met.
    pub(super) requests: u64,
    pub(super) met_requests: u64,
    ticked: Instant,
    pub(super) needs_tick: bool,
}

impl Subscribers {
    pub(super) fn new(scope: u64) -> Self {
        Self {
            set: SubscriberSet::new(scope),
            latest: Ok(None),
            field_order: Vec::new(),
            requests: 0,
            met_requests: 0,
            ticked: Instant::now(),
            needs_tick: false,
        }
    }

    /// The result, or why the query has ended.
    pub(super) fn latest(&self) -> Result<Option<Arc<ResultVersion>>> {
        self.latest.clone()
    }

    /// Without `changes`, each subscriber gets the difference from the last version, or a reset if this does not follow it.
    pub(super) fn publish(
        &mut self,
        version: Arc<ResultVersion>,
        changes: Option<Changes>,
        wakeups: &mut Wakeups,
    ) {
        let Ok(Some(last)) = std::mem::replace(&mut self.latest, Ok(Some(Arc::clone(&version)))) else {
            return;
        };
        let (position, before) = (version.position(), &mut || Some(Arc::clone(&last) as Arc<dyn Version>));
        match changes {
            // A tick tells of a position that has only moved. The count of errors cannot wait for that.
            Some(changes) if changes.is_empty() && position.proof == last.position().proof => {
                self.needs_tick |= position != last.position();
                return;
            }
            Some(changes) => self.set.publish(&changes, position, before, wakeups),
            None => self.set.interrupt(before, wakeups),
        }
        self.needs_tick = true;
    }

    pub(super) fn end(&mut self, error: Error, wakeups: &mut Wakeups) {
        self.latest = Err(error);
        self.set.close(wakeups);
    }

    /// Ticks if that is due, and says when it next is. An idle query has no timer.
    pub(super) fn tick(&mut self, wakeups: &mut Wakeups) -> Option<Instant> {
        let Ok(Some(latest)) = &self.latest else { return None };
        if self.needs_tick && self.ticked.elapsed() >= TICK {
            (self.ticked, self.needs_tick) = (Instant::now(), self.set.tick(latest.position(), wakeups));
        }
        self.needs_tick.then(|| self.ticked + TICK)
    }
}
