//! A writer's promise to fold what it writes.

use std::thread::{self, ThreadId};
use std::time::Duration;

use keyfold_log::Position;

use crate::Result;
use crate::driver::Driver;

/// While it lives, the writes of the thread that took it do not wake the table's own thread, which would only
/// compete with the writer. Dropping it without a [`fold`](Self::fold) hands them to that thread.
#[must_use]
pub(crate) struct FoldDuty<'a> {
    driver: &'a Driver,
    writer: ThreadId,
    is_done: bool,
}

impl<'a> FoldDuty<'a> {
    pub(crate) fn new(driver: &'a Driver) -> Self {
        let writer = thread::current().id();
        driver.bell.hush(writer);
        Self { driver, writer, is_done: false }
    }

    /// Folds up to `end`, which is that of the last of those writes.
    pub(crate) fn fold(mut self, end: &Position, timeout: Duration) -> Result<()> {
        self.driver.wait_for(end, Some(timeout))?;
        self.is_done = true;
        Ok(())
    }
}

impl Drop for FoldDuty<'_> {
    fn drop(&mut self) {
        self.driver.bell.unhush(self.writer);
        if !self.is_done {
            self.driver.bell.ring();
        }
    }
}
