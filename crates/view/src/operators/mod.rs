//! The operators of a plan. Each file opens with its algebra, and its `open` chooses how it runs.

mod aggregate;
mod order;
mod output;
mod scan;

pub(crate) use aggregate::{AggregateNode, BulkAggregate};
pub(crate) use order::{OrderNode, SortKeys};
pub(crate) use output::{ChangePrinter, OutputNode, RowPrinter, split_pair};
pub use scan::file_error;
pub(crate) use scan::{ScanNode, ScanSource};
