//! Several logs, written in one transaction and read at one instant.

use std::sync::Arc;
use std::time::{Duration, Instant};

use keyfold_log::{AppendError, Batch, Error, LogSet, Position, Receipt, Result, SetTransaction};
use parking_lot::Mutex;

use crate::instant::Readings;
use crate::locks::BRIEFLY;
use crate::mark::Mark;
use crate::open_log::OpenLog;
use crate::recovery::Committed;
use crate::roles::RoleTerm;
use crate::session::{Session, commit_together};
use crate::writer::{check, growth, hold_role};

pub(crate) struct DiskSet {
    logs: Vec<Arc<OpenLog>>,
    lock_order: Vec<usize>,
    fence: Option<Arc<RoleTerm>>,
    /// The last reading of the ends, which saves the next one from reading the journal.
    known: Mutex<Vec<Committed>>,
}

impl DiskSet {
    pub(crate) fn new(logs: Vec<Arc<OpenLog>>, lock_order: Vec<usize>, fence: Option<Arc<RoleTerm>>) -> Self {
        Self { logs, lock_order, fence, known: Mutex::default() }
    }

    /// A session for each log, or else the log for which the others were held for longer than `patience`.
    fn lock_all(&self, patience: Duration) -> Result<Result<Vec<Session<'_>>, &OpenLog>> {
        let (mut sessions, mut deadline) = (Vec::with_capacity(self.logs.len()), None);
        for &log in &self.lock_order {
            match Session::start_by(&self.logs[log].appender, deadline) {
                Err(Error::Interrupted(_)) if deadline.is_some() => return Ok(Err(&self.logs[log])),
                started => sessions.push((log, started?)),
            }
            deadline = deadline.or_else(|| Instant::now().checked_add(patience));
        }
        sessions.sort_by_key(|&(log, _)| log);
        Ok(Ok(sessions.into_iter().map(|(_, session)| session).collect()))
    }
}

impl LogSet for DiskSet {
    fn begin(&self) -> Result<Box<dyn SetTransaction + '_>> {
        self.logs.iter().try_for_each(|log| log.prepare())?;
        let mut patience = BRIEFLY;
        let sessions = loop {
            match self.lock_all(patience)? {
                Ok(sessions) => break sessions,
                // No lock is held during this wait, so one busy table does not hold up the writers of the others.
                Err(busy) => drop(Session::start(&busy.appender)?),
            }
            // It comes to outlast the writes of a table that never rests.
            patience = patience.saturating_mul(2);
        };
        hold_role(self.fence.as_deref(), false)?;
        Ok(Box::new(DiskSetTransaction { set: self, sessions, failure: None }))
    }

    fn ends(&self) -> Result<Vec<Position>> {
        let folders: Vec<_> = self.logs.iter().map(|log| &*log.appender.folder).collect();
        let known = self.known.lock().clone();
        let reading = Readings::at_one_instant(&folders, &known)?;
        let ends = folders.iter().zip(&reading).map(|(folder, it)| it.mark.end.position(folder.identity.id));
        let ends = ends.collect();
        *self.known.lock() = reading;
        Ok(ends)
    }
}

struct DiskSetTransaction<'a> {
    set: &'a DiskSet,
    sessions: Vec<Session<'a>>,
    failure: Option<Error>,
}

impl SetTransaction for DiskSetTransaction<'_> {
    fn write(&mut self, log: usize, part: &Batch) -> Result<()> {
        check(part)?;
        let missing = || Error::Invalid(format!("the transaction has no table number {log}"));
        let session = self.sessions.get_mut(log).ok_or_else(missing)?;
        if self.failure.is_none() && !part.is_empty() {
            // Preparing may sync, which a log that is only read is spared.
            let prepared = if session.has_staged() { Ok(()) } else { session.prepare() };
            self.failure = prepared.and_then(|()| session.stage(part, false)).err();
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn commit(self: Box<Self>) -> Result<Vec<Receipt>, AppendError> {
        let Self { set, mut sessions, failure } = *self;
        failure.map_or(Ok(()), Err)?;
        let before: Vec<Mark> = sessions.iter().map(|session| session.mark).collect();
        let mut written: Vec<_> = sessions.iter_mut().filter(|session| session.has_staged()).collect();
        let role = hold_role(set.fence.as_deref(), !written.is_empty())?;
        let outcome = match &mut written[..] {
            [] => Ok(()),
            [alone] => alone
                .stage(&Batch::new(), true)
                .map_err(|error| alone.undo(error))
                .and_then(|()| alone.commit()),
            several => commit_together(several),
        };
        if let Err(error) = outcome {
            // The transaction may count from here on, which must be before a takeover returns.
            drop(sessions);
            set.logs.iter().for_each(|log| log.appender.folder.wakers.wake_all());
            return Err(error);
        }
        drop(role);
        // All the locks are released first, since a compaction may run on this thread.
        let growths: Vec<_> =
            before.into_iter().zip(sessions).map(|(mark, session)| growth(mark, session)).collect();
        Ok(set.logs.iter().zip(&growths).map(|(log, growth)| log.acknowledge(growth)).collect())
    }
}
