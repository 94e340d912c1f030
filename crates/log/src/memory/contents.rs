//! What the writers and followers of a log in memory share.

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::history::History;
use crate::{Clock, Error, Result, Settings, Wakers};

pub(super) struct LogContents {
    pub(super) name: String,
    pub(super) settings: Mutex<Settings>,
    pub(super) clock: Clock,
    /// Held for a whole append or transaction. Followers never take it.
    turn: Mutex<()>,
    /// `None` once the log is dropped.
    history: Mutex<Option<History>>,
    pub(super) wakers: Wakers,
}

impl LogContents {
    pub(super) fn new(name: &str, settings: Settings, clock: Clock) -> Self {
        let history = Mutex::new(Some(History::new(settings.partitions.unwrap_or(1))));
        let (turn, wakers) = Default::default();
        Self { name: name.into(), settings: Mutex::new(settings), clock, turn, history, wakers }
    }

    pub(super) fn take_turn(&self) -> Result<MutexGuard<'_, ()>> {
        Ok(keyfold_runtime::lock(&self.turn, || format!("another writer of the table {:?}", self.name))?)
    }

    pub(super) fn history(&self) -> Result<MappedMutexGuard<'_, History>> {
        MutexGuard::try_map(self.history.lock(), Option::as_mut)
            .map_err(|_| Error::Dropped { name: self.name.clone() })
    }

    pub(super) fn mark_dropped(&self) {
        *self.history.lock() = None;
        self.wakers.wake_all();
    }
}
