//! What is wrong with one table, for the log, `/healthz`, `/metrics` and the clients that wait.

use std::sync::Arc;
use std::time::{Duration, Instant};

use keyfold_runtime::CancelToken;
use keyfold_table::{Error, ErrorKind};
use parking_lot::Mutex;

use crate::NoticeHook;

/// A table whose reads or writes have waited this long since they were first reported is stuck.
const STUCK_AFTER: Duration = Duration::from_secs(4);

/// A write that failed counts against its table for this long, unless a later one succeeds.
const FAULT_MEMORY: Duration = Duration::from_secs(30);

/// The two things that can be held up apart from each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Reads,
    Writes,
}

pub(crate) struct Health {
    /// Names the table in messages.
    subject: String,
    on_notice: NoticeHook,
    trouble: Mutex<Trouble>,
}

#[derive(Default)]
struct Trouble {
    /// For each side, what it waits for and since when. It outlasts a caller that gives up, until one gets through.
    waits: [Option<(Instant, String)>; 2],
    /// Why it could not be read at the last attempt, and when that was.
    failure: Option<(Instant, Error)>,
    /// The same for the last write, if the disk or the system failed it.
    write_fault: Option<(Instant, Error)>,
}

impl Health {
    pub(crate) fn new(subject: String, on_notice: NoticeHook) -> Arc<Self> {
        Arc::new(Self { subject, on_notice, trouble: Mutex::default() })
    }

    /// A token whose long waits are put down to `side`.
    pub(crate) fn token(self: &Arc<Self>, side: Side, token: CancelToken) -> CancelToken {
        let health = Arc::clone(self);
        token.on_wait(move |awaited| health.note_wait(side, awaited))
    }

    pub(crate) fn note_wait(&self, side: Side, awaited: &str) {
        let wait = &mut self.trouble.lock().waits[side as usize];
        if wait.is_none() {
            self.on_notice.tell(self.describe(side, awaited));
            *wait = Some((Instant::now(), awaited.into()));
        }
    }

    fn describe(&self, side: Side, awaited: &str) -> String {
        format!("{} {} are waiting for {awaited}", ["reads of", "writes to"][side as usize], self.subject)
    }

    /// Takes in how a call ended. One that was cancelled tells nothing.
    pub(crate) fn note_end(&self, side: Side, error: Option<&Error>) {
        if error.is_some_and(|error| error.kind() == ErrorKind::Cancelled) {
            return;
        }
        let mut trouble = self.trouble.lock();
        if trouble.waits[side as usize].take().is_some() && error.is_none() {
            self.on_notice.tell(format_args!("{} is no longer held up", self.subject));
        }
        if side == Side::Writes && error.is_none() && trouble.write_fault.take().is_some() {
            self.on_notice.tell(format_args!("{} can be written to again", self.subject));
        }
        if side == Side::Reads {
            // A table that is absent, or that this server may not read, is the client's mistake.
            use ErrorKind::{Denied, Dropped, NotFound};
            let failure = error.filter(|error| !matches!(error.kind(), NotFound | Dropped | Denied));
            match (&trouble.failure, failure) {
                (Some((_, old)), Some(new)) if old.kind() == new.kind() => {}
                (_, Some(new)) => self.on_notice.tell(format_args!("cannot read {}: {new}", self.subject)),
                (Some(_), None) if error.is_none() => {
                    self.on_notice.tell(format_args!("{} can be read again", self.subject));
                }
                (_, None) => {}
            }
            trouble.failure = failure.map(|error| (Instant::now(), error.clone()));
        }
    }

    /// Takes in a failed write. Most failures are its client's own, and tell nothing.
    pub(crate) fn note_write_error(&self, fault: &Error) {
        if !matches!(fault.kind(), ErrorKind::Io | ErrorKind::Damaged | ErrorKind::UnknownOutcome) {
            return;
        }
        let last = self.trouble.lock().write_fault.replace((Instant::now(), fault.clone()));
        if last.is_none_or(|(time, _)| time.elapsed() >= FAULT_MEMORY) {
            self.on_notice.tell(format_args!("cannot write to {}: {fault}", self.subject));
        }
    }

    fn write_fault(&self) -> Option<String> {
        let trouble = self.trouble.lock();
        let (_, fault) = trouble.write_fault.as_ref().filter(|(time, _)| time.elapsed() < FAULT_MEMORY)?;
        Some(format!("cannot write to {}: {fault}", self.subject))
    }

    /// Why it could not be read at the last attempt, and how long ago that was.
    pub(crate) fn failure(&self) -> Option<(Duration, Error)> {
        self.trouble.lock().failure.as_ref().map(|(time, error)| (time.elapsed(), error.clone()))
    }

    pub(crate) fn forget_failure(&self) {
        self.trouble.lock().failure = None;
    }

    /// For how long `side` has been reported as waiting, and a sentence that says for what.
    pub(crate) fn wait(&self, side: Side) -> Option<(Duration, String)> {
        let trouble = self.trouble.lock();
        let (since, awaited) = trouble.waits[side as usize].as_ref()?;
        Some((since.elapsed(), self.describe(side, awaited)))
    }

    /// The longer of the two sides' waits.
    pub(crate) fn longest_wait(&self) -> Option<(Duration, String)> {
        self.wait(Side::Reads).max(self.wait(Side::Writes))
    }

    /// What `side` waits for, once that has lasted long enough to count as a fault.
    pub(crate) fn stuck(&self, side: Side) -> Option<String> {
        self.wait(side).filter(|(waited, _)| *waited >= STUCK_AFTER).map(|(_, wait)| wait)
    }

    pub(crate) fn is_troubled(&self) -> bool {
        let trouble = self.trouble.lock();
        trouble.failure.is_some() || trouble.waits.iter().any(Option::is_some)
    }

    /// A sentence on what is wrong, if anything is.
    pub(crate) fn complaint(&self) -> Option<String> {
        let failure = self.failure().map(|(_, error)| format!("cannot read {}: {error}", self.subject));
        failure
            .or_else(|| self.write_fault())
            .or_else(|| self.stuck(Side::Reads))
            .or_else(|| self.stuck(Side::Writes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_that_the_system_fails_counts_until_one_succeeds() {
        let health = Health::new("the table".into(), NoticeHook::default());
        health.note_write_error(&Error::new(ErrorKind::Invalid, "a bad key"));
        assert_eq!(health.complaint(), None);
        for kind in [ErrorKind::Io, ErrorKind::UnknownOutcome] {
            health.note_write_error(&Error::new(kind, "no space"));
            assert_eq!(health.complaint().as_deref(), Some("cannot write to the table: no space"));
            health.note_end(Side::Writes, None);
            assert_eq!(health.complaint(), None);
        }
    }
}
