//! Cancelling a statement. The client asks on a new connection, with the key that its own was given.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

/// The connections that can be cancelled. A key is random, and is sent as a process id and a secret.
#[derive(Default)]
pub(super) struct CancelKeys(Mutex<HashMap<(i32, i32), watch::Sender<()>>>);

/// One connection's key.
pub(super) struct CancelKey {
    pub(super) key: (i32, i32),
    /// It changes each time that the client cancels.
    pub(super) requests: watch::Receiver<()>,
    all: Arc<CancelKeys>,
}

impl CancelKeys {
    pub(super) fn add(self: &Arc<Self>) -> CancelKey {
        let (random, (sender, requests)) = (keyfold_log::random_id(), watch::channel(()));
        let key = ((random >> 33) as i32, random as i32);
        self.0.lock().insert(key, sender);
        CancelKey { key, requests, all: Arc::clone(self) }
    }

    pub(super) fn cancel(&self, key: (i32, i32)) {
        self.0.lock().get(&key).map(|sender| sender.send(()));
    }
}

impl Drop for CancelKey {
    fn drop(&mut self) {
        self.all.0.lock().remove(&self.key);
    }
}
