//! Stored views: dataflows whose state outlives their process, and whose result is a log that a table can fold.
//!
//! ```text
//! snapshots of the sources ──► query ──► result ──► result_log ──► view_log ──► the view's table
//!                                └────────┴──► checkpoint
//! ```
//!
//! Nothing has to keep running. Whoever reads a view loads the last `checkpoint`, and steps the `query` from there to the
//! present. Processes never share a running query. They share the `result_log`, where each writes whatever differs from
//! its own `result`, which is nothing if another got there first. So a position in that log means the same to them all.

mod checkpoint;
mod folder;
mod input;
mod plan;
mod query;
mod result;
mod result_log;
mod view;
mod view_log;

pub use self::plan::StoredPlan;
pub use self::view::{Advanced, LockedView, StoredView};
