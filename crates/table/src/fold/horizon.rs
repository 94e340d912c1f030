//! Moves a fold's subscribers through time, on a table whose rows expire.
//!
//! They all hold the table at one horizon, the timestamp up to which rows have expired. Moving it is a commit at
//! the same position, whose changes are removes.

use std::time::Duration;

use super::{Fold, NetChanges};
use crate::Result;
use crate::touched_keys::TouchedKeys;
use crate::ttl::NO_HORIZON;

impl Fold {
    /// The most that the horizon should reach while the fold is behind its log, since the records to come may
    /// renew a row in time.
    pub(crate) fn horizon_of_last_record(&self) -> i64 {
        let expiry = self.applier.source.horizon.expiry();
        expiry.horizon(self.applier.timestamp).max(expiry.floor).unwrap_or(NO_HORIZON)
    }

    /// Tells subscribers of the rows that have expired by now, and are no later than `limit`. False if that has
    /// to wait for a search, which notifies the event count when it ends.
    pub(crate) fn expire_rows(&mut self, limit: i64) -> Result<bool> {
        if !self.applier.source.horizon.is_in_use() {
            return Ok(true);
        }
        if let Some((due, horizon)) = self.applier.deadlines.end_search()? {
            self.expire(&due, horizon.max(self.horizon()))?;
        }
        let Some(horizon) = self.expire_known_rows(limit)? else { return Ok(true) };
        // Inside a batch, the search would miss its first writes: they are not in the snapshot, and came before it.
        if !self.is_inside_batch {
            let shown = (**self.shown.load()).clone()?;
            self.applier.deadlines.start_search(shown, horizon);
        }
        Ok(false)
    }

    /// The same with no search. It gives the horizon that it could not reach.
    pub(super) fn expire_known_rows(&mut self, limit: i64) -> Result<Option<i64>> {
        if !self.applier.source.horizon.is_in_use() {
            return Ok(None);
        }
        let told = self.horizon();
        let horizon = self.applier.source.horizon().min(limit.max(told));
        let (is_listening, deadlines) = (self.is_listening(), &mut self.applier.deadlines);
        if horizon < told {
            // The clock was set back, and the rows that it revives have no deadlines.
            deadlines.forget();
        } else if !is_listening {
            deadlines.take_due(horizon);
        } else if deadlines.next() > Some(horizon) {
            return Ok(None);
        } else {
            let Some(due) = deadlines.take_due(horizon) else { return Ok(Some(horizon)) };
            return self.expire(&due, horizon).map(|()| None);
        }
        let shown = (**self.shown.load()).clone()?;
        self.publish(NetChanges::default(), shown.with_horizon(horizon));
        Ok(None)
    }

    fn expire(&mut self, due: &TouchedKeys, horizon: i64) -> Result<()> {
        let before = (**self.shown.load()).clone()?;
        let after = before.with_horizon(horizon);
        self.publish(NetChanges::between(due, [&before, &after], self.journals.want_stamps())?, after);
        Ok(())
    }

    /// The timestamp of the next row whose expiry subscribers must hear of: `i64::MAX` if there is none, and `None`
    /// if finding it takes a search.
    pub(crate) fn next_expiry(&self) -> Option<i64> {
        let is_awaited = self.applier.source.horizon.expiry().advances() && self.is_listening();
        if is_awaited { self.applier.deadlines.next() } else { Some(i64::MAX) }
    }

    /// How long subscribers can go without [`expire_rows`](Self::expire_rows), if nothing is written meanwhile.
    pub(crate) fn until_expiry(&self) -> Option<Duration> {
        let next = self.next_expiry()?.saturating_sub(self.applier.source.horizon());
        Some(Duration::from_millis(next.max(0).unsigned_abs()))
    }
}
