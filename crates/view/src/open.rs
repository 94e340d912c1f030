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
        Node::Values(_) | Node::Select { .. } | Node::Union | Node::Join(_) => todo!("join"),

        // keep apart too
        Node::Aggregate { .. } | Node::Order { .. } | Node::Rank { .. } => todo!("blocking"),
    }
}
