//! Makes the log of a stored view equal to its result, whatever other processes have written there.

use std::io::ErrorKind::{NotFound, PermissionDenied, ReadOnlyFilesystem};
use std::sync::Arc;

use keyfold_log::{AppendError, Batch, Error, Follower, Log, Position, Step, Write};
use keyfold_runtime::check_cancelled;
use keyfold_table::Result;

use super::folder::Folder;
use super::result::StoredResult;

/// A batch is handed to the log in parts of about this size.
const PART_BYTES: usize = 1 << 20;

pub(super) struct ResultLog {
    fingerprint: u64,
    /// Where the result's knowledge of the log ends, until the log is opened.
    start: Option<Position>,
    open: Option<OpenLog>,
}

struct OpenLog {
    log: Arc<dyn Log>,
    /// The result knows of all the records that this has given.
    follower: Box<dyn Follower>,
}

enum Fault {
    OfLog(Error),
    Other(keyfold_table::Error),
}

impl ResultLog {
    /// `start` is a position at which the log had just the result, if one is known.
    pub(super) fn new(fingerprint: u64, start: Option<Position>) -> Self {
        Self { fingerprint, start, open: None }
    }

    /// Has it open the log again, and compare all of that.
    pub(super) fn close(&mut self) {
        (self.start, self.open) = (None, None);
    }

    /// Gives the log, and a position at which it has just `result`.
    ///
    /// A log that was dropped or is damaged is made again. A process that may not write it keeps one of its own.
    pub(super) fn write(
        &mut self,
        result: &mut StoredResult,
        folder: &Folder,
    ) -> Result<(Arc<dyn Log>, Position)> {
        let mut is_first = true;
        loop {
            let error = match self.try_write(result, folder) {
                Ok(written) => return Ok(written),
                Err(Fault::Other(error)) => return Err(error),
                Err(Fault::OfLog(error)) => error,
            };
            self.close();
            match error {
                Error::Dropped { .. } if is_first => {}
                _ if is_first && is_damage(&error) => folder.discard_logs(),
                _ if !folder.is_private() && (is_damage(&error) || is_refusal(&error)) => {
                    folder.make_private()?
                }
                _ => return Err(error.into()),
            }
            is_first = false;
        }
    }

    fn try_write(
        &mut self,
        result: &mut StoredResult,
        folder: &Folder,
    ) -> Result<(Arc<dyn Log>, Position), Fault> {
        let open = match &mut self.open {
            Some(open) => open,
            none => {
                let (log, start) = (folder.open_log(self.fingerprint)?, self.start.take());
                if start.is_none() {
                    result.note_log(true);
                }
                none.insert(OpenLog { follower: log.follow(start.as_ref(), None)?, log })
            }
        };
        open.read(result)?;
        while !result.for_each_difference(|_, _| Ok::<_, Fault>(false))? {
            open.append(result)?;
        }
        result.note_log(false);
        Ok((Arc::clone(&open.log), open.follower.position().clone()))
    }
}

/// Whether `error` is one that making the log again would mend.
pub(super) fn is_damage(error: &Error) -> bool {
    matches!(error, Error::Damaged { .. } | Error::Invalid(_) | Error::Unsupported(_))
        || error.is_io(NotFound)
}

fn is_refusal(error: &Error) -> bool {
    matches!(error, Error::Denied(_)) || error.is_io(PermissionDenied) || error.is_io(ReadOnlyFilesystem)
}

impl OpenLog {
    /// Tells `result` of all the records that are new.
    fn read(&mut self, result: &mut StoredResult) -> Result<(), Fault> {
        self.follower.catch_up()?;
        loop {
            let mut noted = Ok(());
            let step = self.follower.poll(&mut |record| {
                if noted.is_ok() {
                    noted = result.note_logged(record.key.unwrap_or_default(), record.value);
                }
            })?;
            match noted.map(|()| step)? {
                Step::CaughtUp => return Ok(()),
                Step::Reset(_) => result.note_log(true),
                _ => check_cancelled().map_err(Error::from)?,
            }
        }
    }

    fn append(&mut self, result: &mut StoredResult) -> Result<(), Fault> {
        let writer = self.log.writer()?;
        let (mut transaction, mut part) = (writer.begin()?, Batch::new());
        self.read(result)?;
        result.for_each_difference(|key, value| {
            if part.push(Write { key, value, ..Write::default() }).as_bytes().len() >= PART_BYTES {
                transaction.write(&part)?;
                part.clear();
            }
            Ok::<_, Fault>(true)
        })?;
        transaction.write(&part)?;
        let end = transaction.commit()?.end;
        result.note_log(false);
        self.follower.catch_up()?;
        let mut is_lost = false;
        while !is_lost && !self.follower.position().covers(&end) {
            is_lost = matches!(self.follower.poll(&mut |_| ())?, Step::Reset(_) | Step::CaughtUp);
        }
        // Compaction may have merged its own batch with another's.
        if is_lost || !end.covers(self.follower.position()) {
            self.follower = self.log.follow(None, None)?;
            result.note_log(true);
            self.read(result)?;
        }
        Ok(())
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::OfLog(error)
    }
}

impl From<AppendError> for Fault {
    fn from(error: AppendError) -> Self {
        let (AppendError::Refused(cause) | AppendError::Unknown(cause)) = error;
        Self::OfLog(cause)
    }
}

impl From<keyfold_table::Error> for Fault {
    fn from(error: keyfold_table::Error) -> Self {
        Self::Other(error)
    }
}
