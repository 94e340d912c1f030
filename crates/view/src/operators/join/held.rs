//! The rows that a join holds, indexed by their keys.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use keyfold_runtime::{Reservation, check_cancelled};
use keyfold_table::Result;
use parking_lot::Mutex;

use super::index::{INDEX_BYTES, JoinIndex};
use super::keys::{KeyCoder, NO_KEY};
use super::resources::side_by_side;
use super::shape::{Alone, JoinShape, Joined, Picked};
use super::stored::StoredRows;
use crate::operator::Sink;
use crate::operators::columnar::BATCH_ROWS;

/// Fewer rows are not worth another thread.
const ROWS_PER_THREAD: usize = 16 * BATCH_ROWS;

pub(super) struct HeldRows {
    pub(super) rows: StoredRows,
    pub(super) coder: KeyCoder,
    pub(super) index: JoinIndex,
    /// Whether each row has a match. It is empty if that does not matter.
    pub(super) matched: Vec<AtomicBool>,
    /// If the rows are only some of those that a probe row might match.
    pub(super) piece: Option<Piece>,
    /// The first row that has not been considered for giving alone.
    next_alone: Mutex<usize>,
    memory: Reservation,
}

/// What the pieces of one partition hand on. The last column of a probe row is then its number.
pub(super) struct Piece {
    /// A bit for each probe row, set once it has a match. It is empty if that does not matter.
    pub(super) matched: Arc<[AtomicU64]>,
    pub(super) is_last: bool,
}

/// What must be reserved to collect `rows`, whose lists grow ahead of them, and then to index them.
pub(super) fn bytes_to_hold(rows: &StoredRows) -> usize {
    rows.bytes() * 3 / 2 + rows.len() * (INDEX_BYTES + 1)
}

impl HeldRows {
    pub(super) fn new(
        shape: &JoinShape,
        mut rows: StoredRows,
        mut memory: Reservation,
        piece: Option<Piece>,
    ) -> Result<Self> {
        rows.finish();
        let (len, columns) = (rows.len(), rows.columns());
        let coder = KeyCoder::new(&columns, &shape.nulls_match);
        let words = if let KeyCoder::Packed { words, .. } = coder { words } else { NO_KEY };
        let (mut index, next) = (JoinIndex::new(len, words)?, AtomicUsize::new(0));
        // Threads would only queue at the heads of a few chains.
        let threads = (len.min(words as usize) / ROWS_PER_THREAD).clamp(1, shape.execution.threads());
        side_by_side(0..threads, |_| {
            let mut words = Vec::new();
            let firsts = std::iter::repeat_with(|| next.fetch_add(ROWS_PER_THREAD, Relaxed));
            for first in firsts.take_while(|&first| first < len) {
                check_cancelled()?;
                for start in (first..len.min(first + ROWS_PER_THREAD)).step_by(BATCH_ROWS) {
                    coder.code(&columns, &shape.nulls_match, start..len.min(start + BATCH_ROWS), &mut words);
                    index.insert(start, &words);
                }
            }
            Ok(())
        })?;
        drop(columns);
        index.finish();
        let flags = if shape.held_alone == Alone::None { 0 } else { len };
        memory.resize(rows.bytes() * 3 / 2 + index.bytes() + flags);
        let matched = (0..flags).map(|_| false.into()).collect();
        Ok(Self { rows, coder, index, matched, piece, next_alone: Mutex::new(0), memory })
    }

    pub(super) fn bytes(&self) -> usize {
        self.memory.bytes()
    }

    /// Gives some of the rows that are given alone, once all probes are over. True if that was the last of them.
    pub(super) fn give_alone(&self, shape: &JoinShape, sinks: &mut [Sink<'_>]) -> Result<bool> {
        let left = || self.matched.len() - *self.next_alone.lock();
        if left() == 0 {
            return Ok(true);
        }
        let columns = self.rows.columns();
        side_by_side(sinks.iter_mut().take(left().div_ceil(ROWS_PER_THREAD)), |sink| {
            let (mut rows, mut marks) = (Vec::new(), Vec::new());
            let batches = std::iter::from_fn(|| self.rows.next_batch(&mut self.next_alone.lock()));
            for batch in batches.take(ROWS_PER_THREAD / BATCH_ROWS) {
                check_cancelled()?;
                marks.clear();
                marks.extend(self.matched[batch.clone()].iter().map(|matched| matched.load(Relaxed)));
                rows.clear();
                rows.extend(batch.clone().filter(|row| shape.held_alone.includes(marks[row - batch.start])));
                let held = Picked::Rows(&columns, &rows);
                shape.give(Joined { len: rows.len(), held, probe: Picked::Nulls, marks: &marks }, sink)?;
            }
            Ok(())
        })?;
        Ok(left() == 0)
    }
}
