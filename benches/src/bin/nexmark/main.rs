//! Nexmark's queries 3, 4, 9 and 20, live on the in-memory log, beside Flink SQL.

mod events;
mod flink;
mod ours;
mod outcome;
mod queries;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use keyfold_benches::{Line, PeerProcess, Report, in_turns, start_java};

use crate::flink::{Form, Job};
use crate::outcome::Outcome;
use crate::queries::{QUERIES, Query};

const TARGET: f64 = 10.0;
const UNIT: &str = "thousand events/s";

fn main() -> Result<ExitCode> {
    let mut report = Report::start();
    let options = report.options.clone();
    let millions = options.scale.unwrap_or(if options.quick { 0.1 } else { 0.5 });
    let mut flink = start_java("flink", "Nexmark")?;
    for query in QUERIES.iter().filter(|query| options.wants_query(query.number)) {
        compare(&mut report, &mut flink, query, (millions * 1e6) as usize)?;
    }
    Ok(report.finish())
}

fn compare(report: &mut Report, flink: &mut PeerProcess, query: &Query, count: usize) -> Result<()> {
    let work = format!("Nexmark q{}, {count} events", query.number);
    let events = events::generate(query, count)?;
    let (job, commits) = (Job::new(query, &events)?, ours::commits(query, &events));
    drop(events);
    let tuning = job.tune(flink)?;
    eprintln!("{work}: Flink runs with {tuning:?}");

    let rate = |seconds: f64| count as f64 / seconds / 1e3;
    let on_rows = job.run(flink, Form::Rows, tuning)?;
    ensure!(on_rows.result.rows > 0, "{work}: the result is empty");
    let [ours, on_json] = in_turns(report.options.runs(3), |side| {
        let Outcome { seconds, result } =
            if side == 0 { ours::run(query, &commits)? } else { job.run(flink, Form::Json, tuning)? };
        ensure!(result == on_rows.result, "{work}: side {side} has {result:?}, not {:?}", on_rows.result);
        Ok(rate(seconds))
    })?;
    let alone = ours::write_alone(query, &commits)?;

    let line = || Line::rate(&work, UNIT, ours);
    report.add(line().beside("Flink SQL on JSON", on_json).target(TARGET));
    report.add(line().beside("Flink SQL on parsed rows", rate(on_rows.seconds)));
    report.add(line().beside("its commits with no query (the limit)", rate(alone)));
    Ok(())
}
