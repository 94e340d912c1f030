//! What ordering and ranking share: keys that sort as rows do, and a sort that spills.

mod keys;
mod sorter;

pub(crate) use keys::{Abbreviation, abbreviate, put_key};
pub(super) use sorter::{RowSorter, SortedRows, Usage, grant};
