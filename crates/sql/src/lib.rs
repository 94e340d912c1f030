//! From a SQL query to a plan: names, subqueries, rewrites and the order of joins.
//!
//! ```text
//! SELECT name FROM customers c WHERE EXISTS (SELECT FROM orders WHERE customer = c.id AND total > 5)
//!
//! bind                                      rewrite and lower
//! Semi join                                 Semi join on c.id = customer
//!   Scan customers                            Scan customers [id, name]
//!   Filter customer = c.id, total > 5         Scan orders [customer] where total > 5
//!     Scan orders
//! ```
//!
//! `bind` turns the syntax into the `algebra`, `rewrite` improves that, and `lower` makes of it the
//! [`Plan`](keyfold_view::Plan) that runs.
//!
//! This crate must not know about stores, transactions, or statements other than queries.

mod algebra;
mod bind;
mod catalog;
mod failure;
mod limits;
mod lower;
mod planned;
mod rewrite;

pub use bind::check_per_row;
pub use catalog::{
    Binding, Catalog, Context, DeclaredColumn, Inference, ParameterType, QueryTypes, Relation, TableBinding,
};
pub use failure::sql_error;
pub use planned::{Planned, plan};
