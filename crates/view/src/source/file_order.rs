//! Orders a file's records by their places.
//!
//! A record's key is text such as `line 7`, and by its bytes `line 10` would come before that.

use keyfold_rows::{Expr, Function, Type};

use super::{FileSource, SourceKind};
use crate::{Node, OrderTerm, Plan, ScanColumn};

/// The column of a file that `plan` gives at `place`, if it passes one on unchanged.
fn file_column(mut plan: &Plan, mut place: usize) -> Option<(&FileSource, &ScanColumn)> {
    loop {
        place = match &plan.node {
            Node::Scan { source, columns, .. } => {
                let SourceKind::File(file) = &source.kind else { return None };
                return Some((file, &columns[place]));
            }
            Node::Select { values, .. } if let Expr::Column(below) = values[place] => below,
            Node::Join(join) => join.output[place],
            Node::Aggregate { key_columns, .. } if place < *key_columns => place,
            Node::Order { .. } | Node::Rank { .. } => place,
            _ => return None,
        };
        (plan, place) = input_at(plan, place)?;
    }
}

/// The input that has `place` among the columns of all the inputs of `plan`, and its place in that one.
pub(super) fn input_at(plan: &Plan, mut place: usize) -> Option<(&Plan, usize)> {
    for input in &plan.inputs {
        let Some(later) = place.checked_sub(input.columns.len()) else { return Some((input, place)) };
        place = later;
    }
    None
}

fn is_place(input: &Plan, term: &OrderTerm) -> bool {
    matches!(file_column(input, term.column), Some((_, ScanColumn::Key)))
}

/// `plan`, which takes the keys of files in the order of their records if it is an order.
pub(crate) fn by_places(mut plan: Plan) -> Plan {
    let (Node::Order { terms, .. }, [input]) = (&mut plan.node, &plan.inputs[..]) else { return plan };
    if terms.first().is_some_and(|first| !first.descending && is_place(input, first)) && is_one_scan(input) {
        // With no terms an order keeps that of its input, and stops at its limit.
        terms.clear();
    }
    if !terms.iter().any(|term| is_place(input, term)) {
        return plan;
    }
    // Of two keys, the shorter is the earlier.
    let length = Function::resolve("octet_length", &[Type::Text]).expect("it is built in");
    let mut columns = input.columns.clone();
    let mut values = Vec::from_iter((0..columns.len()).map(Expr::Column));
    for term in std::mem::take(terms) {
        if is_place(input, &term) {
            terms.push(OrderTerm { column: values.len(), ..term });
            values.push(Expr::Call(length, vec![Expr::Column(term.column)]));
            columns.push(format!("octet_length({})", columns[term.column]));
        }
        terms.push(term);
    }
    let (node, inputs) = (Node::Select { condition: Expr::TRUE, values }, std::mem::take(&mut plan.inputs));
    plan.inputs.push(Plan { node, inputs, columns, estimate: None, origins: Vec::new() });
    plan
}

/// Whether it is a scan with nothing but selects above it.
fn is_one_scan(mut plan: &Plan) -> bool {
    while let (Node::Select { .. }, [input]) = (&plan.node, &plan.inputs[..]) {
        plan = input;
    }
    matches!(plan.node, Node::Scan { .. })
}
