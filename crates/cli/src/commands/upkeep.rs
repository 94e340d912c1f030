//! `keyfold compact`, `keyfold verify` and `keyfold backup`

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use keyfold::coord::COORDINATION_LOG;
use keyfold::disk::{self, DiskStore};
use keyfold::log::CATALOGUE_LOG;
use keyfold::store::LocalStore;
use keyfold::table::TableOptions;
use keyfold::{Address, Store};

use super::outcome::Outcome;
use crate::context::Context;
use crate::{flags, output, progress};

/// The logs that are not tables, and what reports call them.
const OWN_LOGS: [(&str, &str); 2] = [(COORDINATION_LOG, "(roles)"), (CATALOGUE_LOG, "(catalogue)")];

/// Drop overwritten records from a table's log now. This also happens unasked
#[derive(clap::Args)]
#[command(after_help = "Example:\n  keyfold compact planes")]
pub(crate) struct CompactArgs {
    /// The table
    table: String,
}

/// Read all that is stored, and report damage by file and offset
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  keyfold verify\n  keyfold verify planes\n  keyfold verify --salvage rescued"
)]
pub(crate) struct VerifyArgs {
    /// The table; by default, all
    table: Option<String>,
    /// Copy what can be read to a new store in DIR, and list what cannot
    #[arg(long, value_name = "DIR", conflicts_with = "table")]
    salvage: Option<PathBuf>,
}

/// Copy the store to a new folder, while others go on writing. The copy is a store
#[derive(clap::Args)]
#[command(after_help = "Example:\n  keyfold backup monday\n  keyfold --store monday tables")]
pub(crate) struct BackupArgs {
    /// A new or empty folder
    dir: PathBuf,
}

impl CompactArgs {
    pub(super) fn run(self, context: &Context) -> Outcome {
        let table = context.table(&self.table)?;
        let _spinner = progress::spinner(format!("compacting {}", table.name()));
        table.compact()?;
        Ok(ExitCode::SUCCESS)
    }
}

impl VerifyArgs {
    pub(super) fn run(self, context: &Context) -> Outcome {
        if let Some(to) = &self.salvage {
            return salvage(context, to);
        }
        let store = context.store()?;
        let mut is_sound = true;
        match &self.table {
            Some(name) => {
                let table = store.table(name)?;
                is_sound = check(name, || table.verify());
            }
            None => {
                anyhow::ensure!(!context.note_missing_store(), "nothing was verified");
                let names = store.table_names()?;
                if names.is_empty() {
                    output::note(format_args!("there are no tables in {}", context.store.display()));
                }
                for name in names {
                    is_sound &= check(&name, || store.table(&name)?.verify());
                }
                is_sound &= check_own_logs(&store)?;
            }
        }
        Ok(ExitCode::from(if is_sound { 0 } else { 2 }))
    }
}

/// Says whether `verify` passed, and why not.
fn check(name: &str, verify: impl FnOnce() -> keyfold::Result<()>) -> bool {
    let spinner = progress::spinner(format!("verifying {name}"));
    let outcome = verify();
    drop(spinner);
    match &outcome {
        Ok(()) => output::note(format_args!("{name}: ok")),
        Err(error) => output::note(format_args!("error: {name}: {}", flags::spell(error.message()))),
    }
    outcome.is_ok()
}

/// The log of elections and the catalogue are not among the tables, and a server does not offer them.
fn check_own_logs(store: &Store) -> anyhow::Result<bool> {
    let Ok(local) = store.local("verifying roles") else { return Ok(true) };
    let (names, mut is_sound) = (local.logs().list()?, true);
    for (log, label) in OWN_LOGS.into_iter().filter(|(log, _)| names.iter().any(|name| name == log)) {
        is_sound &= check(label, || Ok(local.logs().open(log)?.verify()?));
    }
    Ok(is_sound)
}

fn salvage(context: &Context, to: &Path) -> Outcome {
    let from = directory(context, "verify --salvage")?;
    let spinner = progress::spinner(format!("salvaging {}", from.display()));
    let tables = disk::salvage(from, to, &context.open_options()?.disk)?;
    drop(spinner);
    for disk::Salvaged { table, records, losses } in &tables {
        output::note(format_args!("{table}: records copied: {records}"));
        losses.iter().for_each(|loss| output::note(format_args!("{table}: {loss}")));
    }
    if tables.iter().flat_map(|table| &table.losses).any(|loss| loss.offsets.is_some()) {
        output::note("a key whose last write was lost has its earlier value, or none");
    }
    let is_incomplete = |log: &disk::Salvaged| log.losses.iter().any(|loss| loss.offsets.is_some());
    if tables.iter().any(|log| log.table == CATALOGUE_LOG && is_incomplete(log)) {
        suspend_ttls(context, to)?;
    }
    output::note(format_args!("the new store is {}", to.display()));
    Ok(ExitCode::from(if tables.iter().all(|table| table.losses.is_empty()) { 0 } else { 2 }))
}

fn suspend_ttls(context: &Context, store: &Path) -> anyhow::Result<()> {
    let logs = DiskStore::open_with(store, context.open_options()?.disk)?;
    for (table, ttl) in LocalStore::new(Arc::new(logs), TableOptions::default()).suspend_ttls()? {
        output::note(format_args!(
            "{table}: its ttl of {} is removed, since a change to it may be lost. Set it again with `keyfold alter`",
            humantime::format_duration(ttl)
        ));
    }
    Ok(())
}

impl BackupArgs {
    pub(super) fn run(self, context: &Context) -> Outcome {
        let store = DiskStore::open_with(directory(context, "backup")?, context.open_options()?.disk)?;
        let spinner = progress::spinner(format!("copying to {}", self.dir.display()));
        let names = store.backup(&self.dir)?;
        drop(spinner);
        let count = names.iter().filter(|name| OWN_LOGS.iter().all(|(log, _)| name != log)).count();
        let tables = if count == 1 { "table" } else { "tables" };
        output::note(format_args!("copied {count} {tables} to {}", self.dir.display()));
        Ok(ExitCode::SUCCESS)
    }
}

fn directory(context: &Context, command: &str) -> anyhow::Result<PathBuf> {
    match Address::parse(&context.store)? {
        Address::Directory(path) => Ok(path),
        _ => anyhow::bail!("{command} works on a store in a directory, not on Kafka or through a server"),
    }
}
