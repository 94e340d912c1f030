//! A machine on which every change to a file is a chance for a fault, a reader and a crash.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use keyfold_disk::{DiskStore, Options};
use keyfold_log::conformance::Tail;
use keyfold_log::{Clock, Error, LogStore, Operation};
use tempfile::TempDir;

use super::disk::Disk;
use super::ledger::{Fate, Ledger, Violation};
use crate::support::{SMALL, intercepted, scratch, write_tree};

/// How many operations a full disk lasts.
const FULL_FOR: u64 = 12;
/// After a fault, the power goes at once, and then at one operation in this many.
const CRASH_ODDS: u32 = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    /// One operation fails.
    Error,
    /// Operations that need space fail for a while.
    NoSpace,
    /// The process dies, and others go on with what it left unsynced.
    Kill,
}

/// Picks syncs that the machine only pretends to do.
pub(super) type Sabotage = fn(Operation<'_>) -> bool;

pub(super) struct Machine {
    root: TempDir,
    pub(super) hours: Arc<AtomicI64>,
    /// The fault, and the operation that it strikes. With none, the power goes at every operation.
    fault: Option<(Fault, u64)>,
    sabotage: Sabotage,
    disk: Arc<Mutex<Disk>>,
    state: Mutex<MachineState>,
}

pub(super) struct MachineState {
    pub(super) ledger: Ledger,
    pub(super) operations: u64,
    pub(super) crashes: u64,
    pub(super) violation: Option<Violation>,
    random: Rng,
    /// Followers that stay open throughout, by table.
    followers: std::collections::HashMap<String, Tail>,
}

impl Machine {
    pub(super) fn new(seed: u64, fault: Option<(Fault, u64)>, sabotage: Sabotage) -> Arc<Self> {
        let root = scratch();
        let disk = Arc::new(Mutex::new(Disk::new(root.path())));
        let random = Rng::with_seed(seed ^ fault.map_or(0, |(_, at)| at << 32));
        let (ledger, followers) = Default::default();
        let state = Mutex::new(MachineState {
            ledger,
            operations: 0,
            crashes: 0,
            violation: None,
            random,
            followers,
        });
        Arc::new(Self { root, hours: Arc::default(), fault, sabotage, disk, state })
    }

    pub(super) fn state(&self) -> MutexGuard<'_, MachineState> {
        self.state.lock().unwrap()
    }

    fn store_path(&self) -> PathBuf {
        self.root.path().join("store")
    }

    /// Whether a fault has struck yet. Before one, every call must succeed.
    pub(super) fn has_failed(&self) -> bool {
        self.fault.is_some_and(|(_, at)| self.state().operations > at)
    }

    /// A store as a new process would open it, and whether that process is dead.
    pub(super) fn start_process(self: &Arc<Self>) -> Result<(DiskStore, Arc<AtomicBool>), Error> {
        let dead = Arc::new(AtomicBool::new(false));
        let (machine, is_dead, hours) = (self.clone(), dead.clone(), self.hours.clone());
        let options = intercepted(move |operation| machine.operate(operation, &is_dead));
        let clock = Clock::from_fn(move || hours.load(Ordering::SeqCst) * 3_600_000);
        Ok((DiskStore::open_with(self.store_path(), Options { clock, tuning: SMALL, ..options })?, dead))
    }

    fn operate(&self, operation: Operation<'_>, dead: &AtomicBool) -> io::Result<()> {
        if dead.load(Ordering::SeqCst) {
            return Err(io::Error::other("the process is dead"));
        }
        let mut state = self.state();
        let index = state.operations;
        state.operations += 1;
        if self
            .fault
            .is_none_or(|(_, at)| index == at + 1 || index > at && state.random.u32(..CRASH_ODDS) == 0)
        {
            self.read_and_crash(&mut state);
        }
        let needs_space = matches!(
            operation,
            Operation::Write { .. }
                | Operation::Create(_)
                | Operation::CreateDir(_)
                | Operation::CreateOwnDir(_)
        );
        let error = match self.fault {
            Some((Fault::Error, at)) if index == at => io::Error::other("the disk failed"),
            Some((Fault::NoSpace, at)) if needs_space && (at..at + FULL_FOR).contains(&index) => {
                io::ErrorKind::StorageFull.into()
            }
            Some((Fault::Kill, at)) if index == at => {
                dead.store(true, Ordering::SeqCst);
                io::Error::other("the process is dead")
            }
            _ if (self.sabotage)(operation) => return Ok(()),
            _ => return self.disk.lock().unwrap().perform(operation),
        };
        // A sync that was never asked for loses nothing.
        if !dead.load(Ordering::SeqCst) || !matches!(operation, Operation::Sync(_)) {
            self.disk.lock().unwrap().fail(operation, &mut state.random);
        }
        Err(error)
    }

    /// Lets readers see all that they can, and then checks a store that a crash at this moment could leave.
    pub(super) fn read_and_crash(&self, state: &mut MachineState) {
        if state.violation.is_none() {
            state.crashes += 1;
            let outcome = self.read(state).and_then(|()| {
                let image = write_tree(&self.disk.lock().unwrap().after_crash(&mut state.random));
                state.ledger.check_after_crash(&image.path().join("store"))
            });
            state.violation =
                outcome.err().map(|cause| format!("before operation {}: {cause}", state.operations).into());
        }
    }

    fn read(&self, state: &mut MachineState) -> Result<(), Violation> {
        let (disk, sabotage) = (self.disk.clone(), self.sabotage);
        let options = intercepted(move |operation| {
            assert!(matches!(operation, Operation::SyncPath(_)), "a reader tried {operation:?}");
            if sabotage(operation) { Ok(()) } else { disk.lock().unwrap().perform(operation) }
        });
        let store = DiskStore::open_with(self.store_path(), options)?;
        for (name, table) in state.ledger.0.iter_mut().filter(|(_, table)| table.fate == Fate::Present) {
            // Some readers are new, and the others have been following all along.
            let mut tail = match state.followers.remove(name).filter(|_| state.random.u8(..4) > 0) {
                Some(tail) => tail,
                None => Tail::new(LogStore::open(&store, name)?.follow(None, None)?),
            };
            tail.catch_up()?;
            table.witness(&tail)?;
            state.followers.insert(name.clone(), tail);
        }
        Ok(())
    }
}
