//! The operators of a plan. Each file opens with its algebra, and its `open` chooses how it runs.

mod aggregate;
mod columnar;
mod join;
mod order;
mod output;
mod rank;
mod scan;
mod select;
pub(crate) mod sorting;
mod union;
mod values;

pub(crate) use aggregate::{BulkAggregate, FinishedGroups, Grouped, open_aggregate};
pub(crate) use join::HashJoin;
pub(crate) use order::{SortKeys, open_order, slice};
pub(crate) use output::{ChangePrinter, OutputNode, RowPrinter, labels, split_pair};
pub(crate) use rank::{BulkRank, Ranks};
pub(crate) use scan::open_scan;
pub(crate) use select::Select;
pub(crate) use union::Union;
pub(crate) use values::Values;
