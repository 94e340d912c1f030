//! A query in relational algebra, between its syntax and its plan.
//!
//! Every column has a number of its own, and [`Expr::Column`](keyfold_rows::Expr::Column) holds that rather than a
//! place. So a rewrite can move an operator without renumbering anything.

mod columns;
pub(crate) mod exprs;
mod rel;

pub(crate) use self::columns::{ColumnId, ColumnSet, Columns};
pub(crate) use self::rel::{Call, Join, Op, Rank, Rel};
