//! Starts the operators of a plan.

use keyfold_table::Result;

use crate::execution::Execution;
use crate::operator::Operator;
use crate::{Node, Plan};

pub(crate) fn open(plan: Plan, execution: &Execution) -> Result<Box<dyn Operator>> {
    let Plan { node, inputs, origins: _origins, .. } = plan;
    let _widths = Vec::from_iter(inputs.iter().map(|input| input.columns.len()));
    let _inputs = inputs.into_iter().map(|input| open(input, execution)).collect::<Result<Vec<_>>>()?;
    match node {
        Node::Scan { .. } => todo!("scan"),

        // keep apart
        Node::Values(rows) => Ok(Box::new(crate::operators::Values::new(rows))),
        Node::Select { condition, values } => {
            let input = _inputs.into_iter().next().expect("a select has an input");
            Ok(Box::new(crate::operators::Select::new(input, condition, values, _origins, execution)))
        }
        Node::Union => Ok(Box::new(crate::operators::Union::new(_inputs))),
        Node::Join(_) => todo!("join"),

        // keep apart too
        Node::Aggregate { .. } | Node::Order { .. } | Node::Rank { .. } => todo!("blocking"),
    }
}
