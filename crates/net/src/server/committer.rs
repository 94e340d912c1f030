//! Gathers the writes that wait for one table, from all connections, into as few syncs as it can.
//!
//! A write is answered once it is durable, and folded while its client and the next sync are at work. So a read
//! first checks that the fold has reached what was answered.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use foldhash::HashSetExt;
use keyfold_log::{Batch, Position};
use keyfold_store::Table;
use keyfold_table::{Condition, Error, ErrorKind, LiveTable, Result, Snapshot, catch_panic};
use parking_lot::Mutex;

use super::order::Ticket;
use super::session::{Event, Events};
use crate::protocol::Answer;

/// Gathering stops at about this many bytes.
const MOST_GATHERED: usize = 4 << 20;
const USUAL_ANSWER: usize = 40;
const LONGEST_FOLD: Duration = Duration::from_secs(10);

/// Writes that came from one connection, in order.
pub(super) struct Submission {
    events: Events,
    pub(super) ticket: Ticket,
    /// All their batches.
    bytes: Vec<u8>,
    writes: Vec<Write>,
    /// What they count against the connection's limit.
    weight: usize,
    answers: Vec<u8>,
}

struct Write {
    id: u64,
    batch: Range<usize>,
    conditions: Vec<Condition>,
    is_answered: bool,
}

impl Submission {
    pub(super) fn new(events: Events, ticket: Ticket) -> Self {
        Self { events, ticket, bytes: Vec::new(), writes: Vec::new(), weight: 0, answers: Vec::new() }
    }

    #[inline]
    pub(super) fn push(&mut self, id: u64, batch: &[u8], conditions: Vec<Condition>, weight: usize) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(batch);
        self.writes.push(Write { id, batch: start..self.bytes.len(), conditions, is_answered: false });
        self.weight += weight;
    }

    /// Replaces the content of `batch` with that of a write.
    fn read(&self, write: usize, batch: &mut Batch) -> Result<()> {
        batch.clear();
        batch.extend_from_bytes(&self.bytes[self.writes[write].batch.clone()])?;
        Ok(batch.check_limits()?)
    }

    #[inline]
    fn answer(&mut self, write: usize, outcome: &Result<Position>) {
        if self.answers.is_empty() {
            self.answers.reserve(self.writes.len() * USUAL_ANSWER);
        }
        Answer::put_end(&mut self.answers, self.writes[write].id, outcome.as_ref());
        self.writes[write].is_answered = true;
    }

    fn answer_the_rest(&mut self, outcome: &Result<Position>) {
        for write in 0..self.writes.len() {
            if !self.writes[write].is_answered {
                self.answer(write, outcome);
            }
        }
    }
}

pub(super) struct Committer {
    table: Table,
    /// `None` while no thread is at work.
    waiting: Mutex<Option<Vec<Submission>>>,
    /// The end of the last writes that were answered before they were folded.
    answered: ArcSwapOption<Position>,
}

impl Committer {
    pub(super) fn new(table: Table) -> Self {
        Self { table, waiting: Mutex::new(None), answered: ArcSwapOption::empty() }
    }

    /// Whether `snapshot` has every write that has been answered.
    #[inline]
    pub(super) fn is_in(&self, snapshot: &Snapshot) -> bool {
        let at = snapshot.position();
        self.answered.load().as_ref().is_none_or(|end| end.log_id != at.log_id || at.covers(end))
    }

    /// Returns once `live` has every write that has been answered.
    pub(super) fn read_back(&self, live: &LiveTable) -> Result<()> {
        if live.snapshot().is_ok_and(|snapshot| self.is_in(&snapshot)) { Ok(()) } else { live.catch_up() }
    }

    pub(super) fn submit(self: &Arc<Self>, submission: Submission) {
        let mut waiting = self.waiting.lock();
        if let Some(waiting) = &mut *waiting {
            return waiting.push(submission);
        }
        *waiting = Some(vec![submission]);
        drop(waiting);
        let committer = Arc::clone(self);
        tokio::task::spawn_blocking(move || {
            while let Some(submissions) = committer.take_waiting() {
                Round::new(&committer, submissions).run();
            }
        });
    }

    /// The table's fold, if there is such a table, with a thread to do the folding.
    fn following(&self) -> Option<LiveTable> {
        self.table.live().ok().filter(|live| live.follow().is_ok())
    }

    fn take_waiting(&self) -> Option<Vec<Submission>> {
        let mut waiting = self.waiting.lock();
        let taken = waiting.take().filter(|taken| !taken.is_empty())?;
        *waiting = Some(Vec::new());
        Some(taken)
    }
}

/// The writes that were waiting at one moment.
struct Round<'a> {
    committer: &'a Committer,
    submissions: Vec<Submission>,
    /// The writes that are gathered, each as a submission and a write in it.
    members: Vec<(usize, usize)>,
    /// Within a batch only the last write of a key is a change, so a repeated key starts another.
    batches: Vec<Batch>,
    /// Hashes of the keys in the last batch.
    keys: foldhash::HashSet<u64>,
    gathered_bytes: usize,
    expected_bytes: usize,
}

impl<'a> Round<'a> {
    fn new(committer: &'a Committer, submissions: Vec<Submission>) -> Self {
        let writes: usize = submissions.iter().map(|submission| submission.writes.len()).sum();
        let keys = foldhash::HashSet::with_capacity(writes.min(4096));
        let bytes: usize = submissions.iter().map(|submission| submission.bytes.len()).sum();
        Self {
            committer,
            expected_bytes: bytes.min(MOST_GATHERED),
            submissions,
            members: Vec::with_capacity(writes),
            batches: Vec::new(),
            keys,
            gathered_bytes: 0,
        }
    }

    fn run(mut self) {
        let committed = catch_panic("the server's committer", || {
            self.commit_all();
            Ok(())
        });
        if let Err(cause) = committed {
            let message = format!("the write may or may not have been stored: {cause}");
            let unknown = Err(Error::new(ErrorKind::UnknownOutcome, message));
            self.submissions.iter_mut().for_each(|submission| submission.answer_the_rest(&unknown));
        }
        for Submission { events, ticket, answers, weight, .. } in self.submissions {
            events.send(Event::Written { answers, weight, ticket });
        }
    }

    fn commit_all(&mut self) {
        let (mut batch, mut live) = (Batch::new(), self.committer.following());
        for from in 0..self.submissions.len() {
            for write in 0..self.submissions[from].writes.len() {
                let submission = &mut self.submissions[from];
                if let Err(error) = submission.read(write, &mut batch) {
                    submission.answer(write, &Err(error));
                    continue;
                }
                let is_plain = submission.writes[write].conditions.is_empty();
                if !is_plain || self.gathered_bytes + batch.as_bytes().len() > MOST_GATHERED {
                    self.commit_gathered(live.as_ref());
                }
                if is_plain && live.is_some() && batch.as_bytes().len() <= MOST_GATHERED {
                    self.gather(&batch);
                    self.members.push((from, write));
                } else {
                    // This makes the table, if there is none.
                    self.commit_alone(from, write, &batch);
                    live = live.or_else(|| self.committer.following());
                }
            }
        }
        self.commit_gathered(live.as_ref());
    }

    fn gather(&mut self, batch: &Batch) {
        if self.batches.is_empty() || !self.note_keys(batch) {
            self.keys.clear();
            self.note_keys(batch);
            // Usually the first takes all.
            self.batches.push(Batch::with_capacity(std::mem::take(&mut self.expected_bytes)));
        }
        self.batches.last_mut().into_iter().for_each(|last| last.append(batch));
        self.gathered_bytes += batch.as_bytes().len();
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

    fn commit_gathered(&mut self, live: Option<&LiveTable>) {
        let Some(live) = live.filter(|_| !self.members.is_empty()) else { return };
        let outcome = live.write_each(&self.batches.iter().collect::<Vec<_>>());
        if let Ok(end) = &outcome {
            let earlier = self.committer.answered.swap(Some(end.clone().into()));
            // Writers never get more than one sync ahead of the fold. Its failures are for readers to report.
            if let Some(due) =
                earlier.filter(|due| live.snapshot().is_ok_and(|rows| !rows.position().covers(due)))
            {
                let _ = live.wait_for(&due, LONGEST_FOLD);
            }
        }
        // Nothing was written then. One value past a Kafka topic's limit must not fail the others, and a write
        // to a table that has just been dropped makes it again.
        let is_worth_singly = |error: &Error| matches!(error.kind(), ErrorKind::Limit | ErrorKind::Dropped);
        let goes_singly = outcome.as_ref().is_err_and(is_worth_singly);
        let mut batch = Batch::new();
        for (from, write) in std::mem::take(&mut self.members) {
            if goes_singly && self.submissions[from].read(write, &mut batch).is_ok() {
                self.commit_alone(from, write, &batch);
            } else {
                self.submissions[from].answer(write, &outcome);
            }
        }
        self.batches.clear();
        self.gathered_bytes = 0;
    }

    fn commit_alone(&mut self, from: usize, write: usize, batch: &Batch) {
        let submission = &mut self.submissions[from];
        let outcome = self.committer.table.write_if(batch, &submission.writes[write].conditions);
        submission.answer(write, &outcome);
    }
}
