//! Results go to standard output, in one of three formats. Notes go to standard error.

mod event_csv;
mod events;
mod grid;
mod out;
mod rows;
mod text;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use indicatif::HumanCount;
use keyfold::ReplaceSummary;

pub(crate) use events::{EventShape, Freshness, left_out, print_events};
pub(crate) use out::Out;
pub(crate) use rows::{RowShape, print_objects, print_result, print_rows, print_table_rows};
pub(crate) use text::{printable, shown};

// Help on a single value would make every `--help` three times as long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Table,
    Jsonl,
    Csv,
}

impl Format {
    pub(crate) fn suiting_stdout() -> Self {
        if io::stdout().is_terminal() { Self::Table } else { Self::Jsonl }
    }
}

/// Writes `lines` to standard output, whatever the format.
pub(crate) fn print_lines(lines: impl IntoIterator<Item = String>) -> io::Result<()> {
    let mut out = Out::new();
    lines.into_iter().try_for_each(|line| out.line(line))?;
    out.flush()
}

/// Whether `error` only says that the reader of standard output has gone.
pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|cause: &io::Error| cause.kind() == io::ErrorKind::BrokenPipe)
}

/// Writes a line to standard error. It may quote users' text, so it is always made safe for a terminal.
pub(crate) fn note(message: impl Display) {
    let line = text::printable_lines(format!("{message}\n").as_bytes());
    // There is nowhere left to report a failure.
    let _ = io::stderr().write_all(line.as_bytes());
}

/// What a replacement did, in words.
pub(crate) fn difference(ReplaceSummary { added, changed, removed, unchanged }: ReplaceSummary) -> String {
    let [added, changed, removed, unchanged] = [added, changed, removed, unchanged].map(HumanCount);
    format!("{added} added, {changed} changed, {removed} removed, {unchanged} unchanged")
}
