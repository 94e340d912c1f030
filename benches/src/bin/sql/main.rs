//! SQL beside DuckDB and SQLite: TPC-H, db-benchmark's GROUP BY task, and statements on one row.

mod cells;
mod dbgen;
mod groups;
mod points;
mod sides;
mod tpch;

use std::process::ExitCode;

use anyhow::Result;
use keyfold_benches::{CountingAllocator, Report};

#[global_allocator]
static HEAP: CountingAllocator = CountingAllocator;

type Part = fn(&mut Report) -> Result<()>;

const PARTS: [(&str, Part); 3] =
    [("tpch speed, tpch budget", tpch::run), ("db-benchmark", groups::run), ("points", points::run)];

fn main() -> Result<ExitCode> {
    let mut report = Report::start();
    for (name, part) in PARTS {
        if report.options.wants(name) {
            part(&mut report)?;
        }
    }
    Ok(report.finish())
}
