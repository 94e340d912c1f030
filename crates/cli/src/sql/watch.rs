//! Runs a script whose last statement is a query to keep current.

use anyhow::{Context, ensure};
use keyfold::{DescribedWatch, ScriptStatement, Store, split_script};
use serde_json::value::RawValue;

use super::{Runner, script};
use crate::live_screen;
use crate::output::{self, EventShape, Format};

/// Runs all the statements but the last, and gives that.
pub(crate) fn run_up_to_query<'a>(
    runner: &mut Runner,
    script: &'a str,
) -> anyhow::Result<ScriptStatement<'a>> {
    let mut statements = Vec::from_iter(split_script(script));
    let query = statements.pop().context("give the query to watch")?;
    ensure!(query.only_reads(), "--watch needs a query as its last statement, so nothing was run");
    script::run_statements(runner, statements.into_iter())?;
    Ok(query)
}

pub(crate) fn run(
    store: &Store,
    query: &ScriptStatement<'_>,
    parameters: &[Box<RawValue>],
    format: Format,
) -> anyhow::Result<()> {
    let is_drawn = format == Format::Table && live_screen::is_possible();
    let DescribedWatch { head, events } =
        store.watch_described(query.text, parameters, is_drawn).map_err(|error| query.locate(error))?;
    let tables = head.tables.iter().map(|name| store.table(name)).collect::<Result<Vec<_>, _>>()?;
    let columns = Vec::from_iter(head.columns.iter().map(|column| column.name.clone()));
    if is_drawn {
        live_screen::run(&tables, &columns, "row", move |row| head.sort_key(row), events)
    } else {
        output::print_events(format, &tables, EventShape::Result(&columns), events)
    }
}
