//! `keyfold get`

use std::ffi::OsString;
use std::process::ExitCode;

use keyfold::Rows;

use super::history::print_revisions;
use super::outcome::Outcome;
use crate::context::Context;
use crate::output::{self, Format, Out};

/// Print one row's value, or exit with 1 if there is none
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  keyfold get planes N14228\n  keyfold get flags dark-mode --meta")]
pub(crate) struct Args {
    /// The table
    table: String,
    /// The row's key
    #[arg(allow_negative_numbers = true)]
    key: OsString,
    /// Print the version and timestamp of its last write too
    #[arg(long)]
    meta: bool,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Outcome {
        let key = self.key.as_encoded_bytes();
        let table = context.table(&self.table)?;
        let Some(row) = table.get_row(key)? else {
            output::note(format_args!("{} has no row {:?}", self.table, self.key));
            return Ok(ExitCode::from(1));
        };
        if self.meta {
            print_revisions(context, key, &[row.map(Some)], false)?;
        } else if context.format() == Format::Csv {
            output::print_table_rows(
                Format::Csv,
                &table,
                Rows::from_pairs(vec![(key.to_vec(), row.value)]),
                None,
            )?;
        } else {
            let mut out = Out::new();
            if out.is_terminal() { out.line(output::printable(&row.value)) } else { out.line(row.value) }?;
            out.flush()?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
