//! One operator a file. Each opens with how its output changes when its inputs do.

mod aggregate;
mod clock;
mod join;
mod limit;
mod rank;
mod scan;
mod select;
mod stored_scan;
mod table_columns;
mod threshold;
mod union;
mod values;

pub(crate) use self::aggregate::Aggregate;
pub(crate) use self::clock::Clock;
pub(crate) use self::join::Join;
pub(crate) use self::limit::Limit;
pub(crate) use self::rank::{Rank, Ranking};
pub(crate) use self::scan::{Scan, ScanFilter};
pub(crate) use self::select::Select;
pub(crate) use self::stored_scan::StoredScan;
pub(crate) use self::table_columns::TableColumns;
pub(crate) use self::threshold::Threshold;
pub(crate) use self::union::Union;
pub(crate) use self::values::Values;
