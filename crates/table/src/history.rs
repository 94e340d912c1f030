//! The writes of one key, read from the whole log.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use keyfold_log::{Record, Step};
use keyfold_runtime::{Share, check_cancelled};

use crate::event_count::EventCount;
use crate::eviction::EVICTED;
use crate::log_wait::LogWait;
use crate::table_log::{self, TableLog};
use crate::{Result, Revision, Row};

/// A history up to this size is given however short memory is.
const ALWAYS_ALLOWED: usize = 64 << 10;

/// The writes of `key` that the log still has, oldest first.
pub(crate) fn history(source: &TableLog, key: &[u8]) -> Result<Vec<Revision>> {
    let (mut revisions, mut bytes) = (Vec::new(), 0);
    let mut reservation = source.budget.reservation(Share::Readers);
    read_whole(source, |record| {
        let Some(record) = record else {
            (revisions, bytes) = (Vec::new(), 0);
            return Ok(());
        };
        if let Some((_, value)) = source.effect(&record)?.filter(|(found, _)| **found == *key)
            && record.headers.get(EVICTED).is_none()
        {
            bytes += size_of::<(u32, Revision)>() + value.as_deref().map_or(0, <[u8]>::len);
            if bytes > ALWAYS_ALLOWED {
                reservation.try_resize(bytes, "the history of the key")?;
            }
            let value = value.as_deref().map(Bytes::copy_from_slice);
            revisions
                .push((record.partition, Row { value, version: record.offset, timestamp: record.timestamp }));
        }
        Ok(())
    })?;
    if revisions.windows(2).any(|pair| pair[0].0 != pair[1].0) {
        revisions.sort_by_key(|(partition, revision)| (revision.timestamp, *partition));
    }
    Ok(revisions.into_iter().map(|(_, revision)| revision).collect())
}

/// Reads all that the log has now. After a reset, `visit` is given `None` and the records start again.
fn read_whole(source: &TableLog, mut visit: impl FnMut(Option<Record<'_>>) -> Result<()>) -> Result<()> {
    let (events, mut wait) = (Arc::new(EventCount::default()), LogWait::new(&*source.log));
    let mut follower = source.follow(None)?;
    let mut is_watching = false;
    loop {
        let seen = events.count();
        match table_log::poll(&mut *follower, |record| visit(Some(record)))? {
            Step::CaughtUp => return Ok(()),
            Step::Reset(_) => visit(None)?,
            Step::Idle if is_watching => wait.block(&events, seen, Duration::MAX, follower.waiting_for())?,
            Step::Idle => {
                follower.set_waker(Arc::clone(&events).into())?;
                is_watching = true;
            }
            Step::More | Step::Commit => check_cancelled()?,
        }
    }
}
