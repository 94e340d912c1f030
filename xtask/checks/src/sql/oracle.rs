//! What says which rows are right, and how two results are compared.

use super::ast::{Expr, Query};
use super::database::Database;
use super::generate::Reach;
use super::print::{list, untyped};
use super::value::{Row, Type, Value};

const MOST_ROWS_SHOWN: usize = 12;

/// Something that answers queries without keyfold.
pub trait Oracle {
    /// What it can answer.
    fn reach(&self) -> Reach;

    /// Replaces its tables.
    fn load(&mut self, database: &Database);

    /// The rows of `query`, or why it has none to give.
    fn answer(&mut self, query: &Query) -> Result<Vec<Row>, String>;
}

/// Describes the two results of `query`, unless they have the same rows in an order that it allows.
pub fn difference(query: &Query, found: &[Row], expected: &[Row]) -> Option<String> {
    let agree = |found: &Row, expected: &Row, column: usize| match (&found[column], &expected[column]) {
        (Value::Number(found), Value::Number(expected)) if query.types[column] == Type::Float => {
            (found.to_f64() - expected.to_f64()).abs() <= 1e-9 * expected.to_f64().abs().max(1.0)
        }
        (found, expected) => found == expected,
    };
    // A float is the last column, so it cannot disturb the order of the others.
    let [sorted_found, sorted_expected] = [found, expected].map(|rows| {
        let mut rows = Vec::from_iter(rows);
        rows.sort();
        rows
    });
    let same_rows = (sorted_found.iter().zip(&sorted_expected))
        .take_while(|(found, expected)| (0..query.types.len()).all(|column| agree(found, expected, column)))
        .count();
    let show = |rows: &[&Row]| {
        let row = |row: &&Row| {
            format!("({})", list(row.iter().zip(&query.types), |(cell, kind)| untyped(cell, *kind)))
        };
        list(rows.iter().take(MOST_ROWS_SHOWN), row)
    };
    if same_rows < found.len().max(expected.len()) {
        return Some(format!(
            "wrong rows: {} for {}. In sorted order, after {same_rows} that agree:\n   found: {}\nexpected: {}",
            found.len(),
            expected.len(),
            show(&sorted_found[same_rows..]),
            show(&sorted_expected[same_rows..]),
        ));
    }
    let is_in_place = |(found, expected): (&Row, &Row)| {
        query
            .order
            .iter()
            .all(|key| !matches!(key.expr, Expr::Output { index, .. } if !agree(found, expected, index)))
    };
    let first = found.iter().zip(expected).position(|pair| !is_in_place(pair))?;
    let [found, expected] = [found, expected].map(|rows| show(&Vec::from_iter(&rows[first..])));
    Some(format!("wrong order: from row {first}\n   found: {found}\nexpected: {expected}"))
}
