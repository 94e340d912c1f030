//! Shares one live query among all who ask for it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use keyfold_runtime::{Budget, Pool, Queue};
use keyfold_table::{Result, Subscription, Token, WatchOptions};
use keyfold_view::OrderTerm;
use parking_lot::Mutex;

use super::query::LiveQuery;
use super::source::QuerySource;

type Registry = Mutex<HashMap<Arc<[u8]>, Weak<LiveQuery>>>;

/// Starts live queries. One holds no thread while its tables are idle, and ends with its last subscription.
pub struct LiveQueries {
    running: Arc<Registry>,
    steps: Queue,
    budget: Budget,
}

/// A new subscription to a live query.
#[derive(Debug)]
pub struct Watched {
    /// The rows in the query's order, `Ready`, and then each change. A key is a JSON array, and a value a JSON object.
    pub events: Subscription,
    /// The order of the rows, by the places of their fields, as far as those tell it.
    pub order: Vec<OrderTerm>,
}

impl LiveQueries {
    /// Queries whose state spills to temporary files as `budget` fills.
    pub fn new(budget: &Budget) -> Self {
        Self { running: Arc::default(), steps: Queue::new(Pool::dataflows()), budget: budget.clone() }
    }

    /// Subscribes to the query of `source`, or to one that is running with the same `description`. This returns once the
    /// result holds all that the tables had published before.
    ///
    /// If it `shows_order`, the values that rows are ordered by and that are not columns follow those, as `_order_1` and so on.
    pub fn watch(
        &self,
        description: &[u8],
        shows_order: bool,
        source: impl QuerySource + 'static,
        options: &WatchOptions,
    ) -> Result<Watched> {
        let identity = Arc::<[u8]>::from([description, &[shows_order.into()]].concat());
        // If this is the last handle, dropping it takes the lock, so it outlives the guard.
        let known;
        let mut running = self.running.lock();
        known = running.get(&identity).and_then(Weak::upgrade);
        let query = known.as_ref().filter(|query| !query.has_ended()).cloned().unwrap_or_else(|| {
            let registration = Box::new(Registration(Arc::clone(&self.running), Arc::clone(&identity)));
            let (scope, home) = (Token::scope_of(&identity), (&self.steps, &self.budget));
            let query = LiveQuery::new(Box::new(source), shows_order, scope, home, registration);
            running.insert(identity, Arc::downgrade(&query));
            query
        });
        drop(running);
        query.join(options)
    }
}

impl std::fmt::Debug for LiveQueries {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LiveQueries").finish_non_exhaustive()
    }
}

/// Takes a query out of the registry when it is dropped, unless another has its place by then.
struct Registration(Arc<Registry>, Arc<[u8]>);

impl Drop for Registration {
    fn drop(&mut self) {
        let mut running = self.0.lock();
        if running.get(&self.1).is_some_and(|query| query.strong_count() == 0) {
            running.remove(&self.1);
        }
    }
}
