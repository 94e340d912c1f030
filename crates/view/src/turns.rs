//! What the one-off queries of a process take turns at.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use keyfold_runtime::{Interrupted, Wait, cores};
use parking_lot::{Condvar, Mutex};

/// The use of rayon's pool. Its jobs run to their end, so a second query there would wait for the first. That one
/// runs on its caller's thread instead, and the system shares the cores between them.
pub(crate) struct AllCores(());

static ARE_CORES_TAKEN: AtomicBool = AtomicBool::new(false);

impl AllCores {
    pub(crate) fn try_take() -> Option<Self> {
        (!ARE_CORES_TAKEN.swap(true, Acquire)).then(|| Self(()))
    }
}

impl Drop for AllCores {
    fn drop(&mut self) {
        ARE_CORES_TAKEN.store(false, Release);
    }
}

/// The right to go on spilling. Spilled runs are mapped, so any number of such queries could fill the address space.
pub(crate) struct SpillPermit(());

static SPILLING: Mutex<usize> = Mutex::new(0);
static PERMIT_RETURNED: Condvar = Condvar::new();

impl SpillPermit {
    pub(crate) fn take() -> Result<Self, Interrupted> {
        let mut wait = Wait::new(|| "other queries that have spilled to finish".into());
        loop {
            let slice = wait.slice()?;
            if let Some(permit) = Self::take_within(slice) {
                return Ok(permit);
            }
        }
    }

    pub(crate) fn take_within(patience: Duration) -> Option<Self> {
        let mut spilling = SPILLING.lock();
        PERMIT_RETURNED.wait_while_for(&mut spilling, |spilling| *spilling >= cores(), patience);
        (*spilling < cores()).then(|| {
            *spilling += 1;
            Self(())
        })
    }
}

impl Drop for SpillPermit {
    fn drop(&mut self) {
        *SPILLING.lock() -= 1;
        PERMIT_RETURNED.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, mpsc};

    use keyfold_log::{Batch, LogStore, MemoryStore, Settings};
    use keyfold_table::{LiveTable, TableOptions};

    use super::*;
    use crate::{Query, group};

    #[test]
    fn a_query_finishes_while_another_keeps_all_of_rayons_threads() {
        let (store, mut batch) = (MemoryStore::new(), Batch::new());
        let table = LiveTable::open(
            &store,
            store.create("t", &Settings::default()).unwrap(),
            &TableOptions::default(),
        );
        (0..20_000).for_each(|n| _ = batch.put(n.to_string(), format!(r#"{{"n":{n}}}"#)));
        let snapshot =
            table.and_then(|table| table.write(&batch, &[]).and_then(|_| table.snapshot())).unwrap();

        let _cores = std::iter::repeat_with(AllCores::try_take).flatten().next();
        let (gate, (done, finished)) = (Arc::new(Mutex::new(())), mpsc::channel());
        let (_shut, waiting) = (gate.lock(), Arc::clone(&gate));
        rayon::spawn_broadcast(move |_| drop(waiting.lock()));
        std::thread::spawn(move || {
            let all = Query::new("n", "count").unwrap();
            let queries =
                [all.clone(), all.clone().memory(256 << 10), all.order_by("count").unwrap().limit(3)];
            done.send(queries.map(|query| group(&snapshot, &query).unwrap().rows.count()))
        });
        assert_eq!(finished.recv_timeout(Duration::from_secs(120)), Ok([20_000, 20_000, 3]));
    }
}
