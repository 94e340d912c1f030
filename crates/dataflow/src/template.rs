//! One plan for many queries.
//!
//! Queries that differ only in the filters of some scans, such as one for each customer, can be *members* of one dataflow.
//! Those scans find the members that a change concerns through an index of their filters, and mark each row with its
//! member. Operators above them keep the members' rows apart. All else, such as a table that each joins to, is kept once.

use std::fmt::Write;
use std::sync::Arc;

use keyfold_group::Aggregator;
use keyfold_rows::Filter;
use keyfold_table::{Result, ScanColumn};
use keyfold_view::{JoinKind, Node, Plan, Source};

/// A member's rows are read while the others wait, so a query whose own filters pass more runs alone.
const MOST_OWN_ROWS: f64 = 50_000.0;

pub(crate) struct Template {
    /// Its sources have no snapshots.
    pub(crate) plan: Plan,
    /// For each scan, from left to right, whether each member has a filter of its own there.
    pub(crate) is_own: Vec<bool>,
    /// Those of its first member.
    pub(crate) filters: Arc<[Filter]>,
    /// Whether it is that of a stored view, whose scans keep copies of their rows.
    pub(crate) is_stored: bool,
}

/// The scans of a plan, from left to right.
fn scans(plan: &Plan) -> impl Iterator<Item = (&Source, &Filter, &[ScanColumn])> {
    nodes(plan).filter_map(|plan| match &plan.node {
        Node::Scan { source, filter, columns } => Some((source, filter, &columns[..])),
        _ => None,
    })
}

fn nodes(plan: &Plan) -> impl Iterator<Item = &Plan> {
    let mut rest = vec![plan];
    std::iter::from_fn(move || rest.pop().inspect(|plan| rest.extend(plan.inputs.iter().rev())))
}

pub(crate) fn count_scans(plan: &Plan) -> usize {
    scans(plan).count()
}

pub(crate) fn filters_of(plan: &Plan) -> Arc<[Filter]> {
    scans(plan).map(|(_, filter, _)| filter.clone()).collect()
}

/// Text that is the same for plans that differ only in their scans' filters.
pub(crate) fn shape_of(plan: &Plan) -> String {
    nodes(plan).fold(String::new(), |mut shape, Plan { node, inputs, .. }| {
        let _ = match node {
            Node::Scan { source, columns, .. } => write!(shape, "{:?} {columns:?}", source.name()),
            Node::Join(join) => {
                write!(shape, "{:?}", keyfold_view::Join { holds_left: false, ..join.clone() })
            }
            Node::Aggregate { aggregators, .. } => {
                let fraction = |it: &Aggregator| match it {
                    Aggregator::Custom(start, _) => start().fraction().cloned(),
                    _ => None,
                };
                write!(shape, "{node:?} {:?}", Vec::from_iter(aggregators.iter().map(fraction)))
            }
            _ => write!(shape, "{node:?} {}", inputs.len()),
        };
        shape + ";"
    })
}

/// Text that is the same for plans that are lowered to the same operators, in any process.
pub(crate) fn description_of(plan: &Plan) -> String {
    let keys = Vec::from_iter(scans(plan).map(|(source, ..)| source.unique_fields().map(Vec::from_iter)));
    format!("{} {:?} {keys:?} {:?}", shape_of(plan), filters_of(plan), plan.columns)
}

/// For each scan of `plan`, whether it could be a member's own.
pub(crate) fn small_scans(plan: &Plan) -> Result<Vec<bool>> {
    let is_stamp = |column: &ScanColumn| matches!(column, ScanColumn::Version | ScanColumn::Timestamp);
    let stamped = Vec::from_iter(
        scans(plan).filter(|(.., columns)| columns.iter().any(is_stamp)).map(|it| it.0.name()),
    );
    // The index of filters reads plain values, and a journal with stamps has none.
    let is_small = |(source, filter, _): (&Source, &Filter, _)| {
        Ok(!filter.is_all()
            && !stamped.contains(&source.name())
            && source.estimate(filter)?.rows <= MOST_OWN_ROWS)
    };
    scans(plan).map(is_small).collect()
}

impl Template {
    /// One in which the scans that are `is_own` differ, or else none do if the operators could not keep members apart.
    pub(crate) fn new(mut plan: Plan, mut is_own: Vec<bool>) -> Self {
        if marks_rows(&plan, &mut is_own.iter().copied()).is_none() {
            is_own.fill(false);
        }
        let (filters, mut rest) = (filters_of(&plan), vec![&mut plan]);
        while let Some(Plan { node, inputs, .. }) = rest.pop() {
            if let Node::Scan { source, .. } = node {
                *source = source.clone().at(None);
            }
            rest.extend(inputs);
        }
        Self { plan, is_own, filters, is_stored: false }
    }

    pub(crate) fn stored(plan: Plan) -> Self {
        let is_own = vec![false; count_scans(&plan)];
        Self { is_stored: true, ..Self::new(plan, is_own) }
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.is_own.contains(&true)
    }

    /// For each scan, whether a query with `filters` would need its own filter there to share with this one's members.
    pub(crate) fn differences(&self, filters: &[Filter]) -> Vec<bool> {
        let pairs = self.filters.iter().zip(filters).zip(&self.is_own);
        pairs.map(|((first, other), &is_own)| is_own || first != other).collect()
    }
}

/// Whether the rows of `plan` have a member. `None` if it would have to give each member a copy of a shared row.
fn marks_rows(plan: &Plan, is_own: &mut dyn Iterator<Item = bool>) -> Option<bool> {
    let mut marks = Vec::new();
    for input in &plan.inputs {
        marks.push(marks_rows(input, is_own)?);
    }
    match (&plan.node, &marks[..]) {
        (Node::Scan { .. }, _) => is_own.next(),
        (Node::Join(join), [true, false]) if join.kind != JoinKind::Full => Some(true),
        (Node::Join(join), [false, true]) if join.kind == JoinKind::Inner => Some(true),
        _ if marks.contains(&true) => (!marks.contains(&false)).then_some(true),
        _ => Some(false),
    }
}
