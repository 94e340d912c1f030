//! Random queries, compared with PostgreSQL.

use xshell::{Shell, cmd};

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Args {
    /// The options of xtask/checks/src/bin/sql.rs, which answers --help
    #[arg(allow_hyphen_values = true)]
    options: Vec<String>,
}

pub(crate) fn run(shell: &Shell, Args { options }: &Args) -> anyhow::Result<()> {
    Ok(cmd!(shell, "cargo run --release --package keyfold-checks --bin sql -- {options...}").run()?)
}
