//! The options of a Kafka store.

use std::path::PathBuf;
use std::sync::Arc;

use keyfold::kafka::KafkaOptions;

use crate::output;

#[derive(clap::Args)]
#[command(next_help_heading = "Kafka")]
pub(crate) struct KafkaArgs {
    /// A file of librdkafka settings, one name=value a line: the place for TLS and SASL
    #[arg(long, global = true, env = "KEYFOLD_KAFKA_CONFIG", hide_env_values = true, value_name = "FILE")]
    kafka_config: Option<PathBuf>,
    /// One librdkafka setting, which overrides the file's
    #[arg(short = 'X', global = true, value_name = "NAME=VALUE")]
    settings: Vec<String>,
    /// Where to keep checkpoints of topics [default: keyfold, in your cache folder]
    #[arg(long, global = true, env = "KEYFOLD_CACHE", hide_env_values = true, value_name = "DIR")]
    cache: Option<PathBuf>,
    /// Read a topic even if retention has removed some of its records
    #[arg(long, global = true)]
    allow_partial: bool,
}

impl KafkaArgs {
    pub(crate) fn apply(&self, options: &mut KafkaOptions) -> keyfold::Result<()> {
        if let Some(file) = &self.kafka_config {
            options.client.read_file(file)?;
        }
        self.settings.iter().try_for_each(|setting| options.client.assign(setting))?;
        options.cache = self.cache.clone().or(options.cache.take());
        options.allow_partial = self.allow_partial;
        options.on_wait = Some(Arc::new(|open| output::note(format_args!("waiting for {open}"))));
        Ok(())
    }
}
