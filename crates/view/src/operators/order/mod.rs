//! Order and limit: a slice of the input's rows in the order of some columns.
//!
//! Live and without a limit it passes changes on as they are, and order shows only in a whole result. With one, a
//! row that comes to be among the first is added, and one that ceases to be is taken away.

mod bulk;
mod first;
mod keys;
mod limit;
mod sort;
mod top;

use std::ops::Range;

use keyfold_table::{Error, ErrorKind, Result};

use self::bulk::BulkOrder;
pub(crate) use self::keys::SortKeys;
use self::limit::Limit;
use self::sort::SortOnReplay;
use self::top::TopN;
use crate::OrderTerm;
use crate::execution::Execution;
use crate::operator::{Operator, state_meter};

/// The places of the rows that an order gives.
pub(crate) fn slice(offset: u64, limit: Option<u64>) -> Range<u64> {
    offset..limit.map_or(u64::MAX, |limit| offset.saturating_add(limit))
}

/// Input that retracts must be groups, which `group_keys` orders.
pub(crate) fn open_order(
    input: Box<dyn Operator>,
    terms: Vec<OrderTerm>,
    wanted: Range<u64>,
    width: usize,
    group_keys: Option<SortKeys>,
    execution: &Execution,
) -> Result<Box<dyn Operator>> {
    Ok(match (input.bulk_threads(), group_keys) {
        (Some(_), _) if terms.is_empty() || wanted.is_empty() => Box::new(Limit::new(input, wanted, width)),
        (Some(_), _) => Box::new(BulkOrder::new(input, terms, wanted, width, execution)),
        (None, Some(keys)) if wanted.end == u64::MAX => Box::new(SortOnReplay { input, keys }),
        (None, Some(keys)) => Box::new(TopN::new(input, keys, wanted.end, state_meter(&execution.budget))?),
        (None, None) => return Err(Error::new(ErrorKind::Unsupported, "a live order must be one of groups")),
    })
}
