//! `keyfold history`

use std::ffi::OsString;
use std::process::ExitCode;

use keyfold::store::json;
use keyfold::{Revision, Row, Table};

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
        let table = context.table(&self.table)?;
        let revisions = table.history(key)?;
        if revisions.is_empty() {
            output::note(format_args!("the log of {} has no write of {:?}", self.table, self.key));
            return Ok(ExitCode::from(1));
        }
        print_revisions(context, key, &revisions, has_expired(&table, key, &revisions)?)?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Whether the last of `revisions` made a row that has expired. The log has no record of that until a sweep.
fn has_expired(table: &Table, key: &[u8], revisions: &[Revision]) -> keyfold::Result<bool> {
    if revisions.last().is_none_or(|last| last.value.is_none()) {
        return Ok(false);
    }
    table.catch_up()?;
    // The row may instead have been deleted just now.
    Ok(table.get_row(key)?.is_none() && table.history(key)?.last() == revisions.last())
}

pub(super) fn print_revisions(
    context: &Context,
    key: &[u8],
    revisions: &[Revision],
    has_expired: bool,
) -> anyhow::Result<()> {
    output::print_objects(context.format(), (1..).zip(revisions), |out, (number, revision)| {
        let Row { value, version, timestamp } = revision;
        json::row_with_meta(
            out,
            key,
            Row { value: value.as_deref(), version: *version, timestamp: *timestamp },
        );
        if has_expired && number == revisions.len() {
            out.pop();
            out.extend_from_slice(br#","expired":true}"#);
        }
    })
}
