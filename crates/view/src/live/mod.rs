//! GROUP BY results that follow their table.

mod feed;
mod listing;
mod query;
mod registry;
mod result;
mod row_order;
mod run;
#[cfg(test)]
mod tests;

pub use registry::LiveGroups;
pub use result::LiveResult;
pub use row_order::RowOrder;
