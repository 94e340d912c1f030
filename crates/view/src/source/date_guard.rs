//! Refuses a query that would compare the dates of a file or an undeclared table as text, where that is not the order of
//! time.

use keyfold_group::{Aggregator, Function};
use keyfold_rows::sql::{DateSample, DateSpelling, is_iso_time};
use keyfold_rows::{Expr, Op, Value};
use keyfold_table::{Error, Result, Scan};

use super::value_origins::{ValueOrigin, origins_of, origins_of_column};
use super::{Source, TableSource};
use crate::{Node, Plan};

/// Keys and lists are judged by so many of the first.
const SAMPLED_VALUES: usize = 1000;

impl Source {
    /// Refuses to sort by `field` if it has [guarded](Self::guarding_dates) dates whose text does not sort as time does.
    pub fn check_sortable(&self, field: &str) -> Result<()> {
        check_field(self, field, DateSpelling::Sortable)
    }
}

impl Plan {
    /// Refuses it if it would compare such dates as text. [`run`](Self::run) does that itself.
    pub fn check_dates(&self) -> Result<()> {
        check(self)?;
        crate::stack::with_stack(|| self.inputs.iter().try_for_each(Self::check_dates))
    }
}

fn sample_of<'a>(values: impl IntoIterator<Item = &'a Value<'a>>) -> DateSample {
    let mut sample = DateSample::default();
    _ = values.into_iter().all(sample.taking(SAMPLED_VALUES));
    sample
}

fn sample_keys(table: &TableSource) -> Result<DateSample> {
    let mut sample = DateSample::default();
    let mut take = sample.taking(SAMPLED_VALUES);
    let mut add = move |key: &[u8]| take(&str::from_utf8(key).map_or(Value::Null, Value::from));
    if table.rows.writes().iter().all(|(key, row)| row.is_none() || add(key))
        && let Some(snapshot) = table.rows.snapshot()
    {
        let mut rows = snapshot.scan(&Scan::all());
        while rows.next_row()?.is_some_and(|(key, _)| add(key)) {}
    }
    drop(add);
    Ok(sample)
}

/// Checks what the top operator of `plan` compares. Orders are left to the planner, which alone can tell the terms that
/// were asked for from those that break ties.
pub(crate) fn check(plan: &Plan) -> Result<()> {
    if !reads_guarded(plan) {
        return Ok(());
    }
    match &plan.node {
        Node::Scan { filter, .. } => check_comparisons(plan, filter.expr()),
        Node::Select { condition, values } => {
            values.iter().chain([condition]).try_for_each(|value| check_comparisons(plan, value))
        }
        Node::Join(join) => {
            for key in &join.keys {
                let places = [key.left, plan.inputs[0].columns.len() + key.right];
                check_pair(places.map(|place| origins_of_column(plan, place)))?;
            }
            check_comparisons(plan, &join.residual)
        }
        Node::Aggregate { aggregators, .. } => {
            aggregators.iter().try_for_each(|aggregator| match aggregator {
                Aggregator::Of(Function::Min | Function::Max, place) => {
                    check_order(&origins_of_column(plan, *place))
                }
                _ => Ok(()),
            })
        }
        _ => Ok(()),
    }
}

fn reads_guarded(plan: &Plan) -> bool {
    let mut unvisited = vec![plan];
    while let Some(plan) = unvisited.pop() {
        if matches!(&plan.node, Node::Scan { source, .. } if source.guards_dates()) {
            return true;
        }
        unvisited.extend(&plan.inputs);
    }
    false
}

fn check_comparisons(plan: &Plan, expr: &Expr) -> Result<()> {
    let mut unvisited = vec![expr];
    while let Some(expr) = unvisited.pop() {
        match expr {
            Expr::In(subject, set) => {
                let iso = set.values().iter().find(|value| is_iso_time(value));
                check_pair([origins_of(plan, subject), Vec::from_iter(iso.map(ValueOrigin::Constant))])?;
            }
            // What meets a number is no date, and so needs no sample.
            Expr::Compare(_, _, right)
                if right.as_literal().is_some_and(|value| value.as_str().is_none()) => {}
            Expr::Compare(left, _, right) | Expr::Same(left, right) => {
                let sides = [left, right].map(|side| origins_of(plan, side));
                if matches!(expr, Expr::Compare(_, op, _) if !matches!(op, Op::Eq | Op::Ne)) {
                    sides.iter().try_for_each(|side| check_order(side))?;
                }
                check_pair(sides)?;
            }
            _ => {}
        }
        unvisited.extend(expr.operands());
    }
    Ok(())
}

fn guarded_among<'a>(origins: &[ValueOrigin<'a>]) -> impl Iterator<Item = (&'a Source, &'a str)> {
    origins.iter().filter_map(|origin| match *origin {
        ValueOrigin::Field(source, name) if source.guards_dates() => Some((source, name)),
        _ => None,
    })
}

fn check_order(origins: &[ValueOrigin<'_>]) -> Result<()> {
    guarded_among(origins).try_for_each(|(source, name)| check_field(source, name, DateSpelling::Sortable))
}

/// Refuses dates if those that they meet have a fitter spelling, since equal days would then differ.
fn check_pair(mut sides: [Vec<ValueOrigin<'_>>; 2]) -> Result<()> {
    for side in &mut sides {
        side.retain(|origin| !matches!(origin, ValueOrigin::Constant(value) if !is_iso_time(value)));
    }
    let [left, right] = &sides;
    for (own, others) in [(left, right), (right, left)] {
        for (source, name) in guarded_among(own).filter(|_| !others.is_empty()) {
            if source.dates(name)?.spelling() <= Some(DateSpelling::Iso) {
                continue;
            }
            for other in others {
                let dates = match *other {
                    ValueOrigin::Field(source, name) => source.dates(name)?,
                    ValueOrigin::Key(table) => sample_keys(table)?,
                    ValueOrigin::Listed(rows, place) => sample_of(rows.iter().map(|row| &row[place])),
                    ValueOrigin::Constant(value) => sample_of([value]),
                };
                dates.spelling().map_or(Ok(()), |fit| check_field(source, name, fit))?;
            }
        }
    }
    Ok(())
}

fn check_field(source: &Source, name: &str, fit: DateSpelling) -> Result<()> {
    if source.guards_dates()
        && let Some(why) = source.dates(name)?.refusal(name, fit)
    {
        return Err(Error::invalid(format!("{}: {why}", source.name())));
    }
    Ok(())
}
