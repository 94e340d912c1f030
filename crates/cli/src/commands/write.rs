//! `keyfold put` and `keyfold delete`

use std::ffi::OsString;
use std::process::ExitCode;

use keyfold::{Batch, Condition, Store, rows};

use super::outcome::Outcome;
use crate::context::Context;
use crate::output;
use crate::role::RoleArgs;

/// Set one row, durably
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  keyfold put flags dark-mode on
  keyfold put stock apples '{"qty":9}'
  keyfold put flags dark-mode off --if-version 0"#)]
pub(crate) struct PutArgs {
    /// The table, which is made if it is not there
    table: String,
    /// The row's key
    #[arg(allow_negative_numbers = true)]
    key: OsString,
    /// Any text. A JSON object has fields, for filters and groups
    #[arg(allow_negative_numbers = true)]
    value: OsString,
    #[command(flatten)]
    options: WriteOptions,
}

/// Delete rows, durably and in one batch
#[derive(clap::Args)]
#[command(after_help = "Example:\n  keyfold delete stock apples pears")]
pub(crate) struct DeleteArgs {
    /// The table
    table: String,
    /// The rows' keys. One that is not there is no error
    #[arg(value_name = "KEY", required = true, allow_negative_numbers = true)]
    keys: Vec<OsString>,
    #[command(flatten)]
    options: WriteOptions,
}

#[derive(clap::Args)]
struct WriteOptions {
    /// Only if the row still has this version (see `get --meta`); otherwise exit with 1
    #[arg(long, value_name = "V")]
    if_version: Option<u64>,
    /// Only if there is no such row; otherwise exit with 1
    #[arg(long, conflicts_with = "if_version")]
    if_absent: bool,
    #[command(flatten)]
    role: RoleArgs,
}

impl PutArgs {
    pub(super) fn run(self, context: &Context) -> Outcome {
        let mut batch = Batch::new();
        let value = self.value.as_encoded_bytes();
        if value.starts_with(b"{") && !rows::is_object(value) {
            output::note(
                "note: the value is not a valid JSON object, so it has no fields; check the shell's quoting",
            );
        }
        batch.put(self.key.as_encoded_bytes(), value);
        self.options.write(&context.store()?, &self.table, &batch)
    }
}

impl DeleteArgs {
    pub(super) fn run(self, context: &Context) -> Outcome {
        let is_ambiguous = self.options.if_version.is_some() && self.keys.len() > 1;
        anyhow::ensure!(!is_ambiguous, "a version belongs to one row: give --if-version one key");
        let mut batch = Batch::new();
        for key in &self.keys {
            batch.delete(key.as_encoded_bytes());
        }
        // A write would make a mistyped table, and report success while the rows stay in the real one.
        let store = context.store()?;
        store.table(&self.table)?.get_row("")?;
        self.options.write(&store, &self.table, &batch)
    }
}

impl WriteOptions {
    fn write(&self, store: &Store, table: &str, batch: &Batch) -> Outcome {
        let guarded = batch.iter().filter(|_| self.if_absent || self.if_version.is_some());
        let conditions: Vec<_> =
            guarded.map(|write| Condition { key: write.key.into(), version: self.if_version }).collect();
        self.role.run(store, |store| Ok(store.table(table)?.write_if(batch, &conditions)?))?;
        Ok(ExitCode::SUCCESS)
    }
}
