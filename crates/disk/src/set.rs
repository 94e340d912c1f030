//! Several logs, written in one transaction and read at one instant.

use std::sync::Arc;

use keyfold_log::{AppendError, Batch, Error, LogSet, Position, Receipt, Result, SetTransaction};
use parking_lot::Mutex;

use crate::instant::Readings;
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
}

impl LogSet for DiskSet {
    fn begin(&self) -> Result<Box<dyn SetTransaction + '_>> {
        // A compaction needs its log's lock to finish, so these waits come before any lock.
        self.logs.iter().try_for_each(|log| log.compactor.wait_if_outrun())?;
        let mut sessions = Vec::with_capacity(self.logs.len());
        for &log in &self.lock_order {
            sessions.push((log, Session::start(&self.logs[log].appender)?));
        }
        sessions.sort_by_key(|&(log, _)| log);
        let sessions: Vec<_> = sessions.into_iter().map(|(_, session)| session).collect();
        hold_role(self.fence.as_deref(), false)?;
        Ok(Box::new(DiskSetTransaction { set: self, sessions, failure: None }))
    }

    fn ends(&self) -> Result<Vec<Position>> {
        let folders: Vec<_> = self.logs.iter().map(|log| &*log.appender.folder).collect();
        let known = self.known.lock().clone();
        let mut readings = Readings::start(&folders, &known, usize::MAX)?;
        while !readings.agree_with_next()? {}
        let ends =
            folders.iter().zip(&readings.last).map(|(folder, it)| it.mark.end.position(folder.identity.id));
        let ends = ends.collect();
        *self.known.lock() = readings.last;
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
        match &mut written[..] {
            [] => {}
            [alone] => {
                alone.stage(&Batch::new(), true).map_err(|error| alone.undo(error))?;
                alone.commit()?;
            }
            several => commit_together(several)?,
        }
        drop(role);
        // All the locks are released first, since a compaction may run on this thread.
        let growths: Vec<_> =
            before.into_iter().zip(sessions).map(|(mark, session)| growth(mark, session)).collect();
        Ok(set.logs.iter().zip(&growths).map(|(log, growth)| log.acknowledge(growth)).collect())
    }
}
