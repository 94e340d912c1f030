//! A machine on which every change to a file is a chance for a fault, a reader and a crash.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use keyfold_disk::{DiskStore, Options};
use keyfold_log::conformance::{Tail, batch};
use keyfold_log::{Clock, Error, LogStore, Operation};
use tempfile::TempDir;

use super::disk::Disk;
use super::ledger::{Fate, Ledger, Presence, Table, Violation};
use crate::support::{SMALL, Tree, intercepted, scratch, version_1, write_tree};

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

/// A store of version 1, in which `a` and `b` are copies of the fixture's table.
fn old_store() -> (TempDir, Ledger) {
    let (mut tree, mut ledger) = (Tree::from([("store".into(), None)]), Ledger::default());
    for name in ["a", "b"] {
        for (path, bytes) in version_1() {
            let in_table =
                path.strip_prefix("tables/t").map(|file| Path::new("tables").join(name).join(file));
            tree.insert(Path::new("store").join(in_table.unwrap_or(path)), bytes);
        }
        let table = ledger.tables.entry(name.into()).or_insert_with(Table::new);
        (table.fate, table.batches) = (Fate::Present, vec![(batch("apple=4 pear= kiwi=1"), Fate::Present)]);
    }
    (write_tree(&tree), ledger)
}

impl Machine {
    pub(super) fn new(seed: u64, fault: Option<(Fault, u64)>, sabotage: Sabotage) -> Arc<Self> {
        let (root, ledger) = if seed % 3 == 2 { old_store() } else { (scratch(), Ledger::default()) };
        let disk = Arc::new(Mutex::new(Disk::new(root.path())));
        let random = Rng::with_seed(seed ^ fault.map_or(0, |(_, at)| at << 32));
        let followers = Default::default();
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

    pub(super) fn is_marked_upgraded(&self) -> bool {
        std::fs::read(self.store_path().join("keyfold-store")).is_ok_and(|marker| marker.ends_with(&[2, 1]))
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
                | Operation::Link { .. }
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
                let image = self.disk.lock().unwrap().after_crash(&mut state.random)?;
                state.ledger.check_after_crash(&image.path().join("store"), &mut state.random)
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
        let (mut presence, mut logs, mut read_to) = (Presence::new(), Vec::new(), Vec::new());
        for (name, table) in state.ledger.tables.iter_mut().filter(|(_, table)| table.fate == Fate::Present) {
            let log = LogStore::open(&store, name)?;
            // Some readers are new, and the others have been following all along.
            let mut tail = match state.followers.remove(name).filter(|_| state.random.u8(..4) > 0) {
                Some(tail) => tail,
                None => Tail::new(log.follow(None, None)?),
            };
            tail.catch_up()?;
            presence.insert(name.clone(), table.witness(&tail)?);
            logs.push(log);
            read_to.push(tail.position().offset(0));
            state.followers.insert(name.clone(), tail);
        }
        let ends = store.log_set(&logs.iter().map(|log| &**log).collect::<Vec<_>>())?.ends()?;
        if !ends.iter().map(|end| end.offset(0)).eq(read_to) {
            return Err("the ends of the tables are not where their followers stopped".into());
        }
        state.ledger.check_transactions(&presence)
    }
}
