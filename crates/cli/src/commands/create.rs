//! `keyfold create`

use std::process::ExitCode;
use std::time::Duration;

use keyfold::Settings;

use super::outcome::Outcome;
use crate::context::Context;

/// Make an empty table. A write makes one too, with default settings
#[derive(clap::Args)]
#[command(after_help = "Examples:
  keyfold create flags --keep-history 7d
  keyfold create devices --ttl 5m")]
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
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Outcome {
        let Self { table, keep_history, ttl, partitions, replicas } = self;
        context.store()?.create(&table, &Settings { partitions, replicas, keep_history, ttl })?;
        Ok(ExitCode::SUCCESS)
    }
}

fn positive_duration(text: &str) -> Result<Duration, String> {
    let duration =
        humantime::parse_duration(text).map_err(|cause| format!("{cause}; write it as 30s, 5m or 7d"))?;
    if duration.as_millis() > 0 { Ok(duration) } else { Err("it must be 1ms or more".into()) }
}
