//! Varied queries on the flights of 2013, checked row by row against DuckDB.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use keyfold_benches::{Line, Program, Python, Sample, seconds};
use keyfold_view::Query;
use serde_json::Value;

/// Each is `--by`, `--agg`, other options, and what follows `FROM flights` in SQL.
const QUERIES: [(&str, &str, &[&str], &str); 14] = [
    ("carrier", "count,sum:distance", &[], "GROUP BY ALL ORDER BY 1"),
    ("", "count,count:dep_delay,sum:dep_delay,avg:arr_delay,min:air_time,max:dest", &[], ""),
    ("origin,dest", "avg:dep_delay,avg:arr_delay,distinct:carrier", &[], "GROUP BY ALL ORDER BY 1, 2"),
    ("tailnum", "count,min:time_hour,max:time_hour,sum:air_time", &[], "GROUP BY ALL ORDER BY 1"),
    ("dep_delay", "count,distinct:tailnum", &[], "GROUP BY ALL ORDER BY 1"),
    ("month,day,hour", "max:dep_delay,min:arr_delay,avg:distance", &[], "GROUP BY ALL ORDER BY 1, 2, 3"),
    ("time_hour,carrier,flight", "count,sum:arr_delay", &[], "GROUP BY ALL ORDER BY 1, 2, 3"),
    ("year", "distinct:time_hour,distinct:tailnum,distinct:dep_time,count:tailnum", &[], "GROUP BY ALL"),
    (
        "tailnum,dest",
        "sum:distance",
        &["--order-by", "sum_distance:desc", "--limit", "25"],
        "GROUP BY ALL ORDER BY 3 DESC, 1, 2 LIMIT 25",
    ),
    (
        "time_hour,flight",
        "count,avg:air_time",
        &["--order-by", "flight:desc", "--limit", "100"],
        "GROUP BY ALL ORDER BY 2 DESC, 1 LIMIT 100",
    ),
    (
        "tailnum,month",
        "count,max:arr_delay",
        &["--order-by", "count:desc,max_arr_delay"],
        "GROUP BY ALL ORDER BY 3 DESC, 4, 1, 2",
    ),
    (
        "carrier,month",
        "count,avg:dep_delay",
        &["--where", "origin = JFK", "--where", "dep_delay > 60"],
        "WHERE origin = 'JFK' AND dep_delay > 60 GROUP BY ALL ORDER BY 1, 2",
    ),
    (
        "origin",
        "count,sum:arr_delay,min:arr_delay",
        &["--where", "dep_time = null"],
        "WHERE dep_time IS NULL GROUP BY ALL ORDER BY 1",
    ),
    ("", "count,avg:distance", &["--where", "distance < 0"], "WHERE distance < 0"),
];

/// Checks each query on the file and on a table, with and without a budget of 1 MiB. Returns how many, and
/// the time that they take from the file.
pub fn check(path: &Path, program: &Program<'_>, peers: &mut Python) -> Result<(usize, Line)> {
    let path = path.canonicalize()?;
    let path = path.to_str().context("the path is not UTF-8")?;
    let file =
        format!("read_csv('{}', nullstr='NA', types={{'time_hour':'VARCHAR'}})", path.replace('\'', "''"));
    peers.sql(&format!("CREATE TABLE flights AS FROM {file}"))?;
    peers.sql("SET default_null_order = 'nulls_first_on_asc_last_on_desc'")?;
    program.run(&["import", "flights", path, "--key", "time_hour,carrier,flight", "--null", "NA"])?;
    let mut runs = [[0.0; 2]; 3];
    for (by, aggregates, options, rest) in QUERIES {
        let query = Query::new(by, aggregates)?;
        let cells = aggregates.split(',').map(|aggregate| match aggregate.split_once(':') {
            None => "count(*)".into(),
            Some(("distinct", field)) => format!("count(DISTINCT {field})"),
            Some((function, field)) => format!("{function}({field})"),
        });
        let columns = Vec::from_iter(query.by.iter().cloned().chain(cells));
        let sql = format!("SELECT {} FROM flights {rest}", columns.join(", "));
        let (expected, names) = (peers.sql(&sql)?, Vec::from_iter(query.columns()));
        let (question, from_file) =
            (["group", "--by", by, "--agg", aggregates], ["--file", path, "--null", "NA"]);
        let stored =
            format!("CREATE OR REPLACE TEMP TABLE kept AS SELECT {} FROM {file} {rest}", columns.join(", "));
        for [ours, theirs] in &mut runs {
            let (our_time, printed) = seconds(|| program.run(&[&question, options, &from_file].concat()));
            let (their_time, count) = seconds(|| peers.sql(&stored));
            ensure!(count?[0][0] == printed?.lines().count(), "{stored} has other groups");
            (*ours, *theirs) = (*ours + our_time * 1e3, *theirs + their_time * 1e3);
        }
        for source in [&from_file[..], &["flights"]] {
            for memory in [&[][..], &["--memory", "1MiB"]] {
                let arguments = [&question, options, source, memory].concat();
                let found = program.run(&arguments)?;
                ensure!(found.lines().count() == expected.len(), "{arguments:?} has other groups than {sql}");
                for (line, expected) in found.lines().zip(&expected) {
                    let row: Value = serde_json::from_str(line)?;
                    let agrees =
                        names.iter().zip(expected).all(|(name, expected)| is_same(&row[name], expected));
                    ensure!(agrees, "{arguments:?} gives {line}, and {sql} gives {expected:?}");
                }
            }
        }
    }
    let [ours, theirs] = [0, 1].map(|side| Sample::of(runs.map(|run| run[side])));
    let work = format!("{} queries on the flights from CSV, sorted; by the command, printed", QUERIES.len());
    Ok((QUERIES.len(), Line::cost(work, "ms", ours).beside("DuckDB", theirs).target(1.0)))
}

/// DuckDB's mean may differ in its last bits.
fn is_same(ours: &Value, theirs: &Value) -> bool {
    match ours.as_f64().zip(theirs.as_f64()) {
        Some((ours, mean)) if theirs.is_f64() => (ours - mean).abs() <= mean.abs() * 1e-15,
        _ => ours == theirs,
    }
}
