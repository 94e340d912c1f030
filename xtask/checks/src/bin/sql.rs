//! Compares random queries with PostgreSQL. `cargo xtask sql` builds and calls it.

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use keyfold_checks::sql::{Naive, Postgres, check, check_live, check_stored, tpch};

#[derive(Parser)]
#[command(bin_name = "cargo xtask sql")]
struct Args {
    /// How many queries to run
    #[arg(long, default_value_t = 10_000)]
    queries: u64,
    /// The seed of the first query. The next has the next seed, so `--seed N --queries 1` repeats one
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many disagreements to shrink
    #[arg(long, default_value_t = 20)]
    shrink: usize,
    /// Compare with the naive evaluator, as the tests do. Its seeds make other queries
    #[arg(long)]
    naive: bool,
    /// Keep each query live through random transactions, and compare it with a fresh run after every commit
    #[arg(long, conflicts_with = "naive")]
    live: bool,
    /// Do that with each query as a materialized view, through restarts too
    #[arg(long, conflicts_with_all = ["naive", "live"])]
    stored: bool,
    /// Only print PostgreSQL's answers to TPC-H, for xtask/checks/fixtures/tpch.txt
    #[arg(long)]
    tpch_answers: bool,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let postgres = || Postgres::start().expect("this needs PostgreSQL 14 or later, with its server");
    if args.tpch_answers {
        tpch::answers_of(&mut postgres()).iter().for_each(|line| println!("{line}"));
        return ExitCode::SUCCESS;
    }
    let (start, seeds) = (Instant::now(), args.seed..args.seed + args.queries);
    let totals = match args {
        Args { live: true, .. } => check_live(seeds),
        Args { stored: true, .. } => check_stored(seeds),
        Args { naive: true, .. } => check(&mut Naive::default(), seeds, args.shrink),
        _ => check(&mut postgres(), seeds, args.shrink),
    };
    println!("{totals} in {:.0?}", start.elapsed());
    ExitCode::from(u8::from(totals.disagreed > 0))
}
