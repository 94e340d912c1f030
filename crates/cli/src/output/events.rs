//! Prints a subscription until it ends or the reader goes.

use std::time::Duration;

use keyfold::store::json::{self, Keys};
use keyfold::table::{Change, ChangeKind, LiveTable};
use keyfold::{Error, Subscription, Table, Token, Update};

use super::event_csv::EventCsv;
use super::{Format, Out, note, printable};
use crate::chosen_fields::ChosenFields;

/// How often a quiet watch looks whether its reader and its store are still there.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Output is flushed in parts of this size. Each flush shows the subscription that a slow reader has not stalled.
const STEP_BYTES: usize = 16 << 10;

/// What the events are about.
#[derive(Clone, Copy)]
pub(crate) enum EventShape<'a> {
    /// A table's rows, whole or some of their fields.
    Rows(Option<&'a ChosenFields>),
    /// The rows of a live query, with the names of their columns.
    Result(&'a [String]),
}

pub(crate) fn print_events(
    format: Format,
    tables: &[Table],
    shape: EventShape<'_>,
    mut events: Subscription,
) -> anyhow::Result<()> {
    let (columns, chosen) = match shape {
        EventShape::Rows(chosen) => (None, chosen),
        EventShape::Result(columns) => (Some(columns), None),
    };
    let (mut out, mut buffers) = (Out::new(), Default::default());
    let mut printer = match format {
        Format::Table => EventPrinter::Text,
        Format::Jsonl => EventPrinter::Json(if columns.is_some() { Keys::Groups } else { Keys::Bytes }),
        Format::Csv => EventPrinter::Csv(EventCsv::start(&mut out, columns)?),
    };
    let (mut freshness, mut errors) = (Freshness::of(tables), 0);
    loop {
        match events.recv_update_timeout(CHECK_INTERVAL)? {
            Some(Update::Changes(changes)) => {
                for change in changes.iter() {
                    let shown = chosen.map_or(Some(change), |chosen| narrowed(change, chosen, &mut buffers));
                    shown.iter().try_for_each(|change| printer.change(&mut out, change))?;
                    if out.buffered() >= STEP_BYTES {
                        out.flush()?;
                        events.keep_alive();
                    }
                }
                continue;
            }
            Some(Update::Ready(token)) => {
                printer.position(&mut out, "ready", json::ready, &token, &mut errors)?
            }
            Some(Update::Commit(token)) => {
                printer.position(&mut out, "commit", json::commit, &token, &mut errors)?
            }
            Some(Update::Reset) => printer.reset(&mut out)?,
            None => {
                Out::check_open()?;
                freshness.note_changes();
            }
        }
        out.flush()?;
    }
}

/// Says how many rows a live query cannot evaluate.
pub(crate) fn left_out(errors: u64) -> String {
    match errors {
        0 => "no row is left out any more".into(),
        1 => "1 row is left out, since its condition fails".into(),
        _ => format!("{errors} rows are left out, since their conditions fail"),
    }
}

/// Tells whether the logs of some tables are within reach. Through a server, the client tells of that itself.
pub(crate) struct Freshness {
    tables: Vec<LiveTable>,
    was_stale: bool,
}

impl Freshness {
    pub(crate) fn of(tables: &[Table]) -> Self {
        Self { tables: tables.iter().filter_map(|table| table.live().ok()).collect(), was_stale: false }
    }

    pub(crate) fn outage(&self) -> Option<Error> {
        self.tables.iter().find_map(|table| Some(table.status().outage?.1))
    }

    /// Says if an outage has begun or ended since the last call.
    pub(crate) fn note_changes(&mut self) {
        let outage = self.outage();
        match (std::mem::replace(&mut self.was_stale, outage.is_some()), outage) {
            (false, Some(cause)) => note(format_args!("note: stale, and still trying: {cause}")),
            (true, None) => note("note: following again"),
            _ => {}
        }
    }
}

/// `change` with only the `chosen` fields, unless it leaves those as they were.
fn narrowed<'a>(
    change: Change<'a>,
    chosen: &ChosenFields,
    [before, after]: &'a mut [Vec<u8>; 2],
) -> Option<Change<'a>> {
    let (old, new) =
        (change.old.map(|row| chosen.of(row, before)), change.new.map(|row| chosen.of(row, after)));
    (old.is_none() || old != new).then_some(Change { old, new, ..change })
}

enum EventPrinter {
    Text,
    Json(Keys),
    Csv(EventCsv),
}

impl EventPrinter {
    fn change(&mut self, out: &mut Out, change: &Change<'_>) -> anyhow::Result<()> {
        let event = match change.kind {
            ChangeKind::Insert => "insert",
            ChangeKind::Update => "update",
            ChangeKind::Remove if change.cause.is_some() => "expire",
            ChangeKind::Remove => "remove",
        };
        match self {
            Self::Text => {
                let values: Vec<_> = change.old.into_iter().chain(change.new).map(printable).collect();
                Ok(out.line(format!("{event}  {}  {}", printable(change.key), values.join(" -> ")))?)
            }
            Self::Json(keys) => Ok(out.line_with(|line| json::change(line, change, *keys))?),
            Self::Csv(csv) => csv.change(out, event, change),
        }
    }

    fn position(
        &mut self,
        out: &mut Out,
        event: &str,
        write_json: fn(&mut Vec<u8>, &Token),
        token: &Token,
        errors: &mut u64,
    ) -> anyhow::Result<()> {
        if std::mem::replace(errors, token.errors()) != *errors && !matches!(self, Self::Json(_)) {
            note(format_args!("note: {}", left_out(*errors)));
        }
        match self {
            Self::Text => Ok(out.line(format!("{event:8}{token}"))?),
            Self::Json(_) => Ok(out.line_with(|line| write_json(line, token))?),
            Self::Csv(csv) => csv.mark(out, event, Some(token)),
        }
    }

    fn reset(&mut self, out: &mut Out) -> anyhow::Result<()> {
        match self {
            Self::Text => Ok(out.line("reset")?),
            Self::Json(_) => Ok(out.line(json::RESET)?),
            Self::Csv(csv) => csv.mark(out, "reset", None),
        }
    }
}
