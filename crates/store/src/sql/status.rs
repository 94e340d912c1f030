//! Whether a session's transaction is open or aborted. The caller's side keeps this, since only it sees every error.

use keyfold_runtime::Interrupted;
use keyfold_table::{Error, ErrorKind, Result};

use super::result::{AbortHandle, ResultHead};
use super::script::{Verb, split_script};
use super::statement::{Parameters, Statement};

/// Where a session stands, for code that carries its statements, blocking or not.
#[derive(Debug, Default)]
pub struct TransactionStatus {
    /// Set from BEGIN until COMMIT or ROLLBACK.
    transaction: Option<AbortHandle>,
    /// The statement that has been started and not finished.
    running: Option<Verb>,
}

impl TransactionStatus {
    /// Whether a transaction has begun and not ended. It may have been aborted.
    pub fn in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    /// The transaction, unless there is none or it has been aborted. If not, the backend need keep nothing.
    pub fn open(&self) -> Option<AbortHandle> {
        self.transaction.clone().filter(|transaction| transaction.0.get().is_none())
    }

    /// The statement to run for `text`, or `None` if it is a ROLLBACK, which is done.
    pub fn start(&mut self, text: &str, parameters: Result<Parameters>) -> Result<Option<Statement>> {
        if self.running.is_some() {
            // Its future was dropped, so nobody knows how much of it was done.
            self.finish(Err(&Interrupted::Cancelled(None).into()));
        }
        let verb = Verb::of(text);
        match (verb, self.transaction.as_ref().map(|transaction| transaction.0.get().cloned())) {
            (Verb::Rollback, Some(_)) => {
                self.transaction = None;
                return Ok(None);
            }
            (Verb::Commit, Some(Some(cause))) => {
                self.transaction = None;
                let message =
                    format!("the transaction was rolled back, since a statement of it failed: {cause}");
                let is_conflict = cause.kind() == ErrorKind::ConditionFailed;
                return Err(Error::new(if is_conflict { cause.kind() } else { ErrorKind::Invalid }, message));
            }
            (_, Some(Some(_))) => {
                return Err(Error::invalid(
                    "the transaction is aborted, since a statement of it failed: send ROLLBACK",
                ));
            }
            _ => self.running = Some(verb),
        }
        let parameters = parameters.inspect_err(|error| self.finish(Err(error)))?;
        Ok(Some(Statement { in_transaction: self.in_transaction(), text: text.into(), parameters }))
    }

    /// Takes the outcome of the statement that was [started](Self::start).
    pub fn finish(&mut self, outcome: Result<&ResultHead, &Error>) {
        match (self.running.take(), outcome) {
            (_, Ok(head)) if head.in_transaction => _ = self.transaction.get_or_insert_default(),
            (_, Ok(_)) | (Some(Verb::Commit), _) => self.transaction = None,
            (_, Err(error)) => self.transaction.iter().for_each(|transaction| transaction.abort(error)),
        }
    }
}

/// Refuses a script that would leave a transaction open, for a call that has no session to keep one in.
pub fn check_closed(script: &str) -> Result<()> {
    let is_open = split_script(script).fold(false, |is_open, statement| match Verb::of(statement.text) {
        Verb::Begin => true,
        Verb::Commit | Verb::Rollback => false,
        _ => is_open,
    });
    if is_open {
        return Err(Error::invalid(
            "nothing was run, since this would leave a transaction open: end it with COMMIT, or use a session",
        ));
    }
    Ok(())
}
