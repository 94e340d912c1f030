//! `keyfold drop`

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::ensure;
use keyfold::Address;

use super::outcome::Outcome;
use crate::context::Context;

/// Delete a table and all its rows
#[derive(clap::Args)]
#[command(after_help = "Example:\n  keyfold drop planes")]
pub(crate) struct Args {
    /// The table
    table: String,
    /// On Kafka, delete the topic without asking
    #[arg(long, short)]
    yes: bool,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Outcome {
        let store = context.store()?;
        if matches!(Address::parse(&context.store)?, Address::Kafka(_)) && !self.yes {
            confirm(&self.table)?;
        }
        store.drop_table(&self.table)?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Asks first, since other programs may use the topic too.
fn confirm(topic: &str) -> anyhow::Result<()> {
    let harm = format!("deletes the Kafka topic {topic:?} for every program that uses it");
    ensure!(io::stdin().is_terminal(), "this {harm}: give --yes if you mean that");
    eprint!("This {harm}. Go on? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was dropped");
    Ok(())
}
