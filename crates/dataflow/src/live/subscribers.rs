//! The subscribers that share one result.

use std::sync::Arc;

use keyfold_log::Position;
use keyfold_table::watch::{SubscriberSet, Version, Wakeups};
use keyfold_table::{Error, Result};
use keyfold_view::OrderTerm;

use super::result::{ResultCommit, ResultVersion};

pub(super) struct Subscribers {
    pub(super) set: SubscriberSet,
    /// The result, which is `None` before the first commit, or else why the query has ended.
    pub(super) latest: Result<Option<Arc<ResultVersion>>>,
    pub(super) field_order: Vec<OrderTerm>,
    /// How many times a newcomer has asked that the result be brought up to date, and how many of those have been met.
    pub(super) requests: u64,
    pub(super) met_requests: u64,
}

impl Subscribers {
    pub(super) fn new(scope: u64) -> Self {
        Self {
            set: SubscriberSet::new(scope),
            latest: Ok(None),
            field_order: Vec::new(),
            requests: 0,
            met_requests: 0,
        }
    }

    /// With no changes, each subscriber gets the difference from the last version, or a reset if this does not follow it.
    pub(super) fn publish(&mut self, ResultCommit { version, changes }: ResultCommit, wakeups: &mut Wakeups) {
        let Ok(latest) = &mut self.latest else { return };
        let Some(last) = latest.replace(Arc::clone(&version)) else { return };
        let (position, before) = (version.position(), &mut || Some(Arc::clone(&last) as Arc<dyn Version>));
        match changes {
            // A tick tells of a position that has only moved. The count of errors cannot wait for that.
            Some(changes) if changes.is_empty() && position.proof == last.position().proof => {}
            Some(changes) => self.set.publish(&changes, position, before, wakeups),
            None => self.set.interrupt(before, wakeups),
        }
    }

    pub(super) fn end(&mut self, error: Error, wakeups: &mut Wakeups) {
        self.latest = Err(error);
        self.set.close(wakeups);
    }

    /// See [`SubscriberSet::tick`].
    pub(super) fn tick(&mut self, position: &Position, wakeups: &mut Wakeups) -> bool {
        let Ok(Some(latest)) = &self.latest else { return false };
        self.set.tick(&Position { proof: latest.position().proof, ..position.clone() }, wakeups)
    }
}
