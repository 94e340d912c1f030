//! Moves a fold's subscribers through time, on a table whose rows expire.
//!
//! They all hold the table at one horizon, the timestamp up to which rows have expired. Moving it is a commit at
//! the same position, whose changes are removes.

use std::sync::Arc;
use std::time::Duration;

use super::{Fold, net_changes};
use crate::Result;
use crate::touched_keys::TouchedKeys;

impl Fold {
    /// The most that the horizon should reach while the fold is behind its log, since the records to come may
    /// renew a row in time.
    pub(crate) fn horizon_of_last_record(&self) -> i64 {
        self.applier.timestamp.saturating_sub(self.applier.source.ttl_ms.unwrap_or_default())
    }

    /// Tells subscribers of the rows that have expired by now, and are no later than `limit`. False if that has
    /// to wait for a search, which rings the bell when it is done.
    pub(crate) fn expire_rows(&mut self, limit: i64) -> Result<bool> {
        if let Some((due, horizon)) = self.applier.deadlines.end_search()? {
            self.expire(&due, horizon.max(self.horizon))?;
        }
        let Some(horizon) = self.expire_known_rows(limit)? else { return Ok(true) };
        // The start of a batch would be neither in the snapshot nor among the writes that follow it.
        if !self.is_inside_batch {
            let shown = (**self.shown.load()).clone()?;
            self.applier.deadlines.start_search(shown, horizon, Arc::clone(&self.bell))?;
        }
        Ok(false)
    }

    /// The same with no search. It gives the horizon that it could not reach.
    pub(super) fn expire_known_rows(&mut self, limit: i64) -> Result<Option<i64>> {
        if self.applier.source.ttl_ms.is_none() {
            return Ok(None);
        }
        let horizon = self.applier.source.horizon().min(limit.max(self.horizon));
        let deadlines = &mut self.applier.deadlines;
        if horizon < self.horizon {
            // The clock was set back, and the rows that it revives have no deadlines.
            deadlines.forget();
        } else if !self.hub.is_listening() {
            deadlines.take_due(horizon);
        } else if deadlines.next() > Some(horizon) {
            return Ok(None);
        } else {
            let Some(due) = deadlines.take_due(horizon) else { return Ok(Some(horizon)) };
            return self.expire(&due, horizon).map(|()| None);
        }
        let shown = (**self.shown.load()).clone()?;
        self.publish(None, shown.with_horizon(horizon));
        Ok(None)
    }

    fn expire(&mut self, due: &TouchedKeys, horizon: i64) -> Result<()> {
        let before = (**self.shown.load()).clone()?;
        let after = before.with_horizon(horizon);
        self.publish(net_changes(due, &before, &after)?, after);
        Ok(())
    }

    /// How long subscribers can go without [`expire_rows`](Self::expire_rows).
    pub(crate) fn until_expiry(&self) -> Option<Duration> {
        let ttl = self.applier.source.ttl_ms.filter(|_| self.hub.is_listening())?;
        let next = self.applier.deadlines.next()?.saturating_sub(self.applier.source.horizon());
        // A row that is written meanwhile has a whole `ttl` to go.
        Some(Duration::from_millis(next.min(ttl).max(0).unsigned_abs()))
    }
}
