//! `keyfold expire`

use std::process::ExitCode;
use std::time::Duration;

use super::outcome::Outcome;
use crate::context::Context;
use crate::output;

const SWEEP_INTERVAL: Duration = Duration::from_millis(250);

/// Free the space of the rows that have outlived the table's --ttl
#[derive(clap::Args)]
#[command(
    after_help = "Reads pass over expired rows with or without this. A writable `serve` does it by itself.

Example:\n  keyfold create devices --ttl 5m\n  keyfold expire devices --watch"
)]
pub(crate) struct Args {
    /// The table
    table: String,
    /// Keep running, and delete each row as it falls due
    #[arg(long)]
    watch: bool,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Outcome {
        let table = context.table(&self.table)?;
        loop {
            let expired = table.expire()?;
            if expired > 0 || !self.watch {
                output::note(format_args!("{}: rows expired: {expired}", self.table));
            }
            if !self.watch {
                return Ok(ExitCode::SUCCESS);
            }
            std::thread::sleep(SWEEP_INTERVAL);
        }
    }
}
