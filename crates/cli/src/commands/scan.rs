//! `keyfold scan`

use std::ffi::OsString;
use std::process::ExitCode;

use keyfold::Scan;

use super::outcome::Outcome;
use crate::absent_fields;
use crate::context::Context;
use crate::filter::FilterArgs;
use crate::output::{self, Out, RowShape};

/// Print rows in key order
#[derive(clap::Args)]
#[command(after_help = "Examples:
  keyfold scan planes --prefix N14 --limit 5
  keyfold scan planes --where 'dep_delay > 60' --where 'origin = JFK' --count
  keyfold scan planes --output csv > planes.csv")]
pub(crate) struct Args {
    /// The table
    table: String,
    /// The lowest key, inclusive
    #[arg(long, value_name = "KEY", allow_negative_numbers = true)]
    from: Option<OsString>,
    /// The highest key, exclusive
    #[arg(long, value_name = "KEY", allow_negative_numbers = true)]
    to: Option<OsString>,
    /// Highest key first
    #[arg(long)]
    reverse: bool,
    /// At most this many rows
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Print only how many rows there are
    #[arg(long)]
    count: bool,
    #[command(flatten)]
    filter: FilterArgs,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Outcome {
        let [from, to] = [self.from, self.to].map(|key| key.map(OsString::into_encoded_bytes));
        if from.as_ref().zip(to.as_ref()).is_some_and(|(from, to)| from > to) {
            output::note("note: no key is in that range: --from is the lower one, even with --reverse");
        }
        let scan =
            Scan { filter: self.filter.to_filter()?, from, to, reverse: self.reverse, limit: self.limit };
        let table = context.table(&self.table)?;
        if self.count {
            let count = table.count(scan.clone())?;
            absent_fields::note(&table, &scan.filter, [])?;
            let mut out = Out::new();
            out.line(count.to_string())?;
            out.flush()?;
        } else {
            let rows = table.scan(scan.clone())?;
            absent_fields::note(&table, &scan.filter, [])?;
            output::print_rows(context.format(), RowShape::Keyed, rows)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
