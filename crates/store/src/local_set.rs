//! The names of several tables in a local store: their snapshots, and the group commit of their transactions.
//!
//! Each set of names has a queue of its own, so a table that is stuck holds up only the transactions that use it. Their
//! queues wait in that table's waiting room, with no thread.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use keyfold_log::{Fence, LogSet, LogStore};
use keyfold_runtime::{CancelToken, check_cancelled};
use keyfold_table::{ErrorKind, LiveTable, Part, Patience, Reads, Result, Snapshot, TableSet, catch_panic};
use parking_lot::Mutex;

use crate::commit_queue::{self, CommitQueue, Committer, unknown_outcome};
use crate::group_commit::Destination;
use crate::submission::{Content, Submission};
use crate::waiting_room::Parked;
use crate::{Commit, LocalTable, Positions};

/// A call gives up once its tables have been dropped under it so many times.
const MOST_DROPS: usize = 8;

pub(crate) struct LocalSet {
    /// In the order of their names.
    tables: Vec<Arc<LocalTable>>,
    logs: Arc<dyn LogStore>,
    fence: Option<Arc<dyn Fence>>,
    /// The last set of logs that was made.
    log_set: Mutex<Option<KnownLogs>>,
    queue: CommitQueue<Submission>,
}

/// A set of logs, after their ids.
type KnownLogs = (Vec<u128>, Arc<dyn LogSet>);

/// The tables that had the names at one moment.
struct Found {
    set: TableSet,
    /// For each name, whether it had a table.
    exists: Vec<bool>,
}

impl Found {
    /// Of `items`, one for each name: those whose table exists, or else those whose table does not.
    fn select<T>(&self, exists: bool, items: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        items.into_iter().zip(&self.exists).filter(move |(_, found)| **found == exists).map(|(item, _)| item)
    }
}

/// Whether a commit waits for a table that is held up, as it may on its caller's own thread.
enum Waiting<'a> {
    Here,
    AtMost(&'a mut Patience),
}

/// What a queue that is held up needs of a table. It is given the time until a review of the callers.
type TableWait = fn(&LocalTable, Duration) -> Result<()>;

impl LocalSet {
    pub(crate) fn new(
        tables: Vec<Arc<LocalTable>>,
        logs: Arc<dyn LogStore>,
        fence: Option<Arc<dyn Fence>>,
    ) -> Self {
        Self { tables, logs, fence, log_set: Mutex::default(), queue: CommitQueue::new() }
    }

    /// Runs `attempt` on the tables that have the names now. It does so again if that gives `None`, or finds that a
    /// table was dropped.
    fn with_tables<T>(&self, mut attempt: impl FnMut(&Found) -> Result<Option<T>>) -> Result<T> {
        let mut drops = 0;
        loop {
            match self.find().and_then(|found| attempt(&found)) {
                Ok(Some(outcome)) => return Ok(outcome),
                Ok(None) => {}
                Err(error) => {
                    self.log_set.lock().take();
                    drops += 1;
                    if error.kind() != ErrorKind::Dropped || drops > MOST_DROPS {
                        return Err(error);
                    }
                    self.tables.iter().for_each(|table| table.notice_drop());
                }
            }
            check_cancelled()?;
        }
    }

    fn find(&self) -> Result<Found> {
        let found: Vec<_> = self.tables.iter().map(|table| table.live_if_any()).collect::<Result<_>>()?;
        for (table, _) in self.tables.iter().zip(&found).filter(|(_, live)| live.is_none()) {
            table
                .refuse_view("it cannot be written, and only SQL reads it at one state with other tables")?;
        }
        let exists = found.iter().map(Option::is_some).collect();
        let mut tables: Vec<_> = found.into_iter().flatten().collect();
        if tables.len() < 2 {
            return Ok(Found { set: TableSet::of(tables.pop()), exists });
        }
        let logs = self.log_set(&tables)?;
        Ok(Found { set: TableSet::new(tables, logs), exists })
    }

    fn log_set(&self, tables: &[LiveTable]) -> Result<Arc<dyn LogSet>> {
        let ids: Vec<_> =
            tables.iter().map(|table| Ok(table.snapshot()?.position().log_id)).collect::<Result<_>>()?;
        if let Some((_, set)) = self.log_set.lock().as_ref().filter(|(known, _)| *known == ids) {
            return Ok(Arc::clone(set));
        }
        let logs: Vec<_> = tables.iter().map(LiveTable::log).collect();
        let set =
            self.fence.as_ref().map_or_else(|| self.logs.log_set(&logs), |fence| fence.log_set(&logs))?;
        *self.log_set.lock() = Some((ids, Arc::clone(&set)));
        Ok(set)
    }

    /// Whether a name that had no table has one by now. A transaction that the others hold may have written to it.
    fn has_new_table(&self, found: &Found) -> Result<bool> {
        for table in found.select(false, &self.tables) {
            if table.live_if_any()?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A snapshot of each table that exists, all at one state, in which `reads` must hold.
    pub(crate) fn snapshots(&self, reads: &BTreeMap<String, Reads>) -> Result<BTreeMap<String, Snapshot>> {
        let snapshots: BTreeMap<_, _> = self.with_tables(|found| {
            let snapshots = found.set.snapshots()?;
            let names = found.select(true, reads.keys().cloned());
            Ok((!self.has_new_table(found)?).then(|| names.zip(snapshots).collect()))
        })?;
        reads.iter().try_for_each(|(name, reads)| reads.check(snapshots.get(name)))?;
        Ok(snapshots)
    }

    /// Returns once `commit` is durable and can be read back.
    pub(crate) fn commit(self: Arc<Self>, commit: &Commit) -> Result<Positions> {
        let alone = || self.commit_some(&[Ok(commit)], Waiting::Here)?.pop().expect("the first is answered");
        commit_queue::write_if_idle(&*self, &|| Arc::clone(&self), alone).unwrap_or_else(|| {
            let submit = |caller, report| {
                let content = Content::Decoded(Ok(commit.clone()));
                commit_queue::submit(self, Submission::new(content, caller, None, report));
            };
            let describe = || format!("earlier transactions on the tables {:?}", commit.parts.keys());
            commit_queue::wait_for_round(submit, describe)?
        })
    }

    /// Commits as many of `commits` as can go together, and at least the first unless patience runs out. An error is
    /// that of them all.
    fn commit_some(
        &self,
        commits: &[Result<&Commit>],
        mut waiting: Waiting<'_>,
    ) -> Result<Vec<Result<Positions>>> {
        self.with_tables(|found| {
            if !found.set.is_upgraded()
                && let Some(outcome) = self.answer_unlocked(found, &commits[0])?
            {
                return Ok((!self.has_new_table(found)?).then(|| vec![outcome]));
            }
            let begun = match &mut waiting {
                Waiting::Here => Some(found.set.begin()?),
                Waiting::AtMost(patience) => found.set.try_begin(patience)?,
            };
            let Some(mut together) = begun else { return Ok(Some(Vec::new())) };
            if self.has_new_table(found)? {
                return Ok(None);
            }
            for (index, commit) in commits.iter().enumerate() {
                let (parts, new_tables) = match commit.clone().and_then(|commit| self.split(found, commit)) {
                    Ok(split) => split,
                    Err(error) => {
                        together.add_refused(error);
                        continue;
                    }
                };
                if new_tables.is_empty() && together.add(&parts) {
                    continue;
                } else if index > 0 {
                    break;
                }
                // A table that a refused transaction left behind would keep `create` from giving it settings.
                let refusal = together.refusal(&parts);
                drop(together);
                return match refusal.map_or_else(|| new_tables.iter().try_for_each(|table| table.make()), Err)
                {
                    Ok(()) => Ok(None),
                    Err(error) if error.kind() == ErrorKind::Dropped => Err(error),
                    Err(error) => Ok(Some(vec![Err(error)])),
                };
            }
            let Some(outcomes) = together.finish() else { return Ok(None) };
            let has = |kind| outcomes.iter().filter_map(|it| it.as_ref().err()).find(|it| it.kind() == kind);
            let may_have_written =
                outcomes.iter().any(Result::is_ok) || has(ErrorKind::UnknownOutcome).is_some();
            if let Some(dropped) = has(ErrorKind::Dropped).filter(|_| !may_have_written) {
                return Err(dropped.clone());
            }
            let name_ends = |(ends, commit): (Result<Arc<[_]>>, &Result<&Commit>)| {
                let (ends, commit) = (ends?, commit.clone()?);
                let written = found
                    .select(true, &commit.parts)
                    .zip(&*ends)
                    .filter(|((_, part), _)| !part.batch.is_empty());
                Ok(written.map(|((name, _), end)| (name.clone(), Clone::clone(end))).collect())
            };
            Ok(Some(outcomes.into_iter().zip(commits).map(name_ends).collect()))
        })
    }

    /// The outcome of `commit` if it would store nothing, found with no lock.
    fn answer_unlocked(&self, found: &Found, commit: &Result<&Commit>) -> Result<Option<Result<Positions>>> {
        let (commit, parts) =
            match commit.clone().and_then(|commit| Ok((commit, self.split(found, commit)?.0))) {
                Ok(split) => split,
                Err(refusal) => return Ok(Some(Err(refusal))),
            };
        if commit.parts.values().any(|part| !part.batch.is_empty()) {
            return Ok(found.set.unlocked_refusal(&parts)?.map(Err));
        }
        let reads = commit.parts.iter().map(|(name, part)| (name.clone(), part.reads.clone())).collect();
        Ok(Some(self.snapshots(&reads).map(|_| Positions::new())))
    }

    /// The parts of `commit` for the tables that exist, and the tables that it would make. It fails if the parts for
    /// the missing tables would be refused.
    fn split<'a>(&self, found: &Found, commit: &'a Commit) -> Result<(Vec<&'a Part>, Vec<&LocalTable>)> {
        // Only a table can be locked. If a name that was read stayed free, another writer could put a row there, and a
        // snapshot hold that row but not this commit, which found it absent. Snapshots that take locks cannot.
        let locks_reads =
            self.logs.abilities().consistent_ends && commit.parts.values().any(|part| !part.batch.is_empty());
        let mut new_tables = Vec::new();
        for (table, Part { reads, batch }) in
            found.select(false, self.tables.iter().zip(commit.parts.values()))
        {
            reads.check(None)?;
            if !batch.is_empty() || (locks_reads && !reads.is_empty()) {
                batch.check_limits().and(batch.check_partitions(1))?;
                table.check_first_write(&[])?;
                new_tables.push(&**table);
            }
        }
        Ok((found.select(true, commit.parts.values()).collect(), new_tables))
    }

    /// Answers the first of `round`, and as many more as can share its commit. If a table holds it up, it answers none
    /// and says what to wait for.
    fn answer_some(&self, round: &mut Vec<Submission>, callers: &CancelToken) -> Option<TableWait> {
        let (mut patience, mut needed) = (round[0].patience.unwrap_or_default(), wait_to_open as TableWait);
        let commits = Vec::from_iter(round.iter_mut().map(Submission::commit));
        let commit = || {
            let open = || self.tables.iter().try_for_each(|table| table.live_if_any().map(drop));
            if self.tables.iter().any(|table| !table.has_fold()) && patience.attempt(open)?.is_none() {
                return Ok(Vec::new());
            }
            // Not before now, since a turn upgrades an old store, which a commit that is refused must not do.
            needed = wait_for_turn;
            self.commit_some(&commits, Waiting::AtMost(&mut patience))
        };
        let outcomes = catch_panic("the group commit", || Ok(callers.run(commit)))
            .unwrap_or_else(|panic| Err(unknown_outcome(panic)))
            .unwrap_or_else(|error| vec![Err(error); commits.len()]);
        if outcomes.is_empty() {
            round[0].patience = Some(patience);
            return Some(needed);
        }
        round
            .drain(..outcomes.len())
            .zip(outcomes)
            .for_each(|(submission, outcome)| submission.answer(outcome));
        None
    }

    /// The first table for which `wait` is slow even by itself.
    fn slow_table(&self, wait: TableWait) -> Option<&Arc<LocalTable>> {
        self.tables.iter().find(|table| {
            let attempt = || Patience::default().attempt(|| wait(table, Duration::MAX));
            table.waiting_room.is_in_use() || catch_panic("the group commit", attempt) == Ok(None)
        })
    }

    fn park(self: &Arc<Self>, table: &Arc<LocalTable>, wait: TableWait) -> ControlFlow<()> {
        let awaited = Arc::clone(table);
        table.waiting_room.park(table.name(), self.clone(), move |interval| wait(&awaited, interval));
        ControlFlow::Break(())
    }
}

fn wait_to_open(table: &LocalTable, _: Duration) -> Result<()> {
    table.live_if_any().map(drop)
}

/// Waits for all that a commit needs of `table`. Only the wait for its writers ends after `interval`.
fn wait_for_turn(table: &LocalTable, interval: Duration) -> Result<()> {
    let Some(live) = table.live_if_any()? else { return Ok(()) };
    live.prepare_to_write()?;
    CancelToken::child_with_timeout(interval).run(|| live.wait_for_writers())?;
    live.catch_up()
}

impl Parked for LocalSet {
    fn callers(&self, table: &str) -> Vec<CancelToken> {
        self.queue.review(|submission| submission.waiting_for(table))
    }

    fn resume(self: Arc<Self>) {
        commit_queue::commit_on_pool(self);
    }
}

impl Committer<Submission> for LocalSet {
    fn commit_queue(&self) -> &CommitQueue<Submission> {
        &self.queue
    }

    fn commit_round(self: &Arc<Self>, mut round: Vec<Submission>) -> ControlFlow<()> {
        let callers = CancelToken::for_all(round.iter().map(|submission| submission.caller.clone()));
        while let Some(first) = round.first_mut() {
            // One that has waited already makes an attempt, or else it could go from room to room for ever.
            if first.patience.is_none()
                && let Some(awaited) = self.tables.iter().find(|table| table.waiting_room.is_in_use())
            {
                first.patience = Some(Patience::default());
                self.queue.put_back(round);
                return self.park(awaited, wait_to_open);
            }
            if let Some(wait) = self.answer_some(&mut round, &callers) {
                self.queue.put_back(round);
                return self.slow_table(wait).map_or(ControlFlow::Continue(()), |slow| self.park(slow, wait));
            }
        }
        ControlFlow::Continue(())
    }
}
