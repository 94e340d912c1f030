//! `keyfold create`

use std::process::ExitCode;
use std::time::Duration;

use keyfold::{Column, Schema, Settings};

use super::outcome::Outcome;
use crate::context::Context;

/// Make an empty table. A write makes one too, with default settings
#[derive(clap::Args)]
#[command(after_help = "Examples:
  keyfold create flags --keep-history 7d
  keyfold create devices --ttl 5m
  keyfold create stock --column 'sku text' --column 'qty integer not null default 0' --key sku")]
pub(crate) struct Args {
    /// Up to 249 letters, digits, '.', '_' and '-'
    table: String,
    /// Keep every write for this long, for `history` and `watch --resume`
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    keep_history: Option<Duration>,
    /// Let rows expire when unwritten for this long; `expire` or a writable `serve` frees their space
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    ttl: Option<Duration>,
    /// On Kafka, the topic's partitions
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    partitions: Option<u32>,
    /// On Kafka, the topic's replicas
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    replicas: Option<u32>,
    #[command(flatten)]
    columns: ColumnArgs,
}

#[derive(clap::Args)]
pub(super) struct ColumnArgs {
    /// Declare a column, as NAME TYPE [not null] [default VALUE]. Give it once for each
    #[arg(long, value_name = "'NAME TYPE'")]
    column: Vec<Column>,
    /// The declared columns that make the primary key
    #[arg(long, value_name = "COL[,COL]", value_delimiter = ',')]
    key: Vec<String>,
}

impl ColumnArgs {
    /// Without `--key`, the primary key is the one that `old_key` gives.
    pub(super) fn schema(
        self,
        old_key: impl FnOnce() -> anyhow::Result<Vec<String>>,
    ) -> anyhow::Result<Option<Schema>> {
        if self.column.is_empty() {
            anyhow::ensure!(self.key.is_empty(), "--key names columns: give each with --column");
            return Ok(None);
        }
        let key = if self.key.is_empty() { old_key()? } else { self.key };
        Ok(Some(Schema::new(self.column, key)?))
    }
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Outcome {
        let Self { table, keep_history, ttl, partitions, replicas, columns } = self;
        let settings = Settings { partitions, replicas, keep_history, ttl };
        match columns.schema(|| Ok(Vec::new()))? {
            Some(schema) => context.store()?.create_declared(&table, &settings, &schema)?,
            None => context.store()?.create(&table, &settings)?,
        };
        Ok(ExitCode::SUCCESS)
    }
}

pub(super) fn positive_duration(text: &str) -> Result<Duration, String> {
    let duration =
        humantime::parse_duration(text).map_err(|cause| format!("{cause}; write it as 30s, 5m or 7d"))?;
    if duration.as_millis() > 0 { Ok(duration) } else { Err("it must be 1ms or more".into()) }
}
