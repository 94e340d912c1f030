//! From a query's syntax to the algebra: what each name means, and the order of the clauses.
//!
//! Scalar expressions are bound by [`keyfold_rows::sql`], which calls back for names, aggregates and subqueries.

mod aggregate;
mod binder;
mod frame;
mod from;
mod grouping;
mod kinds;
mod names;
mod namespace;
mod order;
mod parameters;
mod per_row;
mod query;
mod scope;
mod select;
mod select_list;
mod set_operation;
mod subquery;
mod tables;
mod types;
mod window;

pub(crate) use self::binder::Binder;
pub use self::per_row::check_per_row;
