//! Sorting rows in as much memory as the budget grants, and merging what several threads have sorted.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use keyfold_index::{Cursor, Sorter};
use keyfold_runtime::{Reservation, Share};
use keyfold_table::{Pair, Result};

use crate::Progress;
use crate::execution::Execution;
use crate::operator::map_shares;

/// A sorter has so much even if the budget is spent.
const LEAST_BYTES: usize = 128 << 10;
/// What a sorter keeps for each row beside its bytes.
const ENTRY_BYTES: usize = 24;

/// Raises `reservation` to `bytes`, unless that would leave it larger than what stays free. So each operator that
/// holds rows leaves room for the next.
pub(crate) fn grant(reservation: &mut Reservation, bytes: usize) -> bool {
    let more = bytes.saturating_sub(reservation.bytes());
    if bytes <= LEAST_BYTES {
        reservation.resize(reservation.bytes() + more);
        return true;
    }
    more == 0
        || (more + bytes <= reservation.budget().free(Share::Queries)
            && reservation.try_resize(bytes, "the sort").is_ok())
}

/// The most bytes that were held, and how many were spilled.
pub(crate) type Usage = (usize, usize);

pub(crate) struct RowSorter {
    sorter: Sorter,
    /// The sorter's budget.
    reservation: Reservation,
    /// What it has been given since it last spilled.
    held: usize,
    spilled: usize,
    progress: Arc<Progress>,
}

impl RowSorter {
    pub(crate) fn new(execution: &Execution) -> Self {
        Self {
            sorter: Sorter::new(0, std::env::temp_dir()),
            reservation: execution.budget.reservation(Share::Queries),
            held: 0,
            spilled: 0,
            progress: Arc::clone(&execution.progress),
        }
    }

    #[inline]
    pub(crate) fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let bytes = key.len() + value.len() + ENTRY_BYTES;
        if self.held + bytes > self.reservation.bytes() {
            self.make_room(bytes);
        }
        self.held += bytes;
        Ok(self.sorter.push(key, value)?)
    }

    #[cold]
    fn make_room(&mut self, bytes: usize) {
        let needed = self.held + bytes;
        if [2 * needed, needed + needed / 4].into_iter().any(|wanted| grant(&mut self.reservation, wanted)) {
            self.sorter.set_budget(self.reservation.bytes());
        } else if self.held > 0 {
            self.spilled += std::mem::take(&mut self.held);
            self.progress.has_spilled.store(true, Relaxed);
        }
    }

    /// Sorts each, side by side unless they are small.
    pub(crate) fn finish_all(sorters: Vec<Self>) -> Result<(Vec<SortedRows>, Usage)> {
        let held = sorters.iter().map(|sorter| sorter.reservation.bytes()).sum();
        let spilled = sorters.iter().map(|sorter| sorter.spilled).sum();
        let sorted =
            map_shares(sorters, held + spilled > LEAST_BYTES, |Self { sorter, mut reservation, .. }| {
                reservation.resize(sorter.heap_bytes());
                let mut cursor = sorter.finish()?;
                let cursors = if cursor.advance()? { vec![(cursor, reservation)] } else { Vec::new() };
                Ok(SortedRows { cursors, has_started: false })
            });
        Ok((sorted?, (held, spilled)))
    }
}

/// Rows in the order of their keys.
#[derive(Default)]
pub(crate) struct SortedRows {
    /// Those that are at a row, with the least key last.
    cursors: Vec<(Cursor, Reservation)>,
    has_started: bool,
}

impl SortedRows {
    /// The rows of all `parts`, of which none has been read.
    pub(crate) fn merge(parts: Vec<Self>) -> Self {
        let mut cursors = Vec::from_iter(parts.into_iter().flat_map(|part| part.cursors));
        cursors.sort_by(|(left, _), (right, _)| right.key().cmp(left.key()));
        Self { cursors, has_started: false }
    }

    #[inline]
    pub(crate) fn next(&mut self) -> Result<Option<Pair<'_>>> {
        if std::mem::replace(&mut self.has_started, true)
            && let Some(((last, _), others)) = self.cursors.split_last_mut()
        {
            if last.advance()? {
                let place = others.partition_point(|(other, _)| other.key() >= last.key());
                self.cursors[place..].rotate_right(1);
            } else {
                self.cursors.pop();
            }
        }
        Ok(self.cursors.last().map(|(cursor, _)| (cursor.key(), cursor.value().unwrap_or_default())))
    }
}
