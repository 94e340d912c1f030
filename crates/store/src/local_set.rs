//! The names of several tables in a local store: their snapshots, and the group commit of their transactions.
//!
//! Each set of names has a queue of its own, so a table that is stuck holds up only the transactions that use it.

use std::collections::BTreeMap;
use std::sync::Arc;

use keyfold_log::{Fence, LogSet, LogStore};
use keyfold_runtime::{CancelToken, check_cancelled};
use keyfold_table::{Error, ErrorKind, LiveTable, Part, Reads, Result, Snapshot, TableSet, catch_panic};
use parking_lot::Mutex;

use crate::commit_queue::{self, CommitQueue, Committer, Report, Waiter, unknown_outcome};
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

pub(crate) struct Submission {
    /// A server's commit is decoded on the pool, since it may be large.
    pub(crate) commit: Box<dyn FnOnce() -> Result<Commit> + Send>,
    pub(crate) caller: CancelToken,
    pub(crate) report: Report<Result<Positions>>,
}

impl Waiter for Submission {
    fn caller(&self) -> &CancelToken {
        &self.caller
    }

    fn refuse(self, error: Error) {
        (self.report)(Err(error));
    }
}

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
        let alone = || self.commit_some(&[Ok(commit)])?.pop().expect("the first is answered");
        commit_queue::write_if_idle(&*self, &|| Arc::clone(&self), alone).unwrap_or_else(|| {
            let submit = |caller, report| {
                let commit = commit.clone();
                commit_queue::submit(self, Submission { commit: Box::new(|| Ok(commit)), caller, report });
            };
            let describe = || format!("earlier transactions on the tables {:?}", commit.parts.keys());
            commit_queue::wait_for_round(submit, describe)?
        })
    }

    /// Commits as many of `commits` as can go together, and at least the first. An error is that of them all.
    fn commit_some(&self, commits: &[Result<&Commit>]) -> Result<Vec<Result<Positions>>> {
        self.with_tables(|found| {
            let mut together = found.set.begin()?;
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
            let outcomes = together.finish();
            if let Some(dropped) =
                outcomes.iter().filter_map(|it| it.as_ref().err()).find(|it| it.kind() == ErrorKind::Dropped)
            {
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

    /// The parts of `commit` for the tables that exist, and the tables that it would make. It fails if the parts for
    /// the missing tables would be refused.
    fn split<'a>(&self, found: &Found, commit: &'a Commit) -> Result<(Vec<&'a Part>, Vec<&LocalTable>)> {
        let mut new_tables = Vec::new();
        for (table, Part { reads, batch }) in
            found.select(false, self.tables.iter().zip(commit.parts.values()))
        {
            reads.check(None)?;
            if batch.iter().any(|write| write.value.is_some()) {
                batch.check_limits()?;
                table.check_first_write(&[])?;
                new_tables.push(&**table);
            }
        }
        Ok((found.select(true, commit.parts.values()).collect(), new_tables))
    }
}

impl Committer<Submission> for LocalSet {
    fn commit_queue(&self) -> &CommitQueue<Submission> {
        &self.queue
    }

    fn commit_round(&self, round: Vec<Submission>) {
        let callers = CancelToken::for_all(round.iter().map(|submission| submission.caller.clone()));
        let (commits, reports): (Vec<_>, Vec<_>) =
            round.into_iter().map(|it| ((it.commit)(), it.report)).unzip();
        let commits: Vec<_> = commits.iter().map(|commit| commit.as_ref().map_err(Error::clone)).collect();
        let mut reports = reports.into_iter();
        while reports.len() > 0 {
            let rest = &commits[commits.len() - reports.len()..];
            let outcomes = catch_panic("the group commit", || Ok(callers.run(|| self.commit_some(rest))))
                .unwrap_or_else(|panic| Err(unknown_outcome(panic)))
                .unwrap_or_else(|error| vec![Err(error); rest.len()]);
            outcomes.into_iter().zip(&mut reports).for_each(|(outcome, report)| report(outcome));
        }
    }
}
