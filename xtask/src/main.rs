//! Checks, benchmarks and other chores of the workspace: `cargo xtask --help`.

mod arrows;
mod bench;
mod ci;
mod circles;
mod crashes;
mod dist;
mod flags;
mod fuzz;
mod kafka;
mod results;
mod sources;
mod sql;
mod stress;

use std::path::Path;

use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Check formatting, lints, tests, rustdoc, the dependency arrows, and that no library names a flag
    Ci(ci::Args),
    /// Time keyfold beside its peers
    Bench(bench::Args),
    /// Draw the headline ratios of docs/benchmarks.md as docs/benchmarks.svg
    Chart,
    /// List the files that import each other in a circle
    Circles,
    /// Simulate crashes and kill writers, for longer than the tests do
    Crashes(crashes::Args),
    /// Install the last commit, and depend on it, from outside the checkout
    Dist(dist::Args),
    /// Feed changed inputs to every decoder, and random work to the models
    Fuzz(fuzz::Args),
    /// Compare random queries with PostgreSQL
    Sql(sql::Args),
    /// Check the limits, and that time and memory grow no faster than the work
    Stress(stress::Args),
    /// Run a Kafka broker, or the tests that need one
    Kafka(kafka::Args),
}

fn main() -> anyhow::Result<()> {
    let task = Task::parse();
    let shell = Shell::new()?;
    shell.change_dir(workspace_root());
    match task {
        Task::Ci(args) => ci::run(&shell, &args),
        Task::Bench(args) => bench::run(&shell, &args),
        Task::Chart => results::draw_chart(&shell),
        Task::Circles => circles::check(&shell),
        Task::Crashes(args) => crashes::run(&shell, &args),
        Task::Dist(args) => dist::run(&shell, &args),
        Task::Fuzz(args) => fuzz::run(&shell, &args),
        Task::Sql(args) => sql::run(&shell, &args),
        Task::Stress(args) => stress::run(&shell, &args),
        Task::Kafka(args) => kafka::run(&shell, &args),
    }
}

fn workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the workspace")
}
