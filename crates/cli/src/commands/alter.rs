//! `keyfold alter`

use std::process::ExitCode;
use std::time::Duration;

use keyfold::{Alteration, Column, Schema};

use super::create::{ColumnArgs, positive_duration};
use super::outcome::Outcome;
use crate::context::Context;

/// Change a table's ttl, history or declared columns, while it is in use
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("change").required(true).multiple(true),
    group = clap::ArgGroup::new("declaration").args(["column", "add_column", "drop_column", "no_columns"]),
    mut_arg("column", |column| column.group("change")),
    after_help = "Examples:
  keyfold alter devices --ttl 1h
  keyfold alter flags --keep-history none
  keyfold alter stock --column 'sku text' --column 'qty integer not null' --key sku
  keyfold alter stock --add-column 'price numeric(8,2)'

--column replaces any earlier declaration, and every row must fit it. Without --key, the primary key stays."
)]
pub(crate) struct Args {
    /// The table
    table: String,
    /// Let rows expire when unwritten for this long, or `none`. Rows that have expired stay expired
    #[arg(long, value_name = "DURATION", value_parser = span, group = "change")]
    ttl: Option<Span>,
    /// Keep every write for this long, or `none`
    #[arg(long, value_name = "DURATION", value_parser = span, group = "change")]
    keep_history: Option<Span>,
    #[command(flatten)]
    columns: ColumnArgs,
    /// Add a column to those declared
    #[arg(long, value_name = "'NAME TYPE'", group = "change")]
    add_column: Vec<Column>,
    /// Drop a declared column that no row has
    #[arg(long, value_name = "NAME", group = "change")]
    drop_column: Vec<String>,
    /// Remove the declaration, so that the table takes any value
    #[arg(long, group = "change")]
    no_columns: bool,
}

/// A duration, or none.
#[derive(Clone)]
struct Span(Option<Duration>);

fn span(text: &str) -> Result<Span, String> {
    let duration = (text != "none").then(|| positive_duration(text)).transpose();
    duration.map(Span).map_err(|cause| format!("{cause}. To remove the setting, write none"))
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Outcome {
        let table = context.table(&self.table)?;
        let old_key =
            || Ok(table.definition()?.schema.iter().flat_map(Schema::key).map(String::from).collect());
        // The changes that are most often refused come first.
        let mut alterations = Vec::from_iter(self.columns.schema(old_key)?.map(Alteration::Declare));
        alterations.extend(self.add_column.into_iter().map(Alteration::AddColumn));
        alterations.extend(self.drop_column.into_iter().map(Alteration::DropColumn));
        alterations.extend(self.no_columns.then_some(Alteration::Undeclare));
        alterations.extend(self.ttl.map(|Span(ttl)| Alteration::Ttl(ttl)));
        alterations.extend(self.keep_history.map(|Span(history)| Alteration::History(history)));
        for (made, alteration) in alterations.into_iter().enumerate() {
            table.alter(alteration).map_err(|error| match made {
                0 => error,
                _ => error
                    .followed_by(format!(". Changes made before that: {made}; `keyfold tables` shows them")),
            })?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
