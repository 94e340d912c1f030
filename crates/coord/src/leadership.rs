//! One term of one leader, and the writers that it fences.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keyfold_log::{
    AppendError, Batch, Error, Fence, FenceToken, Log, LogSet, Position, Receipt, SetTransaction, Settings,
    Transaction, Writer,
};

use crate::driver::Driver;

/// One term as a role's leader. Once it has ended it stays ended, even if the member leads again.
///
/// It is a [`Fence`]. Its writers refuse to write once the term is known to be over, and the store refuses
/// them once another member has taken the role, whatever this process believes.
#[derive(Clone)]
pub struct Leadership {
    driver: Arc<Driver>,
    term: u64,
    fence: Arc<dyn Fence>,
}

impl Leadership {
    pub(crate) fn new(driver: Arc<Driver>, term: u64, fence: Arc<dyn Fence>) -> Self {
        Self { driver, term, fence }
    }

    /// Rises from each leader of the role to the next, so other systems can use it as a fencing token.
    pub fn term(&self) -> u64 {
        self.term
    }

    /// Whether the term goes on, by this process's monotonic clock.
    pub fn is_held(&self) -> bool {
        self.held_until().is_some()
    }

    /// When the term ends unless it is renewed, or `None` if it has ended. No other member leads before that
    /// time unless this one resigns.
    pub fn held_until(&self) -> Option<Instant> {
        self.driver.election.end_of(self.term)
    }

    /// Sleeps for `duration`, but wakes as soon as the term ends. Returns whether it goes on.
    pub fn hold_for(&self, duration: Duration) -> bool {
        let election = &self.driver.election;
        let deadline = Instant::now().checked_add(duration);
        let mut state = election.lock();
        while state.machine.term(election.now().monotonic).is_some_and(|(term, _)| term == self.term) {
            if !election.wait(&mut state, deadline) {
                return true;
            }
        }
        false
    }

    /// As [`Elector::resign`](crate::Elector::resign), but it does nothing to a later term.
    pub fn resign(&self) -> crate::Result<()> {
        let election = &self.driver.election;
        Ok(election.resign(Some(self.term), Instant::now() + election.config.lease)?)
    }

    /// Runs `write` if the term goes on, and ends the term if the store says that it is over.
    fn guard<T, E: Refusal>(&self, write: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let election = &self.driver.election;
        if !self.is_held() {
            return Err(Error::Fenced { role: election.config.role.to_string() }.into());
        }
        write().inspect_err(|error| {
            if matches!(error.cause(), Error::Fenced { .. }) {
                election.feed(&mut election.lock(), |machine, _| machine.on_fenced(self.term));
            }
        })
    }
}

impl Fence for Leadership {
    fn token(&self) -> FenceToken {
        self.fence.token()
    }

    fn writer(&self, log: &dyn Log) -> Result<Arc<dyn Writer>, Error> {
        Ok(Arc::new(TermWriter { leadership: self.clone(), writer: self.fence.writer(log)? }))
    }

    fn log_set(&self, logs: &[&dyn Log]) -> Result<Arc<dyn LogSet>, Error> {
        Ok(Arc::new(TermWriter { leadership: self.clone(), writer: self.fence.log_set(logs)? }))
    }

    fn create(&self, name: &str, settings: &Settings) -> Result<Arc<dyn Log>, Error> {
        self.guard(|| self.fence.create(name, settings))
    }
}

impl fmt::Debug for Leadership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = &self.driver.election.config.role;
        f.debug_struct("Leadership").field("role", role).field("term", &self.term).finish()
    }
}

/// A writer to one log or to a set, which is refused once the term is over.
struct TermWriter<W: ?Sized> {
    leadership: Leadership,
    writer: Arc<W>,
}

impl Writer for TermWriter<dyn Writer> {
    fn append(&self, batch: &Batch) -> Result<Receipt, AppendError> {
        self.leadership.guard(|| self.writer.append(batch))
    }

    fn append_if(
        &self,
        batches: &[&Batch],
        admit: &mut dyn FnMut() -> bool,
    ) -> Result<Option<Receipt>, AppendError> {
        self.leadership.guard(|| self.writer.append_if(batches, admit))
    }

    fn prepare(&self) -> Result<(), Error> {
        self.leadership.guard(|| self.writer.prepare())
    }

    fn begin(&self) -> Result<Box<dyn Transaction + '_>, Error> {
        let transaction = self.leadership.guard(|| self.writer.begin())?;
        Ok(Box::new(TermTransaction { leadership: &self.leadership, transaction }))
    }
}

impl LogSet for TermWriter<dyn LogSet> {
    fn begin(&self) -> Result<Box<dyn SetTransaction + '_>, Error> {
        let transaction = self.leadership.guard(|| self.writer.begin())?;
        Ok(Box::new(TermTransaction { leadership: &self.leadership, transaction }))
    }

    fn ends(&self) -> Result<Vec<Position>, Error> {
        self.writer.ends()
    }
}

struct TermTransaction<'a, T: ?Sized> {
    leadership: &'a Leadership,
    transaction: Box<T>,
}

impl Transaction for TermTransaction<'_, dyn Transaction + '_> {
    fn write(&mut self, part: &Batch) -> Result<(), Error> {
        self.leadership.guard(|| self.transaction.write(part))
    }

    fn commit(self: Box<Self>) -> Result<Receipt, AppendError> {
        self.leadership.guard(|| self.transaction.commit())
    }
}

impl SetTransaction for TermTransaction<'_, dyn SetTransaction + '_> {
    fn write(&mut self, log: usize, part: &Batch) -> Result<(), Error> {
        self.leadership.guard(|| self.transaction.write(log, part))
    }

    fn commit(self: Box<Self>) -> Result<Vec<Receipt>, AppendError> {
        self.leadership.guard(|| self.transaction.commit())
    }
}

/// Either of the errors that a write can give.
trait Refusal: From<Error> {
    fn cause(&self) -> &Error;
}

impl Refusal for Error {
    fn cause(&self) -> &Error {
        self
    }
}

impl Refusal for AppendError {
    fn cause(&self) -> &Error {
        let (Self::Refused(cause) | Self::Unknown(cause)) = self;
        cause
    }
}
