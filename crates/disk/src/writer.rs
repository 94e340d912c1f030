//! Appends and transactions.

use std::sync::Arc;

use keyfold_log::{AppendError, Batch, Error, Receipt, Result, Transaction, Writer};
use keyfold_runtime::uncancelled;

use crate::compaction::Growth;
use crate::locks::Held;
use crate::mark::Mark;
use crate::open_log::OpenLog;
use crate::roles::RoleTerm;
use crate::session::Session;

pub(crate) struct DiskWriter {
    pub(crate) log: Arc<OpenLog>,
    pub(crate) fence: Option<Arc<RoleTerm>>,
}

impl DiskWriter {
    fn start_appending(&self) -> Result<Session<'_>> {
        self.log.prepare()?;
        let mut session = Session::start(&self.log.appender)?;
        session.prepare()?;
        Ok(session)
    }

    fn finish(&self, before: Mark, session: Session<'_>) -> Receipt {
        self.log.acknowledge(&growth(before, session))
    }

    fn hold_role(&self, session: &Session<'_>) -> Result<Option<Held>> {
        hold_role(self.fence.as_deref(), session.has_staged())
    }
}

/// Ends a session that has committed, and in which the log grew from `before`.
pub(crate) fn growth(before: Mark, session: Session<'_>) -> Growth {
    Growth { before, after: session.mark, first_of_handle: session.commits() == 1 }
}

/// Checks the fence. Once anything is staged, the wait for that is not interrupted.
pub(crate) fn hold_role(fence: Option<&RoleTerm>, has_staged: bool) -> Result<Option<Held>> {
    fence.map(|term| if has_staged { uncancelled(|| term.hold()) } else { term.hold() }).transpose()
}

pub(crate) fn check(batch: &Batch) -> Result<()> {
    batch.check_limits()?;
    batch.check_partitions(1)
}

impl Writer for DiskWriter {
    fn append(&self, batch: &Batch) -> Result<Receipt, AppendError> {
        self.append_each(&[batch])
    }

    fn append_each(&self, batches: &[&Batch]) -> Result<Receipt, AppendError> {
        Ok(self.append_if(batches, &mut || true)?.expect("it was admitted"))
    }

    fn append_if(
        &self,
        batches: &[&Batch],
        admit: &mut dyn FnMut() -> bool,
    ) -> Result<Option<Receipt>, AppendError> {
        batches.iter().copied().try_for_each(check)?;
        // A failure releases it after the session, so that a takeover returns only once the outcome is settled.
        let role;
        // With nothing to write it still waits for the lock, but does not prepare, which may sync.
        let mut session = match batches.iter().all(|batch| batch.is_empty()) {
            true => Session::start(&self.log.appender)?,
            false => self.start_appending()?,
        };
        if !admit() {
            return Ok(None);
        }
        let before = session.mark;
        role = self.hold_role(&session)?;
        for batch in batches.iter().filter(|batch| !batch.is_empty()) {
            session.stage(batch, true).map_err(|error| session.undo(error))?;
        }
        session.commit()?;
        drop(role);
        Ok(Some(self.finish(before, session)))
    }

    fn prepare(&self) -> Result<()> {
        self.log.prepare()
    }

    fn begin(&self) -> Result<Box<dyn Transaction + '_>> {
        let session = self.start_appending()?;
        self.hold_role(&session)?;
        Ok(Box::new(DiskTransaction { writer: self, session, failure: None }))
    }
}

/// Its parts go straight to the segment. They count only once a last frame ends the batch.
struct DiskTransaction<'a> {
    writer: &'a DiskWriter,
    session: Session<'a>,
    failure: Option<Error>,
}

impl Transaction for DiskTransaction<'_> {
    fn write(&mut self, part: &Batch) -> Result<()> {
        check(part)?;
        if self.failure.is_none() && !part.is_empty() {
            // The commit checks the fence again. Checking here stops a deposed leader early.
            self.failure = self
                .writer
                .hold_role(&self.session)
                .map(drop)
                .and_then(|()| self.session.stage(part, false))
                .err();
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn commit(self: Box<Self>) -> Result<Receipt, AppendError> {
        // As in an append, a failure releases it after the session.
        let role;
        let Self { writer, mut session, failure } = *self;
        failure.map_or(Ok(()), Err)?;
        let before = session.mark;
        role = writer.hold_role(&session)?;
        if session.has_staged() {
            session.stage(&Batch::new(), true).map_err(|error| session.undo(error))?;
        }
        session.commit()?;
        drop(role);
        Ok(writer.finish(before, session))
    }
}
