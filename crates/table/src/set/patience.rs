//! Holding some tables while waiting for another, but only briefly.

use std::time::Duration;

use keyfold_runtime::{CancelToken, check_cancelled};

use crate::Result;

/// How long an attempt on several tables may take. It doubles whenever it runs out, so that slow work ends too.
#[derive(Clone, Copy, Debug)]
pub struct Patience(Duration);

impl Default for Patience {
    fn default() -> Self {
        Self(Duration::from_millis(200))
    }
}

impl Patience {
    /// Runs `attempt`, and gives `None` if the time ran out or the caller gave up.
    pub fn attempt<T>(&mut self, attempt: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        let impatient = CancelToken::child_with_timeout(self.0);
        match impatient.run(attempt) {
            Err(error) if error.is_interruption() && impatient.check().is_err() => {
                if check_cancelled().is_ok() {
                    self.0 = self.0.saturating_mul(2);
                }
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }
}

/// Repeats `attempt` until it ends in time. Between attempts, `wait` waits for each table while holding no other.
pub(super) fn persist<T>(mut attempt: impl FnMut() -> Result<T>, wait: impl Fn() -> Result<()>) -> Result<T> {
    let mut patience = Patience::default();
    loop {
        if let Some(done) = patience.attempt(&mut attempt)? {
            return Ok(done);
        }
        wait()?;
        check_cancelled()?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_doubles_when_it_runs_out_and_not_when_the_caller_gives_up() {
        let (caller, mut patience) = (CancelToken::new(), Patience(Duration::from_nanos(1)));
        let mut attempt = || {
            let endless = || -> Result<()> {
                loop {
                    check_cancelled()?;
                }
            };
            assert_eq!(caller.run(|| patience.attempt(endless)), Ok(None));
            patience.0.as_nanos()
        };
        assert_eq!([attempt(), attempt()], [2, 4]);
        caller.cancel();
        assert_eq!(attempt(), 4);
    }
}
