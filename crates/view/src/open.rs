//! Starts the operators of a plan.

use keyfold_table::Result;

use crate::batch::WeightedBatch;
use crate::execution::Execution;
use crate::operator::{Arrival, Operator, StepOutcome};
use crate::operators::{BulkRank, Ranks, open_aggregate, open_order, open_scan};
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
    let Plan { node, inputs, origins: _origins, .. } = plan;
    let _widths = Vec::from_iter(inputs.iter().map(|input| input.columns.len()));
    let _inputs = inputs
        .into_iter()
        .map(|input| open_at(input, depth + 1, execution, profile.as_deref_mut()))
        .collect::<Result<Vec<_>>>()?;
    match node {
        Node::Scan { source, filter, columns } => open_scan(source, filter, columns, &execution.progress),

        // keep apart
        Node::Values(rows) => Ok(Box::new(crate::operators::Values::new(rows))),
        Node::Select { condition, values } => {
            let input = _inputs.into_iter().next().expect("a select has an input");
            Ok(Box::new(crate::operators::Select::new(input, condition, values, _origins, execution)))
        }
        Node::Union => Ok(Box::new(crate::operators::Union::new(_inputs))),
        Node::Join(join) => {
            Ok(Box::new(crate::operators::HashJoin::new(_inputs, _widths[0], join, _origins, execution)))
        }

        // keep apart too
        Node::Aggregate { key_columns, aggregators } => {
            Ok(open_aggregate(only(_inputs)?, key_columns, aggregators, _origins, execution))
        }
        Node::Order { terms, offset, limit, width } => {
            Ok(open_order(only(_inputs)?, terms, offset, limit, width, execution))
        }
        Node::Rank { function, partition, terms, ties, most } => {
            let ranks = Ranks { function, partition, terms, ties, most, width: _widths[0] };
            Ok(Box::new(BulkRank::new(only(_inputs)?, ranks, execution)))
        }
    }
}

fn count_rows(plan: Plan, execution: &Execution) -> Result<u64> {
    let (mut root, mut count) = (open(plan, &Execution { threads: 1, ..execution.clone() })?, 0);
    let mut add = |batch: &WeightedBatch<'_>| {
        count += batch.len as u64;
        Ok(())
    };
    while root.step(Arrival::Nothing, &mut [&mut add])? != StepOutcome::Commit {}
    Ok(count)
}

fn only(mut inputs: Vec<Box<dyn Operator>>) -> Result<Box<dyn Operator>> {
    inputs.pop().ok_or_else(|| keyfold_table::Error::invalid("an operator of the plan has no input"))
}
