//! Queries on small tables in memory.

mod harness;
mod joins;
mod limits;
mod names;
mod order;
mod plans;
mod subqueries;
