//! Live SQL queries: all of TPC-H at once, four of its queries beside differential-dataflow, many that differ in a
//! parameter, and a large materialized view.

#[expect(dead_code, reason = "the sql suite uses the rest")]
#[path = "../sql/cells.rs"]
mod cells;
#[expect(dead_code, reason = "the sql suite uses the rest")]
#[path = "../sql/dbgen.rs"]
mod dbgen;
mod memory;
mod parameters;
mod peers;
mod refresh;
mod replica;
#[expect(dead_code, reason = "the sql suite uses the rest")]
#[path = "../sql/sides.rs"]
mod sides;
mod threads;
mod tpch;
mod views;

use std::process::ExitCode;

use anyhow::Result;
use keyfold_benches::{CountingAllocator, Part, run_parts};

#[global_allocator]
static HEAP: CountingAllocator = CountingAllocator;

const PARTS: [Part; 4] =
    [("tpch", tpch::run), ("peers", peers::run), ("parameters", parameters::run), ("views", views::run)];

fn main() -> Result<ExitCode> {
    run_parts(&PARTS)
}
