//! `keyfold tables`

use std::process::ExitCode;

use keyfold::ErrorKind;
use keyfold::store::json;

use super::Outcome;
use crate::context::Context;
use crate::{flags, output};

/// List the tables, with their rows, size in bytes, position and any ttl or kept history
#[derive(clap::Args)]
#[command(after_help = "Example:\n  keyfold tables")]
pub(crate) struct Args {}

impl Args {
    pub(super) fn run(self, context: &Context) -> Outcome {
        let store = context.store()?;
        context.note_missing_store();
        let (mut tables, mut status) = (Vec::new(), ExitCode::SUCCESS);
        for name in store.table_names()? {
            match store.table(&name)?.info() {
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
        Ok(status)
    }
}
