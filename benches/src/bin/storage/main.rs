//! Stored tables beside DuckDB's and SQLite's: disk, import, GROUP BY, reads, indexes and durable writes.

mod dataset;
mod duckdb;
mod events;
mod groups;
mod import;
mod indexes;
mod queue;
mod readers;
mod reads;
mod sqlite;
mod writes;

use std::process::ExitCode;

use anyhow::Result;
use keyfold_benches::Report;

use crate::dataset::Dataset;

type Part = fn(&mut Report, &Dataset) -> Result<()>;

/// What is measured on each table. `--only` matches names such as `lineitem group`.
const PARTS: [(&str, Part); 5] = [
    ("disk", import::disk),
    ("import", import::time),
    ("group", groups::with_updates),
    ("reads", reads::by_key),
    ("indexes", indexes::run),
];

fn main() -> Result<ExitCode> {
    let mut report = Report::start();
    let options = report.options.clone();
    let flights = options.flights.as_deref().map(Dataset::flights).transpose()?;
    if flights.is_none() {
        eprintln!("the flights are left out; they need --flights FILE");
    }
    for dataset in
        flights.into_iter().chain([Dataset::lineitem(options.quick)?, Dataset::events(options.quick)?])
    {
        for (name, part) in PARTS {
            if options.wants(&format!("{} {name}", dataset.name)) {
                part(&mut report, &dataset)?;
            }
        }
    }
    if options.wants("db-benchmark") {
        groups::geometric_mean(&mut report, &Dataset::db_benchmark(options.quick)?)?;
    }
    let writes = [
        ("indexed writes", writes::indexed as fn(&mut Report) -> Result<()>),
        ("transactions", writes::transactions),
        ("update", writes::updates),
        ("queue", queue::run),
    ];
    for (_, part) in writes.into_iter().filter(|(name, _)| options.wants(name)) {
        part(&mut report)?;
    }
    Ok(report.finish())
}
