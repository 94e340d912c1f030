//! `keyfold tables`

use std::process::ExitCode;

use keyfold::store::json;
use keyfold::{ErrorKind, Store, TableInfo};

use super::outcome::Outcome;
use crate::context::Context;
use crate::{flags, output};

/// List the tables, with their rows, size in bytes, position, and any ttl, kept history, columns or indexes
#[derive(clap::Args)]
#[command(after_help = "Example:\n  keyfold tables")]
pub(crate) struct Args {}

impl Args {
    pub(super) fn run(self, context: &Context) -> Outcome {
        let store = context.store()?;
        context.note_missing_store();
        let (mut tables, mut status) = (Vec::new(), ExitCode::SUCCESS);
        for name in store.table_names()? {
            match info_of(&store, &name) {
                Ok(info) => tables.push((name, info)),
                // It was dropped just now.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => {
                    output::note(format_args!("error: {name}: {}", flags::spell(error.message())));
                    status = ExitCode::from(2);
                }
            }
        }
        output::print_objects(context.format(), &tables, |out, (name, info)| {
            json::table_info(out, name, info)
        })?;
        for (name, info) in tables.iter().filter(|(_, info)| info.keyless_records > 0) {
            output::note(format_args!(
                "note: {name}: records skipped for having no key: {}",
                info.keyless_records
            ));
        }
        if let Some(error) = tables.iter().find_map(|(_, info)| info.definition.as_ref().err()) {
            output::note(format_args!(
                "note: columns and indexes are left out: {}",
                flags::spell(error.message())
            ));
        }
        Ok(status)
    }
}

/// A store keeps each table open once it is used, with its rows in memory and, on Kafka, its consumer. So each table is
/// read through a store of its own over the same logs, which closes it when it is dropped.
fn info_of(store: &Store, name: &str) -> keyfold::Result<TableInfo> {
    match store.local("listing tables") {
        Ok(local) => Store::new(local.with_own_tables()).table(name)?.info(),
        // A server decides for itself what stays open.
        Err(_) => store.table(name)?.info(),
    }
}
