//! Keeps a table equal to a query, and says on standard error how that goes.

use std::thread;
use std::time::Duration;

use keyfold::{Derivation, DeriveOptions, ErrorKind, LeftOut, ScriptStatement, Store};
use serde_json::value::RawValue;

use crate::output::{self, Freshness};
use crate::role::{self, RoleArgs, WriteTurn};

/// How often a quiet job looks whether its sources are within reach, and a troubled one tries again.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) fn run(
    store: &Store,
    query: &ScriptStatement<'_>,
    parameters: &[Box<RawValue>],
    table: &str,
    options: &DeriveOptions,
    role: &RoleArgs,
) -> anyhow::Result<()> {
    role.run_in_turn(store, |turn| {
        let derive = |store: &Store| {
            store.derive(table, query.text, parameters, options).map_err(|error| query.locate(error))
        };
        let derivation = match turn {
            WriteTurn::Now(store) => derive(&store)?,
            WriteTurn::Later(wait) => {
                let mut derivation = derive(store)?;
                derivation.stand_by(|| wait.until_leading())?;
                derivation
            }
        };
        follow(store, table, derivation)
    })
}

fn follow(store: &Store, table: &str, mut derivation: Derivation) -> anyhow::Result<()> {
    let (mut freshness, mut left_out, mut is_troubled) = (Freshness::of(&[]), LeftOut::default(), false);
    loop {
        let report = match derivation.step_timeout(CHECK_INTERVAL) {
            Ok(Some(report)) => report,
            Ok(None) => {
                freshness.note_changes();
                continue;
            }
            Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::UnknownOutcome) => {
                if !std::mem::replace(&mut is_troubled, true) {
                    role::note_trouble(&error);
                }
                thread::sleep(CHECK_INTERVAL);
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        is_troubled = false;
        if report.compared_all {
            output::note(format_args!("{table}: {}", output::difference(report.difference)));
            let sources = derivation.sources().iter().map(|name| store.table(name));
            freshness = Freshness::of(&sources.collect::<Result<Vec<_>, _>>()?);
        }
        if std::mem::replace(&mut left_out, report.left_out) != left_out {
            let example = report.example.map(|cause| format!(". For example, {cause}"));
            output::note(format_args!("note: {left_out}{}", example.unwrap_or_default()));
        }
    }
}
