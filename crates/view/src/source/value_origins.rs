//! Follows a value down a plan, to where it comes from unchanged.

use keyfold_group::{Aggregator, Function};
use keyfold_rows::{Expr, Value};

use super::file_order::input_at;
use super::{Source, SourceKind, TableSource};
use crate::{Node, Plan, ScanColumn};

/// A value may have many origins, by many ways. The search ends after so many steps.
const MOST_STEPS: usize = 1000;

pub(super) enum ValueOrigin<'a> {
    Field(&'a Source, &'a str),
    Key(&'a TableSource),
    /// A column of VALUES.
    Listed(&'a [Vec<Value<'static>>], usize),
    Constant(&'a Value<'static>),
}

/// A value, as seen from an operator.
enum Place<'a> {
    Computed(&'a Expr),
    Input(usize),
    Output(usize),
}

/// Those of an expression in the top operator of `plan`.
pub(super) fn origins_of<'a>(plan: &'a Plan, expr: &'a Expr) -> Vec<ValueOrigin<'a>> {
    search(plan, Place::Computed(expr))
}

/// Those of a column of the inputs of `plan`.
pub(super) fn origins_of_column(plan: &Plan, place: usize) -> Vec<ValueOrigin<'_>> {
    search(plan, Place::Input(place))
}

fn search<'a>(plan: &'a Plan, start: Place<'a>) -> Vec<ValueOrigin<'a>> {
    use Place::*;
    let (mut found, mut unvisited) = (Vec::new(), vec![(plan, start)]);
    for _ in 0..MOST_STEPS {
        let Some((plan, place)) = unvisited.pop() else { break };
        match (place, &plan.node) {
            (Computed(Expr::Column(place)), _) => unvisited.push((plan, Input(*place))),
            (Computed(Expr::Field(field)), Node::Scan { source, .. }) if !is_of_group(source) => {
                found.push(ValueOrigin::Field(source, field.name()))
            }
            (Computed(Expr::Coalesce(values)), _) => {
                unvisited.extend(values.iter().map(|it| (plan, Computed(it))))
            }
            (Computed(Expr::Case(operands)), _) => {
                unvisited.extend(operands.chunks(2).flat_map(<[Expr]>::last).map(|it| (plan, Computed(it))))
            }
            (Computed(other), _) => found.extend(other.as_literal().map(ValueOrigin::Constant)),
            (Input(place), _) => {
                unvisited.extend(input_at(plan, place).map(|(input, place)| (input, Output(place))))
            }
            (Output(place), Node::Scan { source, columns, .. }) => match (&columns[place], &source.kind) {
                (ScanColumn::Field(name), _) if !is_of_group(source) => {
                    found.push(ValueOrigin::Field(source, name))
                }
                (ScanColumn::Key, SourceKind::Table(table)) => found.push(ValueOrigin::Key(table)),
                _ => {}
            },
            (Output(place), Node::Values(rows)) => found.push(ValueOrigin::Listed(rows, place)),
            (Output(place), Node::Select { values, .. }) => unvisited.push((plan, Computed(&values[place]))),
            (Output(place), Node::Join(join)) => unvisited.push((plan, Input(join.output[place]))),
            (Output(place), Node::Aggregate { key_columns, aggregators }) if place >= *key_columns => {
                if let Aggregator::Of(Function::Min | Function::Max, place) = aggregators[place - key_columns]
                {
                    unvisited.push((plan, Input(place)));
                }
            }
            (Output(place), Node::Union) => {
                unvisited.extend(plan.inputs.iter().map(|input| (input, Output(place))))
            }
            (Output(place), Node::Aggregate { .. } | Node::Order { .. } | Node::Rank { .. }) => {
                unvisited.push((plan, Input(place)))
            }
        }
    }
    found
}

/// Whether it is the file of a group, which takes SQL only in its filter. That was checked when it was bound.
fn is_of_group(source: &Source) -> bool {
    matches!(&source.kind, SourceKind::File(file) if file.checked.is_some())
}
