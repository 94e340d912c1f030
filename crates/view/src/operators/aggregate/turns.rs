//! What the one-off queries of a process take turns at.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use keyfold_runtime::{Interrupted, Wait, cores};
use parking_lot::{Condvar, Mutex};

/// The use of rayon's pool. Its jobs run to their end, so a second query there would wait for the first. That one
/// runs on its caller's thread instead, and the system shares the cores between them.
pub(super) struct AllCores(());

static ARE_CORES_TAKEN: AtomicBool = AtomicBool::new(false);

impl AllCores {
    pub(super) fn try_take() -> Option<Self> {
        (!ARE_CORES_TAKEN.swap(true, Acquire)).then(|| Self(()))
    }
}

impl Drop for AllCores {
    fn drop(&mut self) {
        ARE_CORES_TAKEN.store(false, Release);
    }
}

/// The right to go on spilling. Spilled runs are mapped, so any number of such queries could fill the address space.
pub(super) struct SpillPermit(());

static SPILLING: Mutex<usize> = Mutex::new(0);
static PERMIT_RETURNED: Condvar = Condvar::new();

impl SpillPermit {
    pub(super) fn take() -> Result<Self, Interrupted> {
        let mut wait = Wait::new(|| "other queries that have spilled to finish".into());
        loop {
            let slice = wait.slice()?;
            let mut spilling = SPILLING.lock();
            if *spilling < cores() {
                *spilling += 1;
                return Ok(Self(()));
            }
            PERMIT_RETURNED.wait_for(&mut spilling, slice);
        }
    }
}

impl Drop for SpillPermit {
    fn drop(&mut self) {
        *SPILLING.lock() -= 1;
        PERMIT_RETURNED.notify_one();
    }
}
