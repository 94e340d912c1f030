//! `keyfold drop`

use std::process::ExitCode;

use keyfold::Address;

use super::outcome::Outcome;
use crate::context::Context;
use crate::topic_drop;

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
            topic_drop::confirm(&self.table)?;
        }
        store.drop_table(&self.table)?;
        Ok(ExitCode::SUCCESS)
    }
}
