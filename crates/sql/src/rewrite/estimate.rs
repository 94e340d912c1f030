//! About how many rows a relation has, from samples of its tables.

use keyfold_rows::{Expr, Op as Comparison};
use keyfold_table::Result;

use super::conditions::split_for_scan;
use crate::algebra::exprs::{as_column, columns_of};
use crate::algebra::{Columns, Op, Rel};

/// The share of rows that is taken to pass a condition of which nothing is known.
pub(super) const SOME_PASS: f64 = 0.3;

/// The values that an expression is drawn from. Filters make some rarer, and do not change this.
#[derive(Clone, Copy, Debug)]
pub(super) struct Spread {
    pub(super) values: f64,
    /// The rows of the table that they are in.
    pub(super) table_rows: f64,
}

/// `rel` has had its joins ordered.
pub(super) fn rows(rel: &Rel, columns: &Columns) -> Result<f64> {
    let input = || rows(&rel.inputs[0], columns);
    let rows = match &rel.op {
        Op::Scan { source, .. } => source.estimate(&keyfold_rows::Filter::all())?.rows,
        Op::Values { rows, .. } => rows.len() as f64,
        Op::Filter(conditions) if let Op::Scan { source, columns, .. } = &rel.inputs[0].op => {
            let (filter, others) = split_for_scan(conditions, columns);
            source.estimate(&filter)?.rows * others.iter().map(selectivity).product::<f64>()
        }
        Op::Filter(conditions) => input()? * conditions.iter().map(selectivity).product::<f64>(),
        Op::Join(join) => join.rows,
        Op::Aggregate { keys, .. } if keys.is_empty() => 1.0,
        Op::Aggregate { keys, .. } => {
            let rows = input()?;
            let values = keys.iter().map(|&(_, id)| Ok(spread(&Expr::Column(id), rows, columns)?.values));
            values.product::<Result<f64>>()?.min(rows)
        }
        Op::Order { limit: Some(limit), .. } => input()?.min(*limit as f64),
        Op::Union { .. } => rel.inputs.iter().map(|input| rows(input, columns)).sum::<Result<f64>>()?,
        Op::Map(_) | Op::Order { .. } | Op::Rank(_) => input()?,
    };
    Ok(rows.max(1.0))
}

pub(super) fn selectivity(condition: &Expr) -> f64 {
    match condition {
        Expr::Compare(_, Comparison::Eq, _) | Expr::Same(..) => SOME_PASS * SOME_PASS,
        Expr::Compare(_, Comparison::Ne, _) => 1.0 - SOME_PASS * SOME_PASS,
        Expr::Not(operand) if matches!(**operand, Expr::IsNull(_)) => 1.0,
        Expr::Not(operand) => 1.0 - selectivity(operand),
        _ => SOME_PASS,
    }
}

/// The spread of `value` in a relation of so many `rows`. A function of one field is taken to be as varied as that.
pub(super) fn spread(value: &Expr, rows: f64, columns: &Columns) -> Result<Spread> {
    let id =
        as_column(value).or_else(|| Some(columns_of([value])).filter(|read| read.len() == 1)?.pop_first());
    Ok(match id.and_then(|id| columns.field(id)) {
        Some((source, field)) => Spread {
            values: source.distinct(field)?,
            table_rows: source.estimate(&keyfold_rows::Filter::all())?.total,
        },
        None => Spread { values: rows, table_rows: rows },
    })
}

/// The share of pairs that agree in all of `keys`.
pub(super) fn share_matching(keys: impl IntoIterator<Item = [Spread; 2]>) -> f64 {
    let (mut independent, mut most_values, mut table_rows) = (1.0_f64, 1.0_f64, [1.0_f64; 2]);
    for sides in keys {
        let values = sides[0].values.max(sides[1].values);
        (independent, most_values) = (independent * values, most_values.max(values));
        table_rows = [0, 1].map(|side| table_rows[side].max(sides[side].table_rows));
    }
    // Several columns together are most often the key of the smaller table, and far from independent.
    1.0 / independent.min(most_values.max(table_rows[0].min(table_rows[1]))).max(1.0)
}
