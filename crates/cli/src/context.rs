//! The options that every command takes.

use std::ffi::OsString;

use clap::ArgMatches;
use clap::parser::ValueSource;
use keyfold::disk::DiskStore;
use keyfold::{Address, OpenOptions, Store, Table};

use crate::kafka::KafkaArgs;
use crate::output::{self, Format};
use crate::remote::RemoteArgs;

#[derive(clap::Args)]
#[command(next_help_heading = "Store")]
pub(crate) struct Context {
    /// A directory, kafka://HOST:PORT, or a keyfold server: tcp://HOST:PORT or tls://HOST:PORT
    #[arg(
        long,
        global = true,
        env = "KEYFOLD_STORE",
        default_value = "keyfold-data",
        hide_env_values = true
    )]
    pub(crate) store: OsString,
    /// Fold only these partitions of a topic
    #[arg(long, global = true, value_name = "N,N", value_delimiter = ',')]
    only_partitions: Option<Vec<u32>>,
    /// Read the table's records as change events
    #[arg(long, global = true, value_name = "KIND")]
    pub(crate) envelope: Option<Envelope>,
    /// How to print results [default: table on a terminal, jsonl elsewhere]
    #[arg(long, short, global = true, value_name = "FORMAT", help_heading = "Output")]
    pub(crate) output: Option<Format>,
    #[command(flatten)]
    kafka: KafkaArgs,
    #[command(flatten)]
    remote: RemoteArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Envelope {
    Debezium,
}

impl Context {
    /// The options for a command that reads once: a table starts following others only if it is watched.
    pub(crate) fn open_options(&self) -> anyhow::Result<OpenOptions> {
        let mut options = OpenOptions::default();
        self.kafka.apply(&mut options.kafka)?;
        options.server = self.remote.options()?;
        options.tables.follow = false;
        if let Some(Envelope::Debezium) = self.envelope {
            options.tables.mapper = Some(std::sync::Arc::new(keyfold::Debezium));
        }
        options.tables.partitions.clone_from(&self.only_partitions);
        options.disk.on_notice = Some(std::sync::Arc::new(output::note));
        Ok(options)
    }

    /// Refuses an option that only another kind of store takes. Most likely `--store` was forgotten, and a write
    /// would go to the wrong place. Variables of the environment are let be, since they outlive one command.
    pub(crate) fn refuse_stray_options(&self, matches: &ArgMatches) -> anyhow::Result<()> {
        const OPTIONS: [(&str, &str, &[&str]); 6] = [
            ("kafka_config", "--kafka-config", &["kafka://"]),
            ("settings", "-X", &["kafka://"]),
            ("cache", "--cache", &["kafka://"]),
            ("allow_partial", "--allow-partial", &["kafka://"]),
            ("token_file", "--token-file", &["tcp://", "tls://"]),
            ("ca_file", "--ca-file", &["tls://"]),
        ];
        let address = self.store.to_string_lossy().to_ascii_lowercase();
        for (id, flag, schemes) in OPTIONS {
            let is_given = matches.value_source(id) == Some(ValueSource::CommandLine);
            anyhow::ensure!(
                !is_given || schemes.iter().any(|scheme| address.starts_with(scheme)),
                "{flag} is for a store at {}HOST:PORT: name one with --store, or leave {flag} out",
                schemes.join("HOST:PORT or ")
            );
        }
        Ok(())
    }

    /// Says that the store is a folder that is missing or empty, which otherwise reads as an empty store.
    /// Returns whether it did.
    pub(crate) fn note_missing_store(&self) -> bool {
        let is_vacant = |path| matches!(DiskStore::open(path).and_then(|store| store.exists()), Ok(false));
        let is_missing =
            matches!(Address::parse(&self.store), Ok(Address::Directory(path)) if is_vacant(path.clone()));
        if is_missing {
            output::note(format_args!(
                "note: there is no store at {}; name one with --store, or write to make one",
                self.store.display()
            ));
        }
        is_missing
    }

    pub(crate) fn store(&self) -> anyhow::Result<Store> {
        Ok(self.open_options()?.open(&self.store)?)
    }

    pub(crate) fn table(&self, name: &str) -> anyhow::Result<Table> {
        Ok(self.store()?.table(name)?)
    }

    pub(crate) fn format(&self) -> Format {
        self.output.unwrap_or_else(Format::suiting_stdout)
    }
}
