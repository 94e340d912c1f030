//! Each batch of a table, for a reader that must take several tables to one state.
//!
//! A subscription merges batches when its reader lags, and so may skip the position that another table's transaction
//! ends at. A journal never merges. If it grows too large it has a gap, and its reader starts again.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::task::Waker;

use keyfold_log::Position;
use keyfold_runtime::{Reservation, Share};
use parking_lot::Mutex;

use crate::{Changes, Error, ErrorKind, Result, Row, Snapshot};

const STAMP_LEN: usize = 16;
/// A journal has a gap once it takes this fraction of the readers' share of the budget. One batch always fits.
const PARTS_OF_SHARE: usize = 4;

/// The batches of a table that its reader has yet to take. Dropping it ends it.
pub struct Journal {
    backlog: Arc<Backlog>,
    /// Where the last batch that was taken ended.
    position: Position,
    _table: Box<dyn Send + Sync>,
}

/// The net changes of one batch.
#[derive(Clone, Debug)]
pub struct JournalBatch {
    changes: Changes,
    has_stamps: bool,
    end: Position,
}

struct Backlog {
    has_stamps: bool,
    waker: Waker,
    entries: Mutex<Entries>,
}

struct Entries {
    /// `Ok(None)` after a gap.
    batches: Result<Option<VecDeque<JournalBatch>>>,
    memory: Reservation,
}

/// The fold's end of a table's journals.
#[derive(Default)]
pub(crate) struct Journals(Vec<Weak<Backlog>>);

impl Journal {
    /// Where the last batch that was taken ended.
    pub fn position(&self) -> &Position {
        &self.position
    }

    /// Whether it has a batch, a gap or an error to give.
    pub fn has_news(&self) -> bool {
        !matches!(&self.backlog.entries.lock().batches, Ok(Some(batches)) if batches.is_empty())
    }

    /// The batches up to `end`, which a snapshot of the table has reached, or else all. `None` if some are missing.
    pub fn take(&mut self, end: Option<&Position>) -> Result<Option<Vec<JournalBatch>>> {
        let Entries { batches, memory } = &mut *self.backlog.entries.lock();
        let Some(batches) = batches.as_mut().map_err(|error| error.clone())? else { return Ok(None) };
        let count = batches.partition_point(|batch| end.is_none_or(|end| end.covers(&batch.end)));
        let taken = Vec::from_iter(batches.drain(..count));
        memory.resize(memory.bytes() - taken.iter().map(JournalBatch::bytes).sum::<usize>());
        batches.shrink_to(batches.len().max(8) * 4);
        taken.last().into_iter().for_each(|last| self.position.clone_from(&last.end));
        Ok(Some(taken))
    }
}

impl std::fmt::Debug for Journal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Journal").field(&self.position).finish()
    }
}

impl JournalBatch {
    /// Each key, with its row before and after. Versions and timestamps are 0 unless the journal has stamps.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], [Option<Row<&[u8]>>; 2])> {
        let row = |bytes| match <[u8]>::split_first_chunk::<STAMP_LEN>(bytes).filter(|_| self.has_stamps) {
            Some((stamp, value)) => {
                let stamp = u128::from_le_bytes(*stamp);
                Row { value, version: (stamp >> 64) as u64, timestamp: stamp as i64 }
            }
            None => Row { value: bytes, version: 0, timestamp: 0 },
        };
        self.changes.iter().map(move |change| (change.key, [change.old.map(row), change.new.map(row)]))
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.changes.as_bytes().len()
    }
}

/// The value of `row`, after its version and timestamp.
pub(crate) fn stamped(row: Row<Cow<'_, [u8]>>) -> Cow<'_, [u8]> {
    let stamp = u128::from(row.version) << 64 | u128::from(row.timestamp as u64);
    [&stamp.to_le_bytes()[..], &row.value].concat().into()
}

impl Journals {
    /// A journal that starts after `snapshot`, and holds `table` open.
    pub(crate) fn open(
        &mut self,
        snapshot: &Snapshot,
        has_stamps: bool,
        waker: Waker,
        table: impl Send + Sync + 'static,
    ) -> Journal {
        let memory = snapshot.budget().reservation(Share::Readers);
        let entries = Mutex::new(Entries { batches: Ok(Some(VecDeque::new())), memory });
        let backlog = Arc::new(Backlog { has_stamps, waker, entries });
        if self.0.len() == self.0.capacity() {
            self.0.retain(|backlog| backlog.strong_count() > 0);
        }
        self.0.push(Arc::downgrade(&backlog));
        Journal { backlog, position: snapshot.position().clone(), _table: Box::new(table) }
    }

    #[inline]
    pub(crate) fn are_open(&self) -> bool {
        self.0.iter().any(|backlog| backlog.strong_count() > 0)
    }

    pub(crate) fn want_stamps(&self) -> bool {
        self.0.iter().filter_map(Weak::upgrade).any(|backlog| backlog.has_stamps)
    }

    /// Adds the batch that led to `after`. A journal whose form of the changes is missing gets a gap.
    pub(crate) fn record(&mut self, plain: Option<&Changes>, stamped: Option<&Changes>, after: &Snapshot) {
        self.tell(|has_stamps, Entries { batches, memory }| {
            let Ok(Some(queued)) = batches else { return };
            let has_room = memory.bytes() <= memory.budget().limit(Share::Readers) / PARTS_OF_SHARE;
            match if has_stamps { stamped } else { plain } {
                Some(changes) if has_room => {
                    let batch =
                        JournalBatch { changes: changes.clone(), has_stamps, end: after.position().clone() };
                    memory.resize(memory.bytes() + batch.bytes());
                    queued.push_back(batch);
                }
                _ => {
                    *batches = Ok(None);
                    memory.resize(0);
                }
            }
        });
    }

    /// Ends them all. The first reason stands.
    pub(crate) fn end(&mut self, error: &Error) {
        self.tell(|_, entries| {
            entries.batches = Err(entries.batches.as_ref().err().unwrap_or(error).clone());
            entries.memory.resize(0);
        });
    }

    fn tell(&mut self, mut change: impl FnMut(bool, &mut Entries)) {
        self.0.retain(|backlog| {
            let Some(backlog) = backlog.upgrade() else { return false };
            change(backlog.has_stamps, &mut backlog.entries.lock());
            backlog.waker.wake_by_ref();
            true
        });
    }
}

impl Drop for Journals {
    fn drop(&mut self) {
        self.end(&Error::new(ErrorKind::Unavailable, "the table was closed"));
    }
}
