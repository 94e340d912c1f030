//! The snapshots that one connection has taken. They end with it.
//!
//! Each table's part is kept as a [`Cursor`], so the server takes it back as it would a slow scan when memory is short.
//! It does so too when a snapshot has long been idle, since that keeps replaced files on the disk.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use keyfold_store::codec::Encode;
use keyfold_store::{Cost, Positions, not_in_snapshot};
use keyfold_table::{Error, ErrorKind, Patience, Reads, Result, Snapshot};

use super::attached::Attached;
use super::cursors::{Cursor, Holds, IdleClock};
use super::state::{ServerState, StreamPermit};

/// What the server keeps for each table of a snapshot, beside the rows.
const TABLE_BYTES: usize = 512;

struct Taken {
    /// `None` for a table that did not exist.
    tables: BTreeMap<String, Option<Cursor>>,
    idle: IdleClock,
    _permit: StreamPermit,
}

/// By the numbers that the client gave them. One is empty while it is being taken, and if that failed.
#[derive(Default)]
pub(super) struct Snapshots(foldhash::HashMap<u64, Arc<OnceLock<Taken>>>);

impl Snapshots {
    /// The work of taking a snapshot of `tables`, in which `reads` must hold. It gives the answer's bytes.
    pub(super) fn take(
        &mut self,
        server: &Arc<ServerState>,
        number: u64,
        tables: Vec<Arc<Attached>>,
        reads: BTreeMap<String, Reads>,
    ) -> Result<impl Future<Output = Result<Bytes>> + use<>> {
        let limit = server.options.limits.streams_per_connection;
        if self.0.len() >= limit.min(self.0.capacity()) {
            self.0.retain(|_, slot| slot.get().is_some() || Arc::strong_count(slot) > 1);
        }
        if self.0.len() >= limit {
            let message = format!("the connection is at its limit of {limit} snapshots and transactions");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let (permit, slot) =
            (server.admit_stream(tables.len() * TABLE_BYTES)?, Arc::<OnceLock<_>>::default());
        self.0.insert(number, Arc::clone(&slot));
        let server = Arc::clone(server);
        Ok(async move {
            let mut found = read_together(&server, &tables, reads).await?;
            let positions: Positions =
                found.iter().map(|(name, rows)| (name.clone(), rows.position().clone())).collect();
            let (idle, most_idle) = (IdleClock::start(), server.options.limits.idle_snapshot);
            let keep = |at: &Arc<Attached>| {
                let cursor = |rows| {
                    server.cursors.keep(
                        &at.table.workers,
                        Holds::Snapshot(Some(rows)),
                        idle.clone(),
                        most_idle,
                    )
                };
                (at.table.name.to_string(), found.remove(&*at.table.name).map(cursor))
            };
            let tables = tables.iter().map(keep).collect();
            slot.get_or_init(|| Taken { tables, idle, _permit: permit });
            let mut answer = Vec::new();
            positions.put(&mut answer);
            Ok(answer.into())
        })
    }

    /// The rows of `table` in the snapshot `number`, and the snapshot's clock.
    pub(super) fn rows(&self, number: u64, table: &str) -> Result<(Snapshot, IdleClock)> {
        let Some(taken) = self.0.get(&number).and_then(|slot| slot.get()) else {
            let message = "the snapshot has ended, as it does when its connection breaks: start again";
            return Err(Error::new(ErrorKind::ConditionFailed, message));
        };
        taken.idle.touch();
        match taken.tables.get(table) {
            Some(Some(cursor)) => Ok((cursor.snapshot().ok_or_else(taken_back)?, taken.idle.clone())),
            found => Err(not_in_snapshot(table, found.is_some())),
        }
    }

    pub(super) fn release(&mut self, number: u64) {
        self.0.remove(&number);
    }
}

async fn read_together(
    server: &ServerState,
    tables: &[Arc<Attached>],
    reads: BTreeMap<String, Reads>,
) -> Result<BTreeMap<String, Snapshot>> {
    // However many wait for a table to open, they take one thread.
    for at in tables {
        unless_missing(at.prepare_to_read().await)?;
    }
    let found = at_one_state(server, tables, &reads).await?;
    for (at, (name, reads)) in tables.iter().zip(reads) {
        let rows = found.get(&name).cloned();
        if reads.rows.is_empty() && reads.scans.is_empty() {
            reads.check(rows.as_ref())?;
        } else {
            let cost = if reads.scans.is_empty() { Cost::Partial } else { Cost::Whole };
            at.table.run(cost, move |_| reads.check(rows.as_ref())).await?;
        }
    }
    Ok(found)
}

/// It borrows a thread of the first table, but only briefly. A table that is slow is awaited with none.
async fn at_one_state(
    server: &ServerState,
    tables: &[Arc<Attached>],
    reads: &BTreeMap<String, Reads>,
) -> Result<BTreeMap<String, Snapshot>> {
    let Some(first) = tables.first() else { return Ok(BTreeMap::new()) };
    let is_late = |at: &Arc<Attached>| Arc::strong_count(&at.table.late_snapshots) > 1;
    let mut patience = Patience::default();
    loop {
        let names = reads.keys().map(|name| (name.clone(), Reads::default())).collect();
        let (store, all) = (server.store.clone(), tables.to_vec());
        let attempt = first.table.run(Cost::Partial, move |_| match all.iter().any(is_late) {
            true => Ok(None),
            false => Ok(Some((patience.attempt(|| store.snapshots(&names))?, patience))),
        });
        let has_run_out = match attempt.await? {
            Some((Some(found), _)) => return Ok(found),
            Some((None, longer)) => {
                patience = longer;
                true
            }
            None => false,
        };
        for at in tables {
            if has_run_out || is_late(at) {
                let _late = has_run_out.then(|| Arc::clone(&at.table.late_snapshots));
                unless_missing(at.table.catch_up().await)?;
            }
        }
    }
}

fn unless_missing(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn taken_back() -> Error {
    let message = "the server ended this snapshot, since it was idle for too long, or was among the least used when \
                   the server ran out of its memory budget: keep transactions and snapshots short";
    Error::new(ErrorKind::Limit, message)
}
