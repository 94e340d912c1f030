//! `keyfold history`

use std::ffi::OsString;
use std::process::ExitCode;

use keyfold::store::json;
use keyfold::{Revision, Row};

use super::outcome::Outcome;
use crate::context::Context;
use crate::output;

/// List the writes of one key that the log still has, oldest first
#[derive(clap::Args)]
#[command(after_help = "Compaction forgets all but the last write; `create --keep-history` holds it back.

Example:\n  keyfold history flags dark-mode")]
pub(crate) struct Args {
    /// The table
    table: String,
    /// The row's key
    #[arg(allow_negative_numbers = true)]
    key: OsString,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Outcome {
        let key = self.key.as_encoded_bytes();
        let revisions = context.table(&self.table)?.history(key)?;
        if revisions.is_empty() {
            output::note(format_args!("the log of {} has no write of {:?}", self.table, self.key));
            return Ok(ExitCode::from(1));
        }
        print_revisions(context, key, &revisions)?;
        Ok(ExitCode::SUCCESS)
    }
}

pub(super) fn print_revisions(context: &Context, key: &[u8], revisions: &[Revision]) -> anyhow::Result<()> {
    output::print_objects(context.format(), revisions, |out, Row { value, version, timestamp }| {
        json::row_with_meta(
            out,
            key,
            Row { value: value.as_deref(), version: *version, timestamp: *timestamp },
        );
    })
}
