//! Group commit: the writes that wait for one table, from any threads and connections, share as few syncs as they can.
//!
//! A caller that finds nobody writing writes for itself. The others queue, and a thread of the pool commits all that
//! have gathered. It answers them once they are durable, and they are folded while the next sync is under way.

use std::hash::BuildHasher;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use foldhash::HashSetExt;
use keyfold_log::{Batch, Position};
use keyfold_runtime::{CancelToken, Pool, Queue, Wait, check_cancelled};
use keyfold_table::{Condition, Error, ErrorKind, LiveTable, Result, Snapshot, catch_panic};
use keyfold_wire::Reader;
use parking_lot::Mutex;

use crate::codec::{Decode, Encode};

/// Gathering stops at about this many bytes.
const MOST_GATHERED: usize = 4 << 20;
/// Copying more than this for another thread to write would cost a caller more than the shared sync saves.
const MOST_COPIED: usize = 256 << 10;
const LONGEST_FOLD: Duration = Duration::from_secs(10);
const READ_BACK_TIMEOUT: Duration = Duration::from_secs(120);
/// A table that is never idle gives up its thread after so many rounds, so that others get their turns.
const ROUNDS_A_TURN: usize = 16;

/// Writes to one table, to be committed in order.
#[derive(Debug, Default)]
pub struct Writes {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

/// What became of some [`Writes`], in their order: each outcome, after the number of writes that share it.
pub type Outcomes = Vec<(usize, Result<Position>)>;

impl Writes {
    /// Adds the [encoded](crate::Request::encode) arguments of a write. They are checked at the commit.
    #[inline]
    pub fn push(&mut self, arguments: &[u8]) {
        self.bytes.extend_from_slice(arguments);
        self.ends.push(self.bytes.len());
    }

    fn of(batch: &Batch) -> Self {
        let mut bytes = Vec::with_capacity(batch.as_bytes().len() + 1);
        <[Condition]>::put(&[], &mut bytes);
        bytes.extend_from_slice(batch.as_bytes());
        Self { ends: vec![bytes.len()], bytes }
    }

    /// Replaces the content of `batch` with that of a write, and gives its conditions.
    fn read(&self, write: usize, batch: &mut Batch) -> Result<Vec<Condition>> {
        let start = write.checked_sub(1).map_or(0, |before| self.ends[before]);
        let mut reader = Reader::new(&self.bytes[start..self.ends[write]]);
        let conditions = Vec::take(&mut reader)?;
        batch.clear();
        batch.extend_from_bytes(reader.rest())?;
        batch.check_limits()?;
        Ok(conditions)
    }
}

/// The table that a [`GroupCommit`] writes to.
pub(crate) trait Destination: Send + Sync + 'static {
    fn name(&self) -> &str;

    fn group_commit(&self) -> &GroupCommit;

    /// Its fold, if that is open.
    fn opened(&self) -> Option<LiveTable>;

    /// Writes one batch with a sync of its own, and opens or makes the table if need be.
    fn write_alone(&self, batch: &Batch, conditions: &[Condition]) -> Result<Position>;
}

pub(crate) struct GroupCommit {
    /// `None` while no thread is writing.
    waiting: Mutex<Option<Vec<Submission>>>,
    /// The end of the last writes that were answered before they were folded.
    answered: ArcSwapOption<Position>,
    queue: Queue,
}

struct Submission {
    writes: Writes,
    caller: CancelToken,
    outcomes: Outcomes,
    /// How many writes `outcomes` covers.
    answered: usize,
    report: Box<dyn FnOnce(Outcomes) + Send>,
}

impl Submission {
    fn new(writes: Writes, caller: CancelToken, report: impl FnOnce(Outcomes) + Send + 'static) -> Self {
        Self { writes, caller, outcomes: Vec::new(), answered: 0, report: Box::new(report) }
    }

    fn answer(&mut self, count: usize, outcome: Result<Position>) {
        self.answered += count;
        self.outcomes.push((count, outcome));
    }

    fn fail_the_rest(&mut self, error: Error) {
        self.answer(self.writes.ends.len() - self.answered, Err(error));
    }

    fn is_abandoned(&mut self) -> bool {
        self.caller.check().is_err()
    }

    fn finish(self) {
        (self.report)(self.outcomes);
    }
}

impl GroupCommit {
    pub(crate) fn new() -> Self {
        Self { waiting: Mutex::new(None), answered: ArcSwapOption::empty(), queue: Queue::new(Pool::calls()) }
    }

    /// Whether `snapshot` has every write that has been answered.
    #[inline]
    pub(crate) fn is_in(&self, snapshot: &Snapshot) -> bool {
        let at = snapshot.position();
        self.answered.load().as_ref().is_none_or(|end| end.log_id != at.log_id || at.covers(end))
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.waiting.lock().is_some()
    }

    /// Takes the submissions that wait. If there are none, the next writer goes first.
    fn take_waiting(&self) -> Option<Vec<Submission>> {
        let mut waiting = self.waiting.lock();
        let taken = waiting.take().filter(|taken| !taken.is_empty())?;
        *waiting = Some(Vec::new());
        Some(taken)
    }
}

/// Commits `writes` without blocking. Another thread calls `report` once they are durable.
pub(crate) fn submit(
    table: Arc<impl Destination>,
    writes: Writes,
    caller: CancelToken,
    report: impl FnOnce(Outcomes) + Send + 'static,
) {
    let mut waiting = table.group_commit().waiting.lock();
    let was_idle = waiting.is_none();
    let queued = waiting.get_or_insert_default();
    // While the table is stuck, the writes of callers that have left must not pile up.
    let checked = if queued.len() == queued.capacity() { queued.len() } else { 0 };
    let left = queued.extract_if(..checked, Submission::is_abandoned).collect();
    queued.push(Submission::new(writes, caller, report));
    drop(waiting);
    refuse_those_who_left(left);
    if was_idle {
        commit_on_pool(table);
    }
}

fn refuse_those_who_left(mut submissions: Vec<Submission>) -> Vec<Submission> {
    for mut left in submissions.extract_if(.., Submission::is_abandoned) {
        left.caller.check().unwrap_or_else(|why| left.fail_the_rest(why.into()));
        left.finish();
    }
    submissions
}

fn commit_on_pool(table: Arc<impl Destination>) {
    table.group_commit().queue.clone().push(move || {
        for _ in 0..ROUNDS_A_TURN {
            let Some(submissions) = table.group_commit().take_waiting() else { return };
            Round::new(&*table, refuse_those_who_left(submissions)).run();
        }
        commit_on_pool(table);
    });
}

/// Returns once `batch` is durable and can be read back. `shared` is called only if another thread must write it.
pub(crate) fn write<D: Destination>(
    table: &D,
    shared: impl Fn() -> Arc<D>,
    batch: &Batch,
    conditions: &[Condition],
) -> Result<Position> {
    if !conditions.is_empty() || batch.as_bytes().len() > MOST_COPIED {
        return table.write_alone(batch, conditions);
    }
    let mut waiting = table.group_commit().waiting.lock();
    if waiting.is_some() {
        drop(waiting);
        return write_in_group(shared(), batch);
    }
    *waiting = Some(Vec::new());
    drop(waiting);
    let _turn = Turn(table, &shared);
    table.write_alone(batch, &[])
}

/// A caller's turn to write for itself. Those who queued meanwhile are left to the pool, even after a panic.
struct Turn<'a, D: Destination>(&'a D, &'a dyn Fn() -> Arc<D>);

impl<D: Destination> Drop for Turn<'_, D> {
    fn drop(&mut self) {
        if self.0.group_commit().waiting.lock().take_if(|waiting| waiting.is_empty()).is_none() {
            commit_on_pool(self.1());
        }
    }
}

fn write_in_group(table: Arc<impl Destination>, batch: &Batch) -> Result<Position> {
    let ((sender, receiver), caller) = (mpsc::sync_channel(1), CancelToken::current().unwrap_or_default());
    submit(Arc::clone(&table), Writes::of(batch), caller, move |outcomes| drop(sender.send(outcomes)));
    let mut wait = Wait::new(|| format!("earlier writes to the table {:?}", table.name()));
    let end = loop {
        if let Ok(outcomes) = receiver.recv_timeout(wait.slice().map_err(unknown_outcome)?) {
            break outcomes.into_iter().next().expect("each write is answered").1?;
        }
    };
    let lacks_write = |rows: Snapshot| rows.position().log_id == end.log_id && !rows.position().covers(&end);
    if let Some(live) = table.opened().filter(|live| live.snapshot().is_ok_and(lacks_write)) {
        live.wait_for(&end, READ_BACK_TIMEOUT).map_err(|cause| {
            let message = format!("the write was stored, but cannot be read back: {cause}");
            Error::new(ErrorKind::UnknownOutcome, message)
        })?;
    }
    Ok(end)
}

fn unknown_outcome(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::UnknownOutcome, format!("the write may or may not have been stored: {cause}"))
}

/// The writes that were waiting at one moment.
struct Round<'a, D> {
    table: &'a D,
    submissions: Vec<Submission>,
    /// The writes that are gathered: each submission that has some, and how many.
    members: Vec<(usize, usize)>,
    /// Within a batch only the last write of a key is a change, so a repeated key starts another.
    batches: Vec<Batch>,
    /// Hashes of the keys in the last batch.
    keys: foldhash::HashSet<u64>,
    gathered_bytes: usize,
    expected_bytes: usize,
}

impl<'a, D: Destination> Round<'a, D> {
    fn new(table: &'a D, submissions: Vec<Submission>) -> Self {
        let writes: usize = submissions.iter().map(|submission| submission.writes.ends.len()).sum();
        let bytes: usize = submissions.iter().map(|submission| submission.writes.bytes.len()).sum();
        Self {
            table,
            expected_bytes: bytes.min(MOST_GATHERED),
            members: Vec::with_capacity(submissions.len()),
            submissions,
            batches: Vec::new(),
            keys: foldhash::HashSet::with_capacity(writes.min(4096)),
            gathered_bytes: 0,
        }
    }

    fn run(mut self) {
        let callers =
            CancelToken::for_all(self.submissions.iter().map(|submission| submission.caller.clone()));
        let committed = catch_panic("the group commit", || Ok(callers.run(|| self.commit_all())));
        if let Err(error) = committed.unwrap_or_else(|panic| Err(unknown_outcome(panic))) {
            self.submissions.iter_mut().for_each(|submission| submission.fail_the_rest(error.clone()));
        }
        self.submissions.into_iter().for_each(Submission::finish);
    }

    /// Fails once every caller has left, since a write must not be stored after an earlier one was given up.
    fn commit_all(&mut self) -> Result<()> {
        let (mut batch, mut live) = (Batch::new(), None);
        for from in 0..self.submissions.len() {
            for write in 0..self.submissions[from].writes.ends.len() {
                if live.is_none() {
                    live = self.table.opened();
                }
                let conditions = self.submissions[from].writes.read(write, &mut batch);
                let len = batch.as_bytes().len();
                let is_plain = conditions.as_ref().is_ok_and(Vec::is_empty);
                if !is_plain || self.gathered_bytes + len > MOST_GATHERED {
                    self.commit_gathered(live.as_ref())?;
                }
                if is_plain && live.is_some() && len <= MOST_GATHERED {
                    self.gather(from, &batch);
                } else {
                    let outcome =
                        conditions.and_then(|conditions| self.table.write_alone(&batch, &conditions));
                    self.answer(from, 1, outcome)?;
                }
            }
        }
        self.commit_gathered(live.as_ref())
    }

    fn answer(&mut self, from: usize, count: usize, outcome: Result<Position>) -> Result<()> {
        let has_failed = outcome.is_err();
        self.submissions[from].answer(count, outcome);
        if has_failed { Ok(check_cancelled()?) } else { Ok(()) }
    }

    fn gather(&mut self, from: usize, batch: &Batch) {
        if self.batches.is_empty() || !self.note_keys(batch) {
            self.keys.clear();
            self.note_keys(batch);
            // Usually the first takes all.
            self.batches.push(Batch::with_capacity(std::mem::take(&mut self.expected_bytes)));
        }
        self.batches.last_mut().into_iter().for_each(|last| last.append(batch));
        self.gathered_bytes += batch.as_bytes().len();
        match self.members.last_mut() {
            Some((last, count)) if *last == from => *count += 1,
            _ => self.members.push((from, 1)),
        }
    }

    /// Says whether all of them are new.
    #[inline]
    fn note_keys(&mut self, batch: &Batch) -> bool {
        let mut are_new = true;
        for write in batch.iter() {
            are_new &= self.keys.insert(self.keys.hasher().hash_one(write.key));
        }
        are_new
    }

    fn commit_gathered(&mut self, live: Option<&LiveTable>) -> Result<()> {
        let Some(live) = live.filter(|_| !self.members.is_empty()) else { return Ok(()) };
        let outcome = live.write_each(&self.batches.iter().collect::<Vec<_>>());
        self.batches.clear();
        self.gathered_bytes = 0;
        if let Ok(end) = &outcome {
            let earlier = self.table.group_commit().answered.swap(Some(end.clone().into()));
            // Writers never get more than one sync ahead of the fold. Its failures are for readers to report.
            if let Some(due) =
                earlier.filter(|due| live.snapshot().is_ok_and(|rows| !rows.position().covers(due)))
            {
                let _ = live.wait_for(&due, LONGEST_FOLD);
            }
        }
        // Nothing was written then. One caller's value past a Kafka topic's limit, or its partition that does not
        // exist, must not fail the others. And a write to a table that has just been dropped makes it again.
        let is_worth_singly = |error: &Error| {
            matches!(error.kind(), ErrorKind::Limit | ErrorKind::Invalid | ErrorKind::Dropped)
        };
        let members = std::mem::take(&mut self.members);
        if !outcome.as_ref().is_err_and(is_worth_singly) {
            members.iter().for_each(|&(from, count)| self.submissions[from].answer(count, outcome.clone()));
            return outcome.map(drop).or_else(|_| Ok(check_cancelled()?));
        }
        let mut batch = Batch::new();
        for from in members.into_iter().flat_map(|(from, count)| std::iter::repeat_n(from, count)) {
            let Submission { writes, answered, .. } = &self.submissions[from];
            let outcome =
                writes.read(*answered, &mut batch).and_then(|_| self.table.write_alone(&batch, &[]));
            self.answer(from, 1, outcome)?;
        }
        Ok(())
    }
}
