//! Aggregate: one row for each value of the key, with the key's columns and then a cell for each aggregator.
//!
//! A change to a group's input takes away its old row and adds its new one. A group with no input has no row,
//! except that with no key there is always exactly one.

mod bulk;
mod columns;
mod finished;
mod gather;
mod groups;
mod incremental;
mod unsummable;

use keyfold_group::Aggregator;
use keyfold_table::Result;

pub(crate) use self::bulk::{BulkAggregate, Grouped};
pub(crate) use self::finished::FinishedGroups;
use self::incremental::IncrementalAggregate;
use crate::Origin;
use crate::execution::Execution;
use crate::operator::{Operator, state_meter};

/// Input that only adds rows needs no state that can retract, and is grouped several times faster without.
pub(crate) fn open_aggregate(
    input: Box<dyn Operator>,
    key_columns: usize,
    aggregators: Vec<Aggregator>,
    origins: Vec<Origin>,
    execution: &Execution,
) -> Result<Box<dyn Operator>> {
    Ok(if input.bulk_threads().is_some() {
        Box::new(BulkAggregate::new(input, key_columns, aggregators, origins, execution))
    } else {
        Box::new(IncrementalAggregate::new(input, key_columns, aggregators, state_meter(&execution.budget))?)
    })
}
