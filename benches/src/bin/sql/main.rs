//! SQL beside DuckDB and SQLite: TPC-H, db-benchmark's GROUP BY task, and statements on one row.

mod cells;
mod dbgen;
mod groups;
mod points;
mod sides;
mod tpch;

use std::process::ExitCode;

use anyhow::Result;
use keyfold_benches::{CountingAllocator, Part, run_parts};

#[global_allocator]
static HEAP: CountingAllocator = CountingAllocator;

const PARTS: [Part; 3] =
    [("tpch speed, tpch budget", tpch::run), ("db-benchmark", groups::run), ("points", points::run)];

fn main() -> Result<ExitCode> {
    run_parts(&PARTS)
}
