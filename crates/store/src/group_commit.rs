//! Group commit: the writes that wait for one table, from any threads and connections, share as few syncs as they can.
//!
//! Plain writes are answered once they are durable, and are folded while the next sync is under way. Conditional ones
//! are checked together under the table's lock.

use std::hash::BuildHasher;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use foldhash::HashSetExt;
use keyfold_log::{Batch, Position};
use keyfold_runtime::{CancelToken, check_cancelled};
use keyfold_table::{Condition, Error, ErrorKind, LiveTable, Part, Result, Snapshot, TableSet, catch_panic};
use keyfold_wire::Reader;

use crate::codec::{Decode, Encode};
use crate::commit_queue::{self, CommitQueue, Committer, Report, Waiter, unknown_outcome};

/// Gathering stops at about this many bytes.
const MOST_GATHERED: usize = 4 << 20;
/// Copying more than this for another thread to write would cost a caller more than the shared sync saves.
const MOST_COPIED: usize = 256 << 10;
const LONGEST_FOLD: Duration = Duration::from_secs(10);
const READ_BACK_TIMEOUT: Duration = Duration::from_secs(120);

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

    fn of(batch: &Batch, conditions: &[Condition]) -> Self {
        let mut bytes = Vec::with_capacity(batch.as_bytes().len() + 1);
        conditions.put(&mut bytes);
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
    /// The end of the last writes that were answered before they were folded.
    answered: ArcSwapOption<Position>,
    queue: CommitQueue<Submission>,
}

pub(crate) struct Submission {
    writes: Writes,
    caller: CancelToken,
    outcomes: Outcomes,
    /// How many writes `outcomes` covers.
    answered: usize,
    report: Report<Outcomes>,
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

    fn finish(self) {
        (self.report)(self.outcomes);
    }
}

impl Waiter for Submission {
    fn caller(&self) -> &CancelToken {
        &self.caller
    }

    fn refuse(mut self, error: Error) {
        self.fail_the_rest(error);
        self.finish();
    }
}

impl<D: Destination> Committer<Submission> for D {
    fn commit_queue(&self) -> &CommitQueue<Submission> {
        &self.group_commit().queue
    }

    fn commit_round(self: &Arc<Self>, round: Vec<Submission>) -> ControlFlow<()> {
        Round::new(&**self, round).run();
        ControlFlow::Continue(())
    }
}

impl GroupCommit {
    pub(crate) fn new() -> Self {
        Self { answered: ArcSwapOption::empty(), queue: CommitQueue::new() }
    }

    /// Whether `snapshot` has every write that has been answered.
    #[inline]
    pub(crate) fn is_in(&self, snapshot: &Snapshot) -> bool {
        let at = snapshot.position();
        self.answered.load().as_ref().is_none_or(|end| end.log_id != at.log_id || at.covers(end))
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.queue.is_busy()
    }
}

/// Commits `writes` without blocking. Another thread calls `report` once they are durable.
pub(crate) fn submit(
    table: Arc<impl Destination>,
    writes: Writes,
    caller: CancelToken,
    report: impl FnOnce(Outcomes) + Send + 'static,
) {
    commit_queue::submit(table, Submission::new(writes, caller, report));
}

/// Returns once `batch` is durable and can be read back. `shared` is called only if another thread must write it.
pub(crate) fn write<D: Destination>(
    table: &D,
    shared: impl Fn() -> Arc<D>,
    batch: &Batch,
    conditions: &[Condition],
) -> Result<Position> {
    let alone = || table.write_alone(batch, conditions);
    if batch.as_bytes().len() > MOST_COPIED {
        return alone();
    }
    commit_queue::write_if_idle(table, &shared, alone)
        .unwrap_or_else(|| write_in_group(shared(), Writes::of(batch, conditions)))
}

fn write_in_group(table: Arc<impl Destination>, writes: Writes) -> Result<Position> {
    let outcomes = commit_queue::wait_for_round(
        |caller, report| submit(Arc::clone(&table), writes, caller, report),
        || format!("earlier writes to the table {:?}", table.name()),
    )?;
    let end = outcomes.into_iter().next().expect("each write is answered").1?;
    let lacks_write = |rows: Snapshot| rows.position().log_id == end.log_id && !rows.position().covers(&end);
    if let Some(live) = table.opened().filter(|live| live.snapshot().is_ok_and(lacks_write)) {
        live.wait_for(&end, READ_BACK_TIMEOUT).map_err(|cause| {
            let message = format!("the write was stored, but cannot be read back: {cause}");
            Error::new(ErrorKind::UnknownOutcome, message)
        })?;
    }
    Ok(end)
}

/// The number of a submission in its round, and of a write in that.
type Place = (usize, usize);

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
        let mut next = self.at_or_after((0, 0));
        while let Some((from, write)) = next {
            next = self.at_or_after((from, write + 1));
            if live.is_none() {
                // Until the store is upgraded each write goes alone, which judges it before the lock.
                live = self.table.opened().filter(|live| live.log().is_upgraded());
            }
            let conditions = self.submissions[from].writes.read(write, &mut batch);
            let len = batch.as_bytes().len();
            let is_plain = conditions.as_ref().is_ok_and(Vec::is_empty);
            if !is_plain || self.gathered_bytes + len > MOST_GATHERED {
                self.commit_gathered(live.as_ref())?;
            }
            match live.as_ref().filter(|_| len <= MOST_GATHERED) {
                Some(_) if is_plain => self.gather(from, &batch),
                Some(live) if conditions.is_ok() => next = self.commit_checked(live, (from, write))?,
                _ => self.commit_next_alone(from, &mut batch)?,
            }
        }
        self.commit_gathered(live.as_ref())
    }

    #[inline]
    fn at_or_after(&self, (mut from, mut write): Place) -> Option<Place> {
        while write >= self.submissions.get(from)?.writes.ends.len() {
            (from, write) = (from + 1, 0);
        }
        Some((from, write))
    }

    /// Writes the first unanswered write of a submission by itself.
    fn commit_next_alone(&mut self, from: usize, batch: &mut Batch) -> Result<()> {
        let Submission { writes, answered, .. } = &self.submissions[from];
        let outcome =
            writes.read(*answered, batch).and_then(|conditions| self.table.write_alone(batch, &conditions));
        self.answer(from, 1, outcome)
    }

    /// Commits a conditional write, with as many of those after it as can share its sync. Gives the first that cannot.
    fn commit_checked(&mut self, live: &LiveTable, first: Place) -> Result<Option<Place>> {
        let (set, mut part) = (TableSet::of(Some(live.clone())), Part::default());
        let (mut members, mut next) = (Vec::new(), Some(first));
        let outcomes = match set.begin() {
            Ok(mut together) => {
                while let Some((from, write)) = next {
                    match self.submissions[from].writes.read(write, &mut part.batch) {
                        Ok(conditions) => {
                            part.reads.rows = conditions;
                            if !together.add(&[&part]) {
                                break;
                            }
                        }
                        Err(error) => together.add_refused(error),
                    }
                    members.push(from);
                    next = self.at_or_after((from, write + 1));
                }
                let Some(outcomes) = together.finish() else { return Ok(Some(first)) };
                outcomes
            }
            Err(error) => {
                members.push(first.0);
                next = self.at_or_after((first.0, first.1 + 1));
                vec![Err(error)]
            }
        };
        let mut has_failed = false;
        for (from, outcome) in members.into_iter().zip(outcomes) {
            has_failed |= outcome.is_err();
            match outcome {
                // Nothing was written then, and a write to a table that has just been dropped makes it again.
                Err(error) if error.kind() == ErrorKind::Dropped => {
                    self.commit_next_alone(from, &mut part.batch)?
                }
                outcome => self.submissions[from].answer(1, outcome.map(|ends| ends[0].clone())),
            }
        }
        if has_failed {
            check_cancelled()?;
        }
        Ok(next)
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
            self.commit_next_alone(from, &mut batch)?;
        }
        Ok(())
    }
}
