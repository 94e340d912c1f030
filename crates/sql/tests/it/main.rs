//! Queries on small tables in memory.

mod harness;
mod joins;
mod names;
mod plans;
mod subqueries;
