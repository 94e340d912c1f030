//! Keeps the result of any [`Plan`](keyfold_view::Plan) current, at a cost that follows each change and not the tables.
//!
//! A change is a row with a weight: +1 adds it, and −1 retracts it. Each operator turns the changes to its inputs into
//! changes to its output. Here an order of 5 moves from Lima to Oslo:
//!
//! ```text
//! Result [city, sum]             remove ["Lima"]    update ["Oslo"] {"city":"Oslo","sum":7}
//!   Aggregate [sum] by [city]    -1 ("Lima", 5)     -1 ("Oslo", 2)    +1 ("Oslo", 7)
//!     Join on customer = id      -1 ("Lima", 5)     +1 ("Oslo", 5)
//!       Scan orders              -1 (1, 5)          +1 (2, 5)
//!       Scan customers
//! ```
//!
//! `lower` makes `operators` of a plan, and they keep their `state` in LSM trees that spill to temporary files. `live`
//! feeds them from the tables' journals, and publishes the result to subscribers. Queries that differ only in
//! their parameters share one dataflow, by a `template`. A `stored` view keeps its state in files.
//!
//! This crate must not know about SQL text, stores or catalogues. A [`PlanContext`] stands for those.

mod live;
mod lower;
mod operator;
mod operators;
mod row;
mod shape;
mod state;
mod stored;
mod template;

pub use live::{LiveQueries, PlanContext, PlannedQuery, Watched};
pub use row::put_sort_key;
pub use stored::{Advanced, LockedView, StoredPlan, StoredView};
