//! A reader that takes a snapshot of both tables before each file operation of a commit, so that it meets every state
//! that the commit passes through.

use std::io;
use std::sync::Mutex;
use std::time::Duration;

use keyfold::log::{Interceptor, Operation};
use keyfold::{CancelToken, ErrorKind, Result, Scan, Store};

use super::TABLES;
use super::naive::{Rows, text};

/// The writer stands still meanwhile, so a snapshot that has to wait for it is given up.
const PATIENCE: Duration = Duration::from_millis(200);

pub(super) type State = [Rows; 2];

/// While it watches: its own handle on the directory, and what it has seen.
#[derive(Default)]
pub(super) struct Observer(Mutex<Option<(Store, Vec<Result<State>>)>>);

impl Observer {
    /// Runs `commit`, and gives the states that `store` showed during it and just after.
    pub(super) fn watch<T>(&self, store: &Store, commit: impl FnOnce() -> T) -> (T, Vec<State>) {
        *self.0.lock().unwrap() = Some((store.clone(), Vec::new()));
        let outcome = commit();
        let (_, mut seen) = self.0.lock().unwrap().take().unwrap();
        seen.retain(|state| !state.as_ref().is_err_and(|error| error.kind() == ErrorKind::TimedOut));
        (outcome, seen.into_iter().chain([state(store)]).map(Result::unwrap).collect())
    }
}

impl Interceptor for Observer {
    fn intercept(&self, operation: Operation<'_>) -> io::Result<()> {
        if let Ok(Some((store, seen))) = self.0.try_lock().as_deref_mut() {
            seen.push(CancelToken::new().timeout(PATIENCE).run(|| state(store)));
        }
        operation.perform()
    }
}

pub(super) fn state(store: &Store) -> Result<State> {
    let snapshot = store.snapshot(&TABLES)?;
    let rows = |name| -> Result<Rows> {
        snapshot
            .table(name)?
            .scan(Scan::all())?
            .map(|row| row.map(|(key, value)| (text(key), text(value))))
            .collect()
    };
    Ok([rows(TABLES[0])?, rows(TABLES[1])?])
}
