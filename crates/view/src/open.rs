//! Starts the operators of a plan.

use keyfold_table::{Error, Result};

use crate::batch::WeightedBatch;
use crate::execution::Execution;
use crate::operator::{Arrival, Operator, StepOutcome};
use crate::operators::{
    BulkRank, HashJoin, Ranks, Select, SortKeys, Union, Values, open_aggregate, open_order, open_scan, slice,
};
use crate::profile::{Measured, Profile};
use crate::stack::{StackGuard, with_stack};
use crate::{Node, Plan, first_rows};

pub(crate) fn open(plan: Plan, execution: &Execution) -> Result<Box<dyn Operator>> {
    open_at(plan, 0, execution, None)
}

/// Opens an operator at `depth` in the tree. With a `profile`, it and its inputs are measured.
pub(crate) fn open_at(
    plan: Plan,
    depth: usize,
    execution: &Execution,
    mut profile: Option<&mut Profile>,
) -> Result<Box<dyn Operator>> {
    let measures = profile.as_mut().map(|profile| plan.line(depth).map(|line| profile.add(line, depth)));
    let measures = measures.transpose()?;
    let mut operator = with_stack(|| open_node(plan, depth, execution, profile))?;
    if let Some(measures) = measures {
        operator = Box::new(Measured { operator, measures });
    }
    Ok(StackGuard::around(operator, depth))
}

fn open_node(
    plan: Plan,
    depth: usize,
    execution: &Execution,
    mut profile: Option<&mut Profile>,
) -> Result<Box<dyn Operator>> {
    let plan = first_rows::narrowed(plan, &|plan| count_rows(plan, execution))?;
    let group_keys = SortKeys::of(&plan);
    let Plan { node, inputs, origins, .. } = plan;
    let first_width = inputs.first().map_or(0, |input| input.columns.len());
    let inputs = inputs
        .into_iter()
        .map(|input| open_at(input, depth + 1, execution, profile.as_deref_mut()))
        .collect::<Result<Vec<_>>>()?;
    Ok(match node {
        Node::Scan { source, filter, columns } => open_scan(source, filter, columns, &execution.progress)?,
        Node::Values(rows) => Box::new(Values::new(rows)),
        Node::Select { condition, values } => {
            Box::new(Select::new(only(inputs)?, condition, values, origins, execution))
        }
        Node::Union => Box::new(Union::new(inputs)),
        Node::Join(join) => Box::new(HashJoin::new(inputs, first_width, join, origins, execution)),
        Node::Aggregate { key_columns, aggregators } => {
            open_aggregate(only(inputs)?, key_columns, aggregators, origins, execution)?
        }
        Node::Order { terms, offset, limit, width } => {
            open_order(only(inputs)?, terms, slice(offset, limit), width, group_keys, execution)?
        }
        Node::Rank { function, partition, terms, ties, most } => {
            let ranks = Ranks { function, partition, terms, ties, most, width: first_width };
            Box::new(BulkRank::new(only(inputs)?, ranks, execution))
        }
    })
}

/// It runs while a larger plan is being opened, and so on one thread.
fn count_rows(plan: Plan, execution: &Execution) -> Result<u64> {
    let (mut root, mut count) = (open(plan, execution)?, 0);
    let mut add = |batch: &WeightedBatch<'_>| {
        count += batch.len as u64;
        Ok(())
    };
    while root.step(Arrival::Nothing, &mut [&mut add])? != StepOutcome::Commit {}
    Ok(count)
}

fn only(mut inputs: Vec<Box<dyn Operator>>) -> Result<Box<dyn Operator>> {
    inputs.pop().ok_or_else(|| Error::invalid("an operator of the plan has no input"))
}
