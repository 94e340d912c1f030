//! Finished groups on their way to the operator above, in typed columns and on every core.

use keyfold_group::{Datum, Groups};
use keyfold_runtime::{Budget, Share, check_cancelled, is_address_space_limited};
use keyfold_table::{Error, Result};
use keyfold_wire::Value;
use parking_lot::Mutex;

use super::gather::grouping_error;
use crate::operator::{Sink, map_shares};
use crate::packed::{BatchBuilder, Typed};
use crate::printed::PrintedRows;
use crate::spool::Spool;

pub(super) struct GroupColumns {
    /// For each thread, its batch and the part that it has begun.
    readers: Vec<(BatchBuilder, Option<Groups>)>,
    unread: Mutex<Unread>,
    pub(super) spooled_bytes: usize,
}

enum Unread {
    Parts(Vec<Groups>),
    /// Packed rows.
    Spooled(Spool),
}

impl GroupColumns {
    /// Groups that would leave the operators above them too little memory go to a temporary file.
    pub(super) fn new(groups: Groups, width: usize, threads: usize, budget: &Budget) -> Result<Self> {
        let limit = budget.limit(Share::Queries);
        let is_in_the_way = groups.heap_bytes() > limit / 16 && budget.used(Share::Queries) > limit / 2;
        let (threads, spooled_bytes, unread) =
            if is_in_the_way || (groups.spilled() && is_address_space_limited()) {
                let spool = spool(groups, threads)?;
                (threads, spool.bytes, Unread::Spooled(spool))
            } else {
                let parts = groups.into_parts();
                (threads.min(parts.len()), 0, Unread::Parts(parts))
            };
        let readers = (0..threads).map(|_| (BatchBuilder::new(width), None)).collect();
        Ok(Self { readers, unread: Mutex::new(unread), spooled_bytes })
    }

    /// Gives one step's batches, and says whether there may be more.
    pub(super) fn give(&mut self, sinks: &mut [Sink<'_>]) -> Result<bool> {
        let more = map_shares(self.readers.iter_mut().zip(sinks), true, |((builder, part), sink)| {
            builder.give(*sink, |builder| {
                let Some(groups) = part else { return refill(&self.unread, part, builder) };
                if builder.fill_with(|columns| groups.next_columns(columns)) {
                    return Ok(true);
                }
                if next_group(groups, |value| builder.push(value))? {
                    builder.end_row();
                } else {
                    *part = None;
                }
                Ok(true)
            })
        })?;
        Ok(more.contains(&true))
    }
}

/// Takes another `part`, or adds spooled rows to `builder`. Returns false if nothing is left.
fn refill(unread: &Mutex<Unread>, part: &mut Option<Groups>, builder: &mut BatchBuilder) -> Result<bool> {
    let rows = match &mut *unread.lock() {
        Unread::Parts(parts) => {
            *part = parts.pop();
            return Ok(part.is_some());
        }
        Unread::Spooled(spool) => spool.next_batch()?,
    };
    let Some(rows) = rows else { return Ok(false) };
    for row in 0..rows.len() {
        builder.push_packed(rows.row(row))?;
        builder.end_row();
    }
    Ok(true)
}

fn spool(groups: Groups, threads: usize) -> Result<Spool> {
    let spool = Mutex::new(Spool::new()?);
    map_shares(groups.into_parts(), threads > 1, |mut part| {
        let (mut rows, mut row, mut has_more) = (PrintedRows::default(), Vec::new(), true);
        while has_more {
            check_cancelled()?;
            while has_more && !rows.is_full() {
                row.clear();
                has_more = next_group(&mut part, |value| value.pack(&mut row))?;
                if has_more {
                    rows.push(&row, 1);
                }
            }
            spool.lock().push(&rows)?;
            rows.clear();
        }
        Ok(())
    })?;
    Ok(spool.into_inner())
}

/// Gives `push` each value of the next group, if there is one.
#[inline]
fn next_group(groups: &mut Groups, mut push: impl FnMut(Typed<'_>)) -> Result<bool> {
    let group = groups.next_with(|key, cells| {
        key.iter().for_each(|value| push(Typed::of(value)));
        cells.iter().try_for_each(|cell| {
            match cell.as_ref().map_err(|&error| error)? {
                Datum::Value(value) => push(Typed::of(value)),
                Datum::Float(float) => push(Typed::of(&Value::from(*float))),
            }
            Ok::<_, keyfold_group::CellError>(())
        })
    });
    Ok(group.map_err(grouping_error)?.transpose().map_err(Error::invalid)?.is_some())
}
