//! The snapshots that one connection has taken. They end with it.
//!
//! Each table's part is kept as a [`Cursor`], so the server takes it back as it would a slow scan when memory is short.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use keyfold_store::codec::Encode;
use keyfold_store::{Cost, Positions, not_in_snapshot};
use keyfold_table::{Error, ErrorKind, Reads, Result, Snapshot};

use super::attached::Attached;
use super::cursors::{Cursor, Holds};
use super::state::{ServerState, StreamPermit};

/// What the server keeps for each table of a snapshot, beside the rows.
const TABLE_BYTES: usize = 512;

struct Taken {
    /// `None` for a table that did not exist.
    tables: BTreeMap<String, Option<Cursor>>,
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
            let keep = |at: &Arc<Attached>| {
                let cursor = |rows| {
                    server.cursors.add(&at.table, Holds::Snapshot(Some(rows)), Box::new(|_| Ok(false)))
                };
                (at.table.name.to_string(), found.remove(&*at.table.name).map(cursor))
            };
            slot.get_or_init(|| Taken { tables: tables.iter().map(keep).collect(), _permit: permit });
            let mut answer = Vec::new();
            positions.put(&mut answer);
            Ok(answer.into())
        })
    }

    /// The rows of `table` in the snapshot `number`.
    pub(super) fn rows(&self, number: u64, table: &str) -> Result<Snapshot> {
        let Some(taken) = self.0.get(&number).and_then(|slot| slot.get()) else {
            let message = "the snapshot has ended, as it does when its connection breaks: start again";
            return Err(Error::new(ErrorKind::ConditionFailed, message));
        };
        match taken.tables.get(table) {
            Some(Some(cursor)) => cursor.snapshot().ok_or_else(taken_back),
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
        match at.prepare_to_read().await {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    let Some(first) = tables.first() else { return Ok(BTreeMap::new()) };
    let cost = if reads.values().all(|reads| reads.scans.is_empty()) { Cost::Partial } else { Cost::Whole };
    let store = server.store.clone();
    first.table.run(cost, move |_| store.snapshots(&reads)).await
}

fn taken_back() -> Error {
    let message = "the server ran out of its memory budget and ended this snapshot, which was among the least used: \
                   keep transactions and snapshots short";
    Error::new(ErrorKind::Limit, message)
}
