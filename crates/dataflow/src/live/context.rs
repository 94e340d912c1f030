//! What a live query needs from its store.

use std::collections::BTreeMap;
use std::task::Waker;

use keyfold_log::Position;
use keyfold_table::{LiveTable, Result};
use keyfold_view::Plan;

/// A plan, and what it was made for.
pub struct PlannedQuery {
    /// Its operators. It scans no file.
    pub plan: Plan,
    /// The tables that it scans, by name.
    pub tables: BTreeMap<String, LiveTable>,
    /// Subscribers are reset when their query gets a plan with another epoch. Otherwise they get the difference.
    pub epoch: u64,
    /// Queries share operators only if they agree in this, since one [`context`](Self::context) then speaks for all.
    pub assumptions: Vec<u8>,
    /// The rest of the store.
    pub context: Box<dyn PlanContext>,
}

/// The store that a plan was made for. Any of these calls may block.
pub trait PlanContext: Send {
    /// Has `waker` woken whenever the plan may have become outdated.
    fn set_waker(&mut self, waker: Waker);

    /// Whether something that the plan relies on, such as a view, has changed. It is asked at every step.
    fn is_outdated(&mut self) -> Result<bool>;

    /// How many rows the stored views that it reads leave out, because a condition on them cannot be evaluated. The
    /// waker is woken when that changes.
    fn errors(&self) -> u64;

    /// Positions that `tables` have reached, between which no transaction is split. `None` if the store has no such
    /// instant.
    fn consistent_ends(&mut self, tables: &[&str]) -> Result<Option<Vec<Position>>>;
}

impl std::fmt::Debug for PlannedQuery {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PlannedQuery").field("plan", &self.plan).finish_non_exhaustive()
    }
}
