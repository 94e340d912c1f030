//! What all the handles of one client share.

use std::sync::Arc;
use std::thread::{self, ThreadId};

use keyfold_table::{Error, Result};
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::exchange::Exchange;

/// A client's connection. It closes when the last handle is dropped.
pub(super) struct Link {
    pub(super) exchange: Arc<Mutex<Exchange>>,
    pub(super) runtime: Handle,
    pub(super) home: Home,
    /// Dropping it stops the driver.
    pub(super) _running: oneshot::Sender<()>,
}

impl Link {
    #[inline]
    pub(super) fn exchange(&self) -> MutexGuard<'_, Exchange> {
        self.exchange.lock()
    }
}

/// The one thread that drives a client's connection. Blocking there would be for ever.
#[derive(Clone, Copy)]
pub(super) struct Home(ThreadId);

impl Home {
    pub(super) fn here() -> Self {
        Self(thread::current().id())
    }

    pub(super) fn check_blocking(self) -> Result<()> {
        if self.0 == thread::current().id() {
            return Err(Error::invalid(
                "blocking here would stop the client's own runtime: await the reply, or use connect_blocking",
            ));
        }
        Ok(())
    }
}
