//! Long runs of the tests of crashes and damage, which print their counts.

use xshell::{Cmd, Shell, cmd};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The schedules of the crash simulation
    #[arg(long, default_value = "0..30", value_name = "FROM..TO")]
    seeds: String,
    /// How many writer processes to kill
    #[arg(long, default_value_t = 1000)]
    kills: u32,
}

/// The tests of the embedded log, in a release build and showing their counts.
pub(crate) fn disk_tests(shell: &Shell) -> Cmd<'_> {
    cmd!(shell, "cargo test --release -p keyfold-disk --test it -- --show-output")
}

pub(crate) fn run(shell: &Shell, args: &Args) -> anyhow::Result<()> {
    disk_tests(shell)
        .args(["crashes::", "damage::", "kills::"])
        .env("KEYFOLD_CRASH_SEEDS", &args.seeds)
        .env("KEYFOLD_KILLS", args.kills.to_string())
        .run()?;
    Ok(())
}
