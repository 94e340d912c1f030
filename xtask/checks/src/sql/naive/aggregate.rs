//! The aggregates, by their definitions.

use super::super::ast::AggregateFunction::{self, *};
use super::super::decimal::Decimal;
use super::super::value::{Row, Value};

/// `rows` are the arguments for each row in which none is null. It gives none for null.
pub(super) fn of(function: AggregateFunction, rows: &[Row]) -> Option<Value> {
    let (count, firsts) = (Decimal::from(rows.len()), rows.iter().flat_map(|row| row.first()));
    let number = match function {
        Count => count,
        Min | BoolAnd => return firsts.min().cloned(),
        Max | BoolOr => return firsts.max().cloned(),
        Sum => sum(numbers(rows, 0).cloned())?,
        Avg => sum(numbers(rows, 0).cloned())?.quotient(&count)?,
        Median => percentile(rows, 0.5)?,
        Percentile(fraction) => percentile(rows, fraction)?,
        Spread { is_sample, is_root } => {
            let divisor = count.times(&count.minus(&usize::from(is_sample).into()));
            let variance = moment(rows, 0, 0)?.quotient(&divisor)?.to_f64();
            Decimal::from_f64(if is_root { variance.sqrt() } else { variance })?
        }
        Corr => {
            let spreads = moment(rows, 0, 0)?.times(&moment(rows, 1, 1)?);
            Decimal::from_f64(moment(rows, 0, 1)?.to_f64() / spreads.to_f64().sqrt())?
        }
    };
    Some(Value::Number(number))
}

fn numbers(rows: &[Row], column: usize) -> impl Iterator<Item = &Decimal> {
    rows.iter().flat_map(move |row| row[column].number())
}

fn sum(numbers: impl Iterator<Item = Decimal>) -> Option<Decimal> {
    numbers.reduce(|sum, number| sum.plus(&number))
}

/// nΣxy − ΣxΣy, for the columns x and y.
fn moment(rows: &[Row], x: usize, y: usize) -> Option<Decimal> {
    let products = sum(numbers(rows, x).zip(numbers(rows, y)).map(|(x, y)| x.times(y)))?;
    let sums = sum(numbers(rows, x).cloned())?.times(&sum(numbers(rows, y).cloned())?);
    Some(products.times(&rows.len().into()).minus(&sums))
}

fn percentile(rows: &[Row], fraction: f64) -> Option<Decimal> {
    let mut sorted = Vec::from_iter(numbers(rows, 0));
    sorted.sort();
    let place = fraction * sorted.len().checked_sub(1)? as f64;
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    Some(below.plus(&above.minus(below).times(&Decimal::from_f64(place.fract())?)))
}
