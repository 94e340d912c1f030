//! Which keys were written between a position and a snapshot.

use std::time::Duration;

use keyfold_log::{Position, Step};
use keyfold_runtime::Wait;

use crate::{Result, Snapshot, table_log};

/// How long to wait for a remote log that has yet to deliver.
const PAUSE: Duration = Duration::from_millis(2);

impl Snapshot {
    /// Gives `visit` every key that was written after `from` and up to here, perhaps more than once, and perhaps some that
    /// were written later. It returns false if the log cannot tell.
    pub fn keys_written_since(
        &self,
        from: &Position,
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<bool> {
        let (source, end) = (self.source(), self.position());
        // A topic's proof is a time, which moves though nothing is written.
        if !end.covers(from) || from.covers(end) && (from.proof == end.proof || source.abilities.shared_logs)
        {
            return Ok(end.covers(from));
        }
        let mut follower = source.follow(Some(from))?;
        let mut wait = Wait::new(|| format!("the log of the table {:?} to be read", source.log.name()));
        loop {
            let note =
                |record: keyfold_log::Record<'_>| self.row_key(&record)?.map_or(Ok(()), |key| visit(&key));
            match table_log::poll(&mut *follower, note)? {
                Step::Commit | Step::CaughtUp if follower.position().covers(end) => return Ok(true),
                Step::Reset(_) | Step::CaughtUp => return Ok(false),
                Step::Idle => std::thread::sleep(wait.slice()?.min(PAUSE)),
                Step::More | Step::Commit => keyfold_runtime::check_cancelled()?,
            }
        }
    }
}
