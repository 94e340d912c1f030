//! Exact GROUP BY: keys of a fixed size, spill under a memory budget, top N, and retraction.
//!
//! ```
//! use keyfold_group::{Aggregator, Function, Grouping, RowSerde};
//!
//! let grouping = Grouping::new([Aggregator::Rows, Aggregator::Of(Function::Sum, 0)]);
//! let mut grouper = grouping.grouper(RowSerde::new(1, 1 << 20))?;
//! for (city, sales) in [("Oslo", 3), ("Lima", 4), ("Oslo", 5)] {
//!     grouper.add(&vec![city.into()], &[sales.into()])?;
//! }
//! let groups = grouper.finish()?.collect::<Result<Vec<_>, _>>()?;
//! assert_eq!(groups[1].key, ["Oslo".into()]);
//! assert_eq!(groups[1].cells, [Ok(2.into()), Ok(8.into())]);
//! # Ok::<(), keyfold_group::Error>(())
//! ```
//!
//! [`Grouping::run`] groups [`Column`]s on every core, and [`GroupState`] keeps one group up to date as
//! rows come and go. No result depends on the order of rows, the number of threads or the budget.
//!
//! This crate knows nothing of tables, files of rows or the names of fields.

mod accumulator;
mod aggregator;
mod allowance;
mod block;
mod cancellable_sort;
mod column;
mod cpu;
mod datum;
mod dictionary;
mod direct;
mod distinct;
mod error;
mod extreme;
mod finish;
mod function;
mod group_state;
mod grouper;
mod grouping;
mod groups;
mod hash;
mod held;
mod kernels;
mod key_serde;
mod limbs;
mod matching;
mod order;
mod packed;
mod percentile;
mod pre_aggregate;
mod row_serde;
mod run;
mod short_texts;
mod slots;
mod spill;
mod state;
mod sum;
mod table;
mod top;
mod total;

pub use accumulator::Accumulator;
pub use aggregator::Aggregator;
pub use column::Column;
pub use datum::{Cell, CellError, Datum, write_cell};
pub use error::{Error, Result};
pub use function::Function;
pub use group_state::GroupState;
pub use grouper::Grouper;
pub use grouping::{DEFAULT_MEMORY, Grouping};
pub use groups::{Group, Groups};
pub use key_serde::{KeySerde, NoRoom};
pub use keyfold_wire::{DecodeError, Number, Reader, Value};
pub use order::{Sort, SortColumn, put_sort_key};
pub use percentile::PercentilePlace;
pub use row_serde::RowSerde;
pub use sum::{Sum, check_summable};
