//! Removes what nothing reads: computed columns, aggregates, marks, ranks, and orders that a later operator would lose.

use keyfold_view::JoinKind;

use crate::algebra::{ColumnSet, Op, Rel};

/// `is_seen_in_order` says that the order of the rows reaches the result.
pub(super) fn prune(Rel { mut op, mut inputs }: Rel, mut needed: ColumnSet, is_seen_in_order: bool) -> Rel {
    let is_useless = match &mut op {
        Op::Map(values) => {
            values.retain(|(id, _)| needed.contains(id));
            values.is_empty()
        }
        Op::Aggregate { calls, .. } => {
            calls.retain(|(id, _)| needed.contains(id));
            needed.clear();
            false
        }
        Op::Union { columns, sources } => {
            for source in sources {
                let mut is_needed = columns.iter().map(|id| needed.contains(id));
                source.retain(|_| is_needed.next() == Some(true));
            }
            columns.retain(|id| needed.contains(id));
            needed.clear();
            false
        }
        Op::Join(join) => match join.kind {
            JoinKind::Single => inputs[1].outputs().is_disjoint(&needed),
            _ => join.mark.is_some_and(|mark| !needed.contains(&mark)),
        },
        Op::Rank(rank) => rank.most.is_none() && !needed.contains(&rank.output),
        Op::Order { offset: 0, limit: None, .. } => !is_seen_in_order,
        _ => false,
    };
    if is_useless {
        return prune(inputs.swap_remove(0), needed, is_seen_in_order);
    }
    needed.append(&mut op.reads());
    let is_seen_in_order = is_seen_in_order && matches!(op, Op::Map(_) | Op::Filter(_));
    if let Op::Join(_) = op {
        let [left, right] = Rel::split(inputs);
        let right = prune(right, needed.clone(), false);
        needed.append(&mut right.free_columns());
        return Rel { op, inputs: vec![prune(left, needed, false), right] };
    }
    Rel { op, inputs }.map_inputs(|input| prune(input, needed.clone(), is_seen_in_order))
}
