//! `keyfold index`

use std::process::ExitCode;

use keyfold::Filter;
use keyfold::rows::list;
use keyfold::store::json;

use super::outcome::Outcome;
use crate::context::Context;
use crate::{absent_fields, output, progress};

/// Create, drop or list a table's indexes
#[derive(clap::Args)]
#[command(after_help = "Examples:
  keyfold index create planes by_carrier carrier
  keyfold index list planes
  keyfold index drop planes by_carrier")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Build an index while writes go on. Scans, watches and groups then use it unasked
    #[command(after_help = "Example:\n  keyfold index create orders by_customer customer,placed")]
    Create {
        /// The table
        table: String,
        /// The index's name: letters, digits, '.', '_' and '-'
        name: String,
        /// Its fields, the most significant first
        #[arg(value_name = "FIELD[,FIELD]", required = true)]
        fields: Vec<String>,
    },
    /// Delete an index
    #[command(after_help = "Example:\n  keyfold index drop orders by_customer")]
    Drop {
        /// The table
        table: String,
        /// The index's name
        name: String,
    },
    /// List a table's indexes, with their fields, state and size in bytes
    #[command(after_help = "Example:\n  keyfold index list orders")]
    List {
        /// The table
        table: String,
    },
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Outcome {
        match self.action {
            Action::Create { table, name, fields } => {
                let table = context.table(&table)?;
                let spinner = progress::spinner(format!("indexing {}", table.name()));
                let fields = Vec::from_iter(fields.iter().flat_map(|fields| list::items(fields)));
                table.create_index(&name, fields.iter().copied())?;
                drop(spinner);
                let unquoted = fields.into_iter().filter(|field| !field.starts_with('"'));
                absent_fields::note(&table, &Filter::all(), unquoted)?;
            }
            Action::Drop { table, name } => context.table(&table)?.drop_index(&name)?,
            Action::List { table } => {
                output::print_objects(
                    context.format(),
                    &context.table(&table)?.indexes()?,
                    json::index_status,
                )?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
