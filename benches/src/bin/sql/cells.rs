//! Reads a result as rows of JSON values, and compares two results.

use std::cmp::Ordering;

use anyhow::{Context, Result, ensure};
use keyfold::Store;
use serde_json::{Map, Value};

pub type Row = Vec<Value>;

/// Runs `select`, and hands `visit` each row's cells in the order of the columns.
pub fn for_each_row(store: &Store, select: &str, mut visit: impl FnMut(Row)) -> Result<()> {
    let mut rows = store.query(select, ())?;
    let names = Vec::from_iter(rows.columns().iter().map(|column| column.name.to_string()));
    while let Some(row) = rows.next_row()? {
        let mut row: Map<String, Value> = serde_json::from_slice(row)?;
        let cells = names.iter().map(|name| row.remove(name).context("a row lacks a column"));
        visit(cells.collect::<Result<_>>()?);
    }
    Ok(())
}

/// A number, or text that spells one, which is how DuckDB's decimals arrive.
pub fn number(cell: &Value) -> Option<f64> {
    cell.as_f64().or_else(|| cell.as_str()?.trim().parse().ok())
}

/// DuckDB rounds as it goes, so a small difference is allowed.
pub fn is_near(ours: f64, theirs: f64) -> bool {
    (ours - theirs).abs() <= ours.abs() * 1e-10
}

/// Fails unless the two have the same rows. Their order may differ, since ORDER BY can leave ties.
pub fn ensure_same(ours: &[Row], theirs: &[Row]) -> Result<()> {
    ensure!(ours.len() == theirs.len(), "keyfold has {} rows, and DuckDB {}", ours.len(), theirs.len());
    let [ours, theirs] = [ours, theirs].map(|rows| {
        let mut rows = Vec::from_iter(rows);
        rows.sort_by(|left, right| {
            left.iter().zip(*right).map(order).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        });
        rows
    });
    let agree = |(ours, theirs): (&Value, &Value)| {
        ours == theirs
            || ours.as_f64().zip(number(theirs)).is_some_and(|(ours, theirs)| is_near(ours, theirs))
    };
    for (ours, theirs) in ours.into_iter().zip(theirs) {
        let is_same = ours.len() == theirs.len() && ours.iter().zip(theirs).all(agree);
        ensure!(is_same, "keyfold has {ours:?}, and DuckDB {theirs:?}");
    }
    Ok(())
}

fn order((left, right): (&Value, &Value)) -> Ordering {
    match (number(left), number(right)) {
        (Some(left), Some(right)) => left.total_cmp(&right),
        (None, None) => left.as_str().cmp(&right.as_str()),
        (left, right) => left.is_some().cmp(&right.is_some()),
    }
}
