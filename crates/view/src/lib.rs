//! Query plans over keyfold tables and files, and GROUP BY once or live.
//!
//! ```
//! use keyfold_formats::{Input, ReadOptions};
//! use keyfold_view::{Query, group_file};
//!
//! let sales = Input::reader("sales.csv", "city,price\nOslo,0.1\nLima,4\nOslo,0.2\n".as_bytes());
//! let query = Query::new("city", "count,sum:price")?.order_by("count:desc")?.limit(1);
//! let mut groups = group_file(sales, &ReadOptions::default(), &query)?;
//! let (key, row) = groups.rows.next().unwrap()?;
//! assert_eq!(key, r#"["Oslo"]"#);
//! assert_eq!(row, r#"{"city":"Oslo","count":2,"sum_price":0.3}"#);
//! # Ok::<(), keyfold_table::Error>(())
//! ```
//!
//! [`group`] runs a [`Query`] on a table's snapshot, and [`LiveGroups`] keeps its result up to date. All lower
//! the query to a [`Plan`], which [`Query::explain`] prints. SQL lowers to the same operators, and calls [`Plan::run`].
//!
//! This crate knows nothing of stores, or of which log a table folds.

mod batch;
mod cutoff;
mod execution;
mod explain;
mod first_rows;
mod key_column;
mod key_filter;
mod lints;
mod live;
mod lower;
mod once;
mod open;
mod operator;
mod operators;
mod packed;
mod page;
mod plan;
mod printed;
mod profile;
mod query;
mod run;
mod source;
mod spool;
mod stack;
mod turns;

pub use execution::Progress;
pub use keyfold_group::Function;
pub use keyfold_rows::UncheckedFields;
pub use keyfold_table::PendingWrites;
pub use lints::{checked_scan, lint_fields, lint_query, lint_scan, lint_watch, note_order, sample_for_notes};
pub use live::{LiveGroups, LiveResult, RowOrder};
pub use once::{Groups, group, group_file, group_file_values};
pub use plan::{
    Join, JoinKey, JoinKind, Node, OrderTerm, Origin, Plan, RankFunction, ScanColumn, percentile,
};
pub use query::{Aggregate, OrderBy, Query};
pub use source::{Estimate, KeyColumn, Source, file_error};
