//! Some fields of the rows that match a filter, column by column, and what a planner asks about those fields.
//!
//! Each layer is read by itself, in [parts](ScanPart) that threads can share. Rows that are stored whole are parsed. A
//! block of columns gives its fields directly, less the rows that a newer layer hides.

mod block_reader;
mod block_rows;
mod census;
mod column;
mod in_order;
mod overlay;
mod parsed;
mod part;
mod row_parser;
mod runtime_filter;
mod sample;
mod scanner;

pub use census::{FieldNames, kinds_in};
pub use column::{ScanColumn, whole_value};
pub use overlay::{Overlay, PendingWrites};
pub use parsed::ParsedRows;
pub use part::ScanPart;
pub(crate) use part::parts_of;
pub use row_parser::RowParser;
pub use runtime_filter::RuntimeFilter;
pub use sample::DistinctEstimator;
pub use scanner::{FieldBatch, FieldScanner};
