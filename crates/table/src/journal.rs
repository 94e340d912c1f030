//! Each batch of a table, for a reader that must take several tables to one state.
//!
//! A subscription merges batches when its reader lags, and so may skip the position that another table's transaction
//! ends at. A journal never merges. If it grows too large it has a gap, and its reader starts again.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::task::Waker;

use keyfold_log::Position;
use keyfold_runtime::{Budget, Reservation, Share};
use parking_lot::Mutex;

use crate::memory::PINNED_BYTES_PER_WRITE;
use crate::{Changes, Error, ErrorKind, Result, Row, Snapshot};

const STAMP_LEN: usize = 16;
const PREFETCHED_BYTES: usize = 4 << 10;
/// A journal has a gap once it takes this fraction of the readers' share of the budget. One batch always fits.
const PARTS_OF_SHARE: usize = 4;
/// The same while that share is exceeded.
const PARTS_WHEN_SHORT: usize = 64;

/// The batches of a table that its reader has yet to take. Dropping it ends it.
pub struct Journal {
    backlog: Arc<Backlog>,
    /// Where the last batch that was taken ended.
    position: Position,
    /// The table there, if it keeps snapshots.
    snapshot: Option<Snapshot>,
    _table: Box<dyn Send + Sync>,
}

/// What a journal holds beside old and new values.
#[derive(Clone, Copy, Debug, Default)]
pub struct JournalOptions {
    /// Each row's version and timestamp, and the writes that change only those.
    pub stamps: bool,
    /// The table after each batch.
    pub snapshots: bool,
}

/// A key, with its row before and after.
pub type RowChange<'a> = (&'a [u8], [Option<Row<&'a [u8]>>; 2]);

/// The net changes of one batch.
#[derive(Clone, Debug)]
pub struct JournalBatch {
    changes: Changes,
    has_stamps: bool,
    end: Position,
    snapshot: Option<Snapshot>,
    /// It counts once against the budget, however many journals have it.
    memory: Option<Arc<Reservation>>,
}

struct Backlog {
    options: JournalOptions,
    waker: Waker,
    entries: Mutex<Entries>,
}

struct Entries {
    /// `Ok(None)` after a gap.
    batches: Result<Option<VecDeque<JournalBatch>>>,
    bytes: usize,
}

/// The fold's end of a table's journals.
#[derive(Default)]
pub(crate) struct Journals(Vec<Weak<Backlog>>);

impl Journal {
    /// Where the last batch that was taken ended.
    pub fn position(&self) -> &Position {
        &self.position
    }

    /// The table at that position, if it keeps snapshots.
    pub fn snapshot(&self) -> Option<&Snapshot> {
        self.snapshot.as_ref()
    }

    /// Whether it has a batch, a gap or an error to give.
    pub fn has_news(&self) -> bool {
        !matches!(&self.backlog.entries.lock().batches, Ok(Some(batches)) if batches.is_empty())
    }

    /// The batches up to `end`, which a snapshot of the table has reached, or else all. `None` if some are missing.
    pub fn take(&mut self, end: Option<&Position>) -> Result<Option<Vec<JournalBatch>>> {
        let Entries { batches, bytes } = &mut *self.backlog.entries.lock();
        let Some(batches) = batches.as_mut().map_err(|error| error.clone())? else { return Ok(None) };
        let count = batches.partition_point(|batch| end.is_none_or(|end| end.covers(&batch.end)));
        let taken = Vec::from_iter(batches.drain(..count));
        *bytes -= taken.iter().map(JournalBatch::bytes).sum::<usize>();
        batches.shrink_to(batches.len().max(8) * 4);
        if let Some(last) = taken.last() {
            (self.position, self.snapshot) = (last.end.clone(), last.snapshot.clone());
        }
        Ok(Some(taken))
    }
}

impl std::fmt::Debug for Journal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Journal").field(&self.position).finish()
    }
}

impl From<Changes> for JournalBatch {
    fn from(changes: Changes) -> Self {
        Self { changes, has_stamps: false, end: Position::default(), snapshot: None, memory: None }
    }
}

impl JournalBatch {
    fn new(changes: &Changes, options: JournalOptions, after: &Snapshot) -> Self {
        // A snapshot keeps the pages that later writes replace. Those of a large batch overlap.
        let pinned =
            if options.snapshots { changes.len().clamp(1, 64) * PINNED_BYTES_PER_WRITE as usize } else { 0 };
        let mut memory = after.budget().reservation(Share::Readers);
        memory.resize(size_of::<Self>() + changes.as_bytes().len() + pinned);
        Self {
            changes: changes.clone(),
            has_stamps: options.stamps,
            end: after.position().clone(),
            snapshot: options.snapshots.then(|| after.clone()),
            memory: Some(memory.into()),
        }
    }

    /// How many keys it changes.
    pub fn change_count(&self) -> usize {
        self.changes.len()
    }

    /// Its changes, unless it has stamps.
    pub fn changes(&self) -> Option<&Changes> {
        (!self.has_stamps).then_some(&self.changes)
    }

    /// Each key, with its row before and after. Versions and timestamps are 0 unless the journal has stamps.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = RowChange<'_>> {
        let row = |bytes| match <[u8]>::split_first_chunk::<STAMP_LEN>(bytes).filter(|_| self.has_stamps) {
            Some((stamp, value)) => {
                let stamp = u128::from_le_bytes(*stamp);
                Row { value, version: (stamp >> 64) as u64, timestamp: stamp as i64 }
            }
            None => Row { value: bytes, version: 0, timestamp: 0 },
        };
        let mut asked = self.changes.as_bytes().as_ptr();
        self.changes.iter().map(move |change| {
            // Another core wrote these bytes, and where a change starts is known only from the one before.
            let ahead = change.key.as_ptr().wrapping_add(PREFETCHED_BYTES);
            keyfold_index::prefetch(asked, ahead.addr().saturating_sub(asked.addr()).min(PREFETCHED_BYTES));
            asked = ahead;
            (change.key, [change.old.map(row), change.new.map(row)])
        })
    }

    fn bytes(&self) -> usize {
        self.memory.as_ref().map_or(0, |memory| memory.bytes())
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
        options: JournalOptions,
        waker: Waker,
        table: impl Send + Sync + 'static,
    ) -> Journal {
        let entries = Mutex::new(Entries { batches: Ok(Some(VecDeque::new())), bytes: 0 });
        let backlog = Arc::new(Backlog { options, waker, entries });
        if self.0.len() == self.0.capacity() {
            self.0.retain(|backlog| backlog.strong_count() > 0);
        }
        self.0.push(Arc::downgrade(&backlog));
        let (position, snapshot) = (snapshot.position().clone(), options.snapshots.then(|| snapshot.clone()));
        Journal { backlog, position, snapshot, _table: Box::new(table) }
    }

    #[inline]
    pub(crate) fn are_open(&self) -> bool {
        self.0.iter().any(|backlog| backlog.strong_count() > 0)
    }

    pub(crate) fn want_stamps(&self) -> bool {
        self.0.iter().filter_map(Weak::upgrade).any(|backlog| backlog.options.stamps)
    }

    /// Adds the batch that led to `after`. A journal whose form of the changes is missing gets a gap.
    /// Call [`wake`](Self::wake) once `after` is shown.
    pub(crate) fn record(&mut self, plain: Option<&Changes>, stamped: Option<&Changes>, after: &Snapshot) {
        let mut forms = [[None, None], [None, None]];
        self.for_each(|backlog| {
            let JournalOptions { stamps, snapshots } = backlog.options;
            let make =
                || Some(JournalBatch::new(if stamps { stamped } else { plain }?, backlog.options, after));
            backlog.push(
                forms[usize::from(stamps)][usize::from(snapshots)].get_or_insert_with(make).clone(),
                after.budget(),
            );
        });
    }

    pub(crate) fn wake(&mut self) {
        self.for_each(|backlog| backlog.waker.wake_by_ref());
    }

    /// Says that `snapshot` has the same rows as the last, so that older layers can be freed.
    pub(crate) fn refresh(&mut self, snapshot: &Snapshot) {
        self.for_each(|backlog| {
            if backlog.options.snapshots {
                backlog.push(
                    Some(JournalBatch::new(&Changes::default(), backlog.options, snapshot)),
                    snapshot.budget(),
                );
                backlog.waker.wake_by_ref();
            }
        });
    }

    /// Ends them all. The first reason stands.
    pub(crate) fn end(&mut self, error: &Error) {
        self.for_each(|Backlog { entries, waker, .. }| {
            let batches = &mut entries.lock().batches;
            *batches = Err(batches.as_ref().err().unwrap_or(error).clone());
            waker.wake_by_ref();
        });
    }

    fn for_each(&mut self, mut visit: impl FnMut(&Backlog)) {
        self.0.retain(|backlog| backlog.upgrade().inspect(|backlog| visit(backlog)).is_some());
    }
}

impl Backlog {
    fn push(&self, batch: Option<JournalBatch>, budget: &Budget) {
        let Entries { batches, bytes } = &mut *self.entries.lock();
        let Ok(Some(queued)) = batches else { return };
        let parts = if budget.is_exceeded(Share::Readers) { PARTS_WHEN_SHORT } else { PARTS_OF_SHARE };
        match batch.filter(|_| *bytes <= budget.limit(Share::Readers) / parts) {
            Some(batch) => {
                *bytes += batch.bytes();
                queued.push_back(batch);
            }
            None => *batches = Ok(None),
        }
    }
}

impl Drop for Journals {
    fn drop(&mut self) {
        self.end(&Error::new(ErrorKind::Unavailable, "the table was closed"));
    }
}
