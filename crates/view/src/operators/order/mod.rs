//! Order and limit: the first rows of the input by some of its columns, and then by its key.
//!
//! Without a limit it passes changes on as they are, and order shows only in a whole result. With one, a row that
//! comes to be among the first is added, and one that ceases to be is taken away.

mod bulk;
mod first;
mod keys;
mod limit;
mod sort;
mod top;

use std::any::Any;
use std::fmt;

use keyfold_group::SortColumn;
use keyfold_runtime::Budget;
use keyfold_table::Result;

use self::bulk::BulkOrder;
pub(crate) use self::keys::SortKeys;
use self::limit::Limit;
use self::sort::SortOnReplay;
use self::top::TopN;
use super::aggregate::BulkAggregate;
use crate::OrderTerm;
use crate::execution::Execution;
use crate::operator::{Operator, state_meter};

pub(crate) fn open_order(
    input: Box<dyn Operator>,
    terms: Vec<OrderTerm>,
    offset: u64,
    limit: Option<u64>,
    width: usize,
    execution: &Execution,
) -> Box<dyn Operator> {
    let wanted = offset..limit.map_or(u64::MAX, |limit| offset.saturating_add(limit));
    if terms.is_empty() || wanted.is_empty() {
        Box::new(Limit::new(input, wanted, width))
    } else {
        Box::new(BulkOrder::new(input, terms, wanted, width, execution))
    }
}

#[derive(Debug)]
pub(crate) struct OrderNode {
    /// The names of the input's columns.
    pub(crate) inputs: Vec<String>,
    pub(crate) keys: SortKeys,
    /// Whether the rows may come in any order. A limit still keeps the first.
    pub(crate) is_unordered: bool,
    pub(crate) limit: Option<u64>,
}

impl OrderNode {
    /// A bulk aggregate is left to order its own groups, since it can drop those beyond the limit as it goes.
    pub(crate) fn open(
        self,
        mut input: Box<dyn Operator>,
        budget: Option<&Budget>,
    ) -> Result<Box<dyn Operator>> {
        if let Some(aggregate) = (&mut *input as &mut dyn Any).downcast_mut::<BulkAggregate>() {
            aggregate.arrange((!self.is_unordered).then_some(self.keys.terms), self.limit);
            return Ok(input);
        }
        Ok(match self.limit {
            Some(limit) => Box::new(TopN::new(input, self.keys, limit, state_meter(budget))?),
            None => Box::new(SortOnReplay { input, keys: self.keys }),
        })
    }
}

impl fmt::Display for OrderNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key_columns = self.keys.key_columns;
        let terms = self.keys.terms.iter().map(|term| {
            let column = match term.column {
                SortColumn::Key(column) => column,
                SortColumn::Cell(cell) => key_columns + cell,
            };
            format!("{}{}", self.inputs[column], if term.descending { " desc" } else { "" })
        });
        if self.is_unordered && self.limit.is_none() {
            return f.write_str("Order any");
        }
        let terms = Vec::from_iter(terms.chain(self.inputs[..key_columns].iter().cloned()));
        write!(f, "Order by [{}]", terms.join(", "))?;
        self.limit.map_or(Ok(()), |limit| write!(f, " limit {limit}"))
    }
}
