//! Aggregate: one row for each value of the key, with the key's columns and then a cell for each aggregator.
//!
//! A change to a group's input takes away its old row and adds its new one. A group with no input has no row,
//! except that with no key there is always exactly one.

mod bulk;
mod finished;
mod groups;
mod incremental;
mod typed;
mod unsummable;

use std::fmt;

use keyfold_group::Aggregator;
use keyfold_runtime::Budget;
use keyfold_table::Result;

pub(crate) use self::bulk::BulkAggregate;
use self::incremental::IncrementalAggregate;
pub(crate) use self::typed::open_aggregate;
use crate::operator::{Operator, state_meter};

#[derive(Debug)]
pub(crate) struct AggregateNode {
    /// The names of the input's columns. The first `key_columns` are the key, and aggregators may read any.
    pub(crate) inputs: Vec<String>,
    pub(crate) key_columns: usize,
    pub(crate) aggregators: Vec<Aggregator>,
    /// The bytes to hold before spilling.
    pub(crate) memory: Option<u64>,
}

impl AggregateNode {
    /// Input that only adds rows needs no state that can retract, and is grouped several times faster without.
    pub(crate) fn open(self, input: Box<dyn Operator>, budget: Option<&Budget>) -> Result<Box<dyn Operator>> {
        let Self { inputs, key_columns, aggregators, memory } = self;
        Ok(if input.bulk_threads().is_some() {
            let budget = budget.cloned().unwrap_or_default();
            Box::new(BulkAggregate::new(input, inputs, key_columns, aggregators, memory, budget))
        } else {
            Box::new(IncrementalAggregate::new(input, key_columns, aggregators, state_meter(budget))?)
        })
    }
}

impl fmt::Display for AggregateNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::explain::describe_aggregate(self.key_columns, &self.aggregators, &self.inputs))
    }
}
