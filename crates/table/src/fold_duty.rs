//! A writer's promise to fold what it writes.

use std::thread::{self, ThreadId};
use std::time::Duration;

use keyfold_log::Position;
use keyfold_runtime::CancelToken;

use crate::driver::Driver;
use crate::{Error, ErrorKind, Result};

/// How long a writer waits to read its own write, should the log go out of reach just after taking it.
const READ_BACK_TIMEOUT: Duration = Duration::from_secs(120);

/// How long a writer that has been cancelled still tries to fold, so that it can report success.
const GRACE: Duration = Duration::from_millis(500);

/// While it lives, the writes of the thread that took it do not wake the table's task, which would only compete
/// with the writer. Dropping it without a [`fold`](Self::fold) hands them to that task.
#[must_use]
pub(crate) struct FoldDuty<'a> {
    driver: &'a Driver,
    writer: ThreadId,
    is_done: bool,
}

impl<'a> FoldDuty<'a> {
    pub(crate) fn new(driver: &'a Driver) -> Self {
        let writer = thread::current().id();
        driver.events().mute(writer);
        Self { driver, writer, is_done: false }
    }

    /// Folds the writes that were stored up to `end`, and gives that back.
    pub(crate) fn read_back(self, end: Position) -> Result<Position> {
        match self.fold(&end, READ_BACK_TIMEOUT) {
            Ok(()) => Ok(end),
            Err(cause) => {
                let message = format!("the write was stored, but cannot be read back: {cause}");
                Err(Error::new(ErrorKind::UnknownOutcome, message))
            }
        }
    }

    /// Folds up to `end`, which is that of the last of those writes.
    pub(crate) fn fold(mut self, end: &Position, timeout: Duration) -> Result<()> {
        let fold = || self.driver.wait_for(end, timeout);
        match fold() {
            Err(error) if error.is_interruption() => {
                CancelToken::new().timeout(GRACE).run(fold).map_err(|_| error)?
            }
            outcome => outcome?,
        }
        self.is_done = true;
        Ok(())
    }
}

impl Drop for FoldDuty<'_> {
    fn drop(&mut self) {
        self.driver.events().unmute(self.writer);
        if !self.is_done {
            self.driver.events().notify();
        }
    }
}
