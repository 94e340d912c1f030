//! TPC-H's 22 queries on stored tables: their speed beside DuckDB, and their memory under a small budget.

use anyhow::{Context, Result, ensure};
use keyfold::Store;
use keyfold_benches::{Line, Report, peak_heap_during, seconds};
use serde_json::Value;
use tpchgen::q_and_a::answers_sf1;

use crate::cells::{self, Row};
use crate::dbgen::Script;
use crate::sides::{self, Sides};

const SMALL_BUDGET_MIB: usize = 256;

pub fn run(report: &mut Report) -> Result<()> {
    let options = report.options.clone();
    let scale = options.scale.unwrap_or(if options.quick { 0.1 } else { 1.0 });
    let mut sides = Sides::load(&options, &format!("tpch-{scale}"), || sides::tpch_sources(scale))?;
    let numbers = Vec::from_iter((1..=22).filter(|&number| options.wants_query(number)));
    if options.wants("tpch speed") {
        let (store, mut all) = (sides.open(None)?, Vec::new());
        for_each_query(&mut sides, &store, scale, &numbers, |sides, number, script| {
            let times = sides.time(&store, [&script.select, &script.select_for_peer()], options.runs(5))?;
            report.add(sides::line(format!("TPC-H {number}"), times).target(1.0 / 3.0));
            all.push(times);
            Ok(())
        })?;
        report.add(sides::line("TPC-H, geometric mean".into(), sides::geometric_mean(&all)).target(1.0));
    }
    if options.wants("tpch budget") {
        let store = sides.open(Some(SMALL_BUDGET_MIB << 20))?;
        for_each_query(&mut sides, &store, scale, &numbers, |_, number, script| {
            let (heap, (time, rows)) = peak_heap_during(|| seconds(|| sides::read(&store, &script.select)));
            rows?;
            let work = format!("TPC-H {number} under a budget, in {:.0} ms: peak heap", time * 1e3);
            let line = Line::cost(work, "MiB", heap as f64 / f64::from(1 << 20));
            report.add(line.beside("the budget", SMALL_BUDGET_MIB as f64).target(1.0));
            Ok(())
        })?;
    }
    Ok(())
}

/// Checks each query's answer, and then measures it. One that fails does not keep the others from running.
fn for_each_query(
    sides: &mut Sides,
    store: &Store,
    scale: f64,
    numbers: &[usize],
    mut measure: impl FnMut(&mut Sides, usize, &Script) -> Result<()>,
) -> Result<()> {
    let mut failed = Vec::new();
    for &number in numbers {
        let script = Script::new(number, scale);
        let execute = |sides: &mut Sides, statement: &Option<String>| {
            statement.iter().try_for_each(|statement| {
                sides.duckdb.sql(statement)?;
                anyhow::Ok(store.execute(statement, ()).map(drop)?)
            })
        };
        // A run that was interrupted may have left the view.
        let clear = script.after.as_ref().map(|drop| drop.replace("view", "view if exists"));
        let outcome = execute(sides, &clear)
            .and_then(|()| execute(sides, &script.before))
            .and_then(|()| check(sides, store, scale, number, &script))
            .and_then(|()| measure(sides, number, &script))
            .and_then(|()| execute(sides, &script.after));
        if let Err(error) = outcome {
            eprintln!("TPC-H {number}: {error:#}");
            failed.push(number);
        }
    }
    ensure!(failed.is_empty(), "these queries of TPC-H failed: {failed:?}");
    Ok(())
}

fn check(sides: &mut Sides, store: &Store, scale: f64, number: usize, script: &Script) -> Result<()> {
    let mut rows = Vec::new();
    cells::for_each_row(store, &script.select, |row| rows.push(row))?;
    cells::ensure_same(&rows, &sides.duckdb.sql(&script.select_for_peer())?)?;
    if scale == 1.0 { ensure_published(number, &rows) } else { Ok(()) }
}

/// Fails unless `rows` are the standard's answer, in its order and to the two decimals that it prints.
fn ensure_published(number: usize, rows: &[Row]) -> Result<()> {
    let answer = answers_sf1::answer(number as i32).context("there is no such answer")?;
    let lines = Vec::from_iter(answer.lines().filter(|line| !line.trim().is_empty()).skip(1));
    // The standard asks for only the first rows of these, but their text has no LIMIT.
    let is_cut = [2, 3, 10, 18, 21].contains(&number) && rows.len() > lines.len();
    ensure!(is_cut || rows.len() == lines.len(), "{} rows, and the answer has {}", rows.len(), lines.len());
    for (row, line) in rows.iter().zip(lines) {
        let agrees = |(column, (cell, printed)): (usize, (&Value, &str))| {
            let Some((ours, printed)) = cell.as_f64().zip(printed.trim().parse::<f64>().ok()) else {
                return cell.as_str().map(str::trim) == Some(printed.trim());
            };
            match (number, column) {
                // tpchgen's copy has lost the last two digits of each key.
                (11, 0) => (ours / 100.0).floor() == printed,
                // It prints 348406.02, where exact arithmetic and DuckDB give 348406.05.
                (17, 0) => (ours - printed).abs() < 0.04,
                _ => (ours - printed).abs() < 0.0051,
            }
        };
        ensure!(row.iter().zip(line.split('|')).enumerate().all(agrees), "{row:?} should be {line}");
    }
    Ok(())
}
