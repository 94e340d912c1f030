//! What a live query needs from its store.

use std::collections::BTreeMap;
use std::task::Waker;

use keyfold_log::Position;
use keyfold_table::{LiveTable, Result};
use keyfold_view::Plan;

/// A plan, and the tables that it scans.
#[derive(Debug)]
pub struct PlannedQuery {
    /// Its operators. It scans no file.
    pub plan: Plan,
    /// By name.
    pub tables: BTreeMap<String, LiveTable>,
}

/// One query, as its store knows it. Any of these calls may block.
pub trait QuerySource: Send {
    /// Plans the query, with the same columns each time. From then on `waker` is woken when the plan may be outdated.
    fn plan(&mut self, waker: &Waker) -> Result<PlannedQuery>;

    /// Whether a view or a declaration that the last plan relied on has changed. It is asked at every step.
    fn is_outdated(&mut self) -> Result<bool>;

    /// Positions that `tables` have reached, between which no transaction is split. `None` if the store has no such
    /// instant.
    fn consistent_ends(&mut self, tables: &[&str]) -> Result<Option<Vec<Position>>>;
}
