//! Shares one live query among all who ask for it.

use std::sync::{Arc, Weak};

use keyfold_runtime::{Pool, Queue, Registration, Registry};
use keyfold_table::{Error, ErrorKind, LiveTable, Result, Snapshot, Subscription, WatchOptions};

use super::feed::GroupFeed;
use super::query::LiveQuery;
use crate::Query;

/// A log, the way that it is read, and a query.
type Identity = (u128, u64, Query);

/// Starts live queries. Subscribers that ask one `LiveGroups` the same query share one result.
///
/// A query holds no thread. It counts against its table's [budget](Snapshot::budget), and is refused, or later ended,
/// with [`ErrorKind::Limit`] if it does not fit.
pub struct LiveGroups {
    running: Registry<Arc<Identity>, LiveQuery>,
    /// Where results are copied for subscribers that have fallen behind.
    copies: Queue,
}

impl Default for LiveGroups {
    fn default() -> Self {
        Self { running: Arc::default(), copies: Queue::narrow(Pool::scans(), 2) }
    }
}

impl LiveGroups {
    /// The groups in the query's order, `Ready`, and then one event for each group that a batch changes. A key
    /// is the JSON array of a group's values, and a value its result row.
    ///
    /// Unless the query is running already, this first reads the whole table.
    pub fn watch(&self, table: &LiveTable, query: &Query) -> Result<Subscription> {
        self.watch_with_queue_limit(table, query, WatchOptions::default().queue_limit)
    }

    /// The same, and lets `bytes` of changes wait for this subscriber; see [`WatchOptions::queue_limit`].
    pub fn watch_with_queue_limit(
        &self,
        table: &LiveTable,
        query: &Query,
        bytes: usize,
    ) -> Result<Subscription> {
        if query.memory.is_some() {
            let message = "a live query keeps its groups in memory, and so cannot be given a memory budget";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        table.watch_bound(|declared| {
            let filter = table.read(|rows| rows.bind_live_sql(&query.filter, declared, false))?;
            let query = &Query { filter, ..query.clone() }.bind(declared)?;
            let names = query.fields().map(String::from).chain(query.filter.fields().iter().cloned());
            table.publish_expiries()?;
            let (live, position) =
                table.read(|now| Ok((self.find_or_add(table, now, query)?, now.position().clone())))?;
            live.start(query, || table.watch(&query.filter.clone().into()))?;
            let options = WatchOptions::default().queue_limit(bytes);
            Ok((names.collect(), GroupFeed::join(&live, &position, &options, &self.copies)?))
        })
    }

    pub(super) fn find_or_add(
        &self,
        table: &LiveTable,
        now: &Snapshot,
        query: &Query,
    ) -> Result<Arc<LiveQuery>> {
        let scope = now.token().scope();
        let identity = Arc::new((now.position().log_id, scope, query.clone()));
        // If this is the last handle, dropping it takes the lock, so it outlives the guard.
        let known;
        let mut running = self.running.lock();
        known = running.get(&identity).and_then(Weak::upgrade);
        if let Some(live) = known.as_ref().filter(|live| live.check().is_ok()) {
            return Ok(Arc::clone(live));
        }
        let mut description = scope.to_le_bytes().to_vec();
        query.encode(&mut description);
        let registration = || Box::new(Registration(Arc::clone(&self.running), Arc::clone(&identity))) as _;
        let live = LiveQuery::new(query, &description, table.steps(), now.budget(), registration)?;
        running.insert(identity, Arc::downgrade(&live));
        Ok(live)
    }
}

impl std::fmt::Debug for LiveGroups {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LiveGroups").finish_non_exhaustive()
    }
}
