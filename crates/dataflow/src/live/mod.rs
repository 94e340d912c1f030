//! Dataflows that follow their tables, and their subscribers.
//!
//! ```text
//! subscriptions ──► query ──► group ──► run ──► dataflow, journals, and a result for each query
//! ```
//!
//! Identical queries are one `query`. Queries that share a template are the members of one `group`, which is a task.

mod context;
mod group;
mod query;
mod registry;
mod result;
mod run;
mod subscribers;

pub use self::context::{PlanContext, PlannedQuery};
pub use self::query::Watched;
pub use self::registry::LiveQueries;
