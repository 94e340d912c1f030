//! Materialized views in a local store: their plans, and reading them at one state with their sources.
//!
//! `keyfold-dataflow` keeps each one's state and its log. That log is folded like any other, so a view is a table to all
//! who read it, except that a catch-up first advances it.

mod snapshots;
mod upkeep;
mod view;

pub(crate) use self::snapshots::{ViewRows, find, snapshots};
pub(crate) use self::view::{MaterializedView, ViewPlan, delete_files_of_dropped_views};
