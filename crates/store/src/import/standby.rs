//! An import that waits for a role while its pipe fills, and must not overwrite newer rows once it leads.

use std::thread;
use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel::{Receiver, never, select_biased};
use keyfold_formats::quoted;
use keyfold_log::Position;
use keyfold_table::{Error, ErrorKind, Result, Scan};

use super::records::Records;
use super::{ImportOptions, Takeover};
use crate::Table;

/// How often the standby drops the records that the leader has written too. Each is held at least this long.
pub(super) const TICK: Duration = Duration::from_secs(1);
/// A record that seems overtaken is held this long, in case the leader only lags far behind.
pub(super) const LAG_MS: i64 = 60_000;
/// A pipe that is quiet for this long has no backlog.
const QUIET: Duration = Duration::from_millis(20);

/// The wait for a role.
pub(super) struct Standby<'a> {
    /// Gives the fenced table once this member leads.
    leader: Receiver<Result<Table>>,
    /// When the wait began, in milliseconds since 1970.
    pub(super) since: i64,
    pub(super) on_takeover: &'a dyn Fn(Takeover),
}

/// What happens during the wait.
pub(super) enum Arrival<T> {
    Item(T),
    Tick,
    /// The input has ended.
    End,
}

impl<'a> Standby<'a> {
    pub(super) fn start(
        lead: impl FnOnce() -> Result<Table> + Send + 'static,
        on_takeover: &'a dyn Fn(Takeover),
    ) -> Result<Self> {
        let (sender, leader) = crossbeam_channel::bounded(1);
        // Not a scoped thread, so that bad input ends the import without a wait for the role.
        thread::Builder::new().name("keyfold-standby".into()).spawn(move || drop(sender.send(lead())))?;
        Ok(Self { leader, since: now(), on_takeover })
    }

    pub(super) fn wait(&self) -> Result<Table> {
        self.gather(&never::<()>(), |_| Ok(()))
    }

    /// Shows `visit` the items until this member leads, and those that are waiting then.
    pub(super) fn gather<T>(
        &self,
        items: &Receiver<T>,
        mut visit: impl FnMut(Arrival<T>) -> Result<()>,
    ) -> Result<Table> {
        let (mut open, mut tick) = (items.clone(), crossbeam_channel::after(TICK));
        let table = loop {
            select_biased! {
                recv(self.leader) -> table => {
                    break table.map_err(|_| Error::invalid("the wait for the role panicked"))??;
                }
                recv(tick) -> _ => {
                    let start = Instant::now();
                    visit(Arrival::Tick)?;
                    tick = crossbeam_channel::after(TICK.max(10 * start.elapsed()));
                }
                recv(open) -> item => match item {
                    Ok(item) => visit(Arrival::Item(item))?,
                    Err(_) => {
                        open = never();
                        visit(Arrival::End)?;
                    }
                },
            }
        };
        let start = Instant::now();
        while start.elapsed() < TICK
            && let Ok(item) = items.recv_timeout(QUIET)
        {
            visit(Arrival::Item(item))?;
        }
        Ok(table)
    }
}

pub(super) fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as i64)
}

/// Catches up with the table, if there is one.
pub(super) fn exists(table: &Table) -> Result<bool> {
    match table.catch_up() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        caught_up => caught_up.map(|()| true),
    }
}

/// How far the table has been written, if there is one.
pub(super) fn end_of(table: &Table) -> Result<Option<Position>> {
    // A position's proof can change without a write, so it is left out.
    exists(table)?.then(|| Ok(Position { proof: 0, ..table.info()?.position.position().clone() })).transpose()
}

/// Refuses piped input if it would undo a write made `since` the wait began. Such input is read as a whole, so it is
/// not known when each record came.
pub(super) fn refuse_stale(
    table: &Table,
    records: Records<'_>,
    options: &ImportOptions,
    since: i64,
) -> Result<()> {
    let stale = |key: &[u8]| {
        Error::invalid(format!(
            "the row {} was written while this import waited for its role, so {} may be older than the table. \
             Nothing was written: pipe in fresh input, or name a file",
            quoted(key),
            records.file.name()
        ))
    };
    if !exists(table)? {
        return Ok(());
    }
    let newer = |key: &[u8]| Ok::<_, Error>(table.get_row(key)?.filter(|row| row.timestamp >= since));
    if options.replace {
        let mut rows = table.scan(Scan::all())?;
        while let Some((key, _)) = rows.next_row()? {
            newer(key)?.map_or(Ok(()), |_| Err(stale(key)))?;
        }
        return Ok(());
    }
    records.each(|record| match newer(record.key)? {
        Some(row) if row.value != record.value => Err(stale(record.key)),
        _ => Ok(()),
    })
}
