//! Runs one statement at a time, and prints what it gives.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use keyfold::table::{Pair, RowSource};
use keyfold::{Error, QueryRows, Rows, ScriptStatement, Session};
use serde_json::value::RawValue;

use super::monitor::Monitor;
use crate::flags;
use crate::output::{self, Format, Out};

/// Asks whether a Kafka topic may be deleted, and fails if not.
type ConfirmDrop = fn(&str) -> anyhow::Result<()>;

pub(crate) struct Runner {
    session: Session,
    format: Format,
    parameters: Vec<Box<RawValue>>,
    monitor: Monitor,
}

impl Runner {
    pub(crate) fn new(
        mut session: Session,
        format: Format,
        parameters: Vec<Box<RawValue>>,
        confirm_drop: Option<ConfirmDrop>,
    ) -> Self {
        let monitor = Monitor::start(session.progress());
        if let Some(confirm) = confirm_drop {
            let monitor = monitor.clone();
            session = session.confirming_topic_drops(move |topic| {
                monitor.hide_progress();
                confirm(topic).map_err(Error::invalid)
            });
        }
        Self { session, format, parameters, monitor }
    }

    pub(super) fn in_transaction(&self) -> bool {
        self.session.in_transaction()
    }

    /// Setting this cancels statements until it is cleared.
    pub(super) fn interrupt_flag(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.monitor.is_interrupted)
    }

    /// Returns how many rows it printed, if it is a query.
    pub(super) fn run(&mut self, statement: &ScriptStatement<'_>) -> anyhow::Result<Option<u64>> {
        let is_explain = statement.text.get(..7).is_some_and(|word| word.eq_ignore_ascii_case("explain"));
        let outcome = self.monitor.run(statement.only_reads(), |spinner| {
            let result = self.session.query(statement.text, &self.parameters)?;
            for note in result.notes() {
                spinner.finish_and_clear();
                output::note(format_args!("note: {note}"));
            }
            let (changed, columns, files) =
                (result.changed(), result.columns().to_vec(), result.file_notes());
            let (count, out) = (Arc::<AtomicU64>::default(), Out::after(spinner.clone()));
            let printed = if is_explain {
                print_plan(result, out)
            } else if columns.is_empty() {
                Ok(())
            } else {
                let rows = Rows::new(CountedRows { result, count: Arc::clone(&count) });
                output::print_result(self.format, &columns, rows, out)
            };
            spinner.finish_and_clear();
            files
                .messages()
                .iter()
                .for_each(|note| output::note(format_args!("note: {}", flags::spell(note))));
            // The write is done, whether or not what it returned could be printed.
            if let Some(changed) = changed.filter(|_| io::stderr().is_terminal()) {
                output::note(format_args!("{} changed", count_of_rows(changed)));
            }
            let has_failed = printed.as_ref().is_err_and(|error| !output::is_closed_pipe(error));
            if has_failed && changed.is_some() && !self.session.in_transaction() {
                output::note("note: the statement's writes were stored");
            }
            let is_query = !is_explain && changed.is_none() && !columns.is_empty();
            printed.map(|()| is_query.then(|| count.load(Ordering::Relaxed)))
        });
        outcome.map_err(|error| match error.downcast::<Error>() {
            Ok(error) if error.kind() == keyfold::ErrorKind::Cancelled => match Out::check_open() {
                Ok(()) => error.into(),
                Err(closed) => closed.into(),
            },
            Ok(error) => statement.locate(error).into(),
            Err(other) => other,
        })
    }
}

pub(super) fn count_of_rows(count: u64) -> String {
    format!("{count} row{}", if count == 1 { "" } else { "s" })
}

fn print_plan(result: QueryRows, mut out: Out) -> anyhow::Result<()> {
    for line in result.typed::<String>() {
        out.line(line?)?;
    }
    Ok(out.flush()?)
}

/// Reads through [`QueryRows`], so that a row that fails aborts the transaction.
struct CountedRows {
    result: QueryRows,
    count: Arc<AtomicU64>,
}

impl RowSource for CountedRows {
    fn next_row(&mut self) -> keyfold::Result<Option<Pair<'_>>> {
        let row = self.result.next_row()?;
        self.count.fetch_add(row.is_some().into(), Ordering::Relaxed);
        Ok(row.map(|row| (&[][..], row)))
    }
}
