//! `keyfold watch`

use std::process::ExitCode;

use keyfold::{Token, WatchOptions};

use super::outcome::Outcome;
use crate::absent_fields;
use crate::chosen_fields::{ChosenFields, FieldsArgs};
use crate::context::Context;
use crate::filter::FilterArgs;
use crate::output::{self, EventShape};

/// Print the matching rows, `ready`, and then every change to them
#[derive(clap::Args)]
#[command(
    after_help = "A row that starts to match is an insert, and one that stops is a remove. A commit closes each \
batch. After a reset, forget all: a new snapshot follows.

Examples:
  keyfold watch planes --where 'dep_delay > 60'
  keyfold watch planes --where 'dep_delay > 60 OR arr_delay > 60' --fields dest
  keyfold watch flags --changes-only --keys-only"
)]
pub(crate) struct Args {
    /// The table
    table: String,
    /// Leave out the rows that are there already
    #[arg(long)]
    changes_only: bool,
    /// Leave out values
    #[arg(long, conflicts_with = "fields")]
    keys_only: bool,
    /// Carry on from the position of a ready or commit event, under the same filter
    #[arg(long, value_name = "POSITION")]
    resume: Option<Token>,
    #[command(flatten)]
    fields: FieldsArgs,
    #[command(flatten)]
    filter: FilterArgs,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Outcome {
        let Self { table, changes_only, keys_only, resume, fields, filter } = self;
        let options = WatchOptions { changes_only, keys_only, resume, ..filter.to_filter()?.into() };
        let (chosen, table) = (fields.parse()?, context.table(&table)?);
        chosen.iter().filter(|_| options.resume.is_none()).try_for_each(|chosen| chosen.check(&table))?;
        let events = table.watch(options.clone())?;
        absent_fields::note(&table, &options.filter, chosen.iter().flat_map(ChosenFields::checked))?;
        output::print_events(context.format(), &[table], EventShape::Rows(chosen.as_ref()), events)?;
        Ok(ExitCode::SUCCESS)
    }
}
