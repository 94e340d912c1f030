//! The first conflict that a transaction meets.

use std::sync::{Arc, OnceLock};

use keyfold_table::{Error, ErrorKind, Result};

/// Why a transaction can no longer commit, once that is known. Its scans share it.
#[derive(Clone, Default)]
pub(super) struct Conflict(Arc<OnceLock<Error>>);

impl Conflict {
    pub(super) fn note<T>(&self, outcome: Result<T>) -> Result<T> {
        if let Some(error) = outcome.as_ref().err().filter(|error| error.kind() == ErrorKind::ConditionFailed)
        {
            self.0.get_or_init(|| error.clone());
        }
        outcome
    }

    pub(super) fn check(&self) -> Result<()> {
        self.0.get().cloned().map_or(Ok(()), Err)
    }
}
