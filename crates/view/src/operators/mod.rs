//! The operators of a plan. Each file opens with its algebra, and its `open` chooses how it runs.

mod aggregate;
mod columnar;
mod order;
mod output;
mod scan;
mod select;
mod union;
mod values;

pub(crate) use aggregate::{AggregateNode, BulkAggregate};
pub(crate) use order::{OrderNode, SortKeys};
pub(crate) use output::{ChangePrinter, OutputNode, RowPrinter, split_pair};
pub use scan::file_error;
pub(crate) use scan::{ScanNode, ScanSource};
pub(crate) use select::Select;
pub(crate) use union::Union;
pub(crate) use values::Values;
