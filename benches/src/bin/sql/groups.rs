//! db-benchmark's ten GROUP BY queries, on a stored table beside DuckDB on its own.

use anyhow::{Context, Result, ensure};
use keyfold::Store;
use keyfold_benches::db_benchmark::{self, Data};
use keyfold_benches::{Python, Report};
use serde_json::Value;

use crate::cells;
use crate::sides::{self, Sides, Source};

const DEFINITION: &str = "n integer, id1 text, id2 text, id3 text, id4 integer, id5 integer, id6 integer, \
    v1 integer, v2 integer, v3 double precision, PRIMARY KEY (n)";

/// Each query, and how many of its first columns are keys.
const QUERIES: [(&str, usize); 10] = [
    ("SELECT id1, sum(v1) AS v1 FROM x GROUP BY id1", 1),
    ("SELECT id1, id2, sum(v1) AS v1 FROM x GROUP BY id1, id2", 2),
    ("SELECT id3, sum(v1) AS v1, avg(v3) AS v3 FROM x GROUP BY id3", 1),
    ("SELECT id4, avg(v1) AS v1, avg(v2) AS v2, avg(v3) AS v3 FROM x GROUP BY id4", 1),
    ("SELECT id6, sum(v1) AS v1, sum(v2) AS v2, sum(v3) AS v3 FROM x GROUP BY id6", 1),
    ("SELECT id4, id5, median(v3) AS middle, stddev_samp(v3) AS spread FROM x GROUP BY id4, id5", 2),
    ("SELECT id3, max(v1) - min(v2) AS span FROM x GROUP BY id3", 1),
    (
        "SELECT id6, v3 FROM (SELECT id6, v3, row_number() OVER (PARTITION BY id6 ORDER BY v3 DESC) AS place \
         FROM x WHERE v3 IS NOT NULL) ranked WHERE place <= 2",
        1,
    ),
    ("SELECT id2, id4, power(corr(v1, v2), 2) AS r2 FROM x GROUP BY id2, id4", 2),
    (
        "SELECT id1, id2, id3, id4, id5, id6, sum(v3) AS v3, count(*) AS size FROM x \
         GROUP BY id1, id2, id3, id4, id5, id6",
        6,
    ),
];

pub fn run(report: &mut Report) -> Result<()> {
    let options = report.options.clone();
    let rows = if options.quick { 1_000_000 } else { 10_000_000 };
    let mut sides = Sides::load(&options, &format!("db-benchmark-{rows}"), || {
        let csv = Data::new(rows, &db_benchmark::numbered()).file("csv")?;
        Ok(vec![Source { name: "x", definition: DEFINITION, csv }])
    })?;
    let (store, mut all) = (sides.open(None)?, Vec::new());
    for (number, (select, keys)) in (1..).zip(QUERIES).filter(|(number, _)| options.wants_query(*number)) {
        let (ours, theirs) = (digest(&store, select, keys)?, peers_digest(&mut sides.duckdb, select, keys)?);
        let agree = ours.iter().zip(&theirs).all(|(&ours, &theirs)| cells::is_near(ours, theirs));
        ensure!(agree, "{select}: keyfold has {ours:?}, and DuckDB {theirs:?}");
        let times = sides.time(&store, [select; 2], options.runs(3))?;
        report.add(sides::line(format!("db-benchmark in SQL: q{number}"), times));
        all.push(times);
    }
    if !all.is_empty() {
        let work = "db-benchmark in SQL: geometric mean".into();
        report.add(sides::line(work, sides::geometric_mean(&all)).target(1.0));
    }
    Ok(())
}

/// The number of rows; then each value column's sum, with a weight made from the last two digits of each key.
fn digest(store: &Store, select: &str, keys: usize) -> Result<Vec<f64>> {
    let end = |key: &Value| match key.as_str() {
        Some(text) => text[text.len() - 2..].parse().unwrap_or(f64::NAN),
        None => key.as_f64().unwrap_or(f64::NAN) % 100.0,
    };
    let mut sums = vec![0.0];
    cells::for_each_row(store, select, |row| {
        let weight: f64 = (1..).zip(&row[..keys]).map(|(place, key)| f64::from(place) * end(key)).sum();
        sums.resize(1 + row.len() - keys, 0.0);
        sums[0] += 1.0;
        for (sum, cell) in sums[1..].iter_mut().zip(&row[keys..]) {
            *sum += (1.0 + weight) * cell.as_f64().unwrap_or(0.0);
        }
    })?;
    Ok(sums)
}

fn peers_digest(duckdb: &mut Python, select: &str, keys: usize) -> Result<Vec<f64>> {
    let columns = duckdb.sql(&format!("DESCRIBE {select}"))?.len();
    let ends = (1..=keys).map(|place| format!(" + {place} * right(#{place}::VARCHAR, 2)::INT"));
    let weight = String::from_iter(ends);
    let sums = (keys + 1..=columns).map(|place| format!(", fsum((1{weight}) * #{place}::DOUBLE)"));
    let rows = duckdb.sql(&format!("SELECT count(*){} FROM ({select})", String::from_iter(sums)))?;
    rows[0].iter().map(|sum| sum.as_f64().context("a column is all null")).collect()
}
