//! Random work by several processes: batches, transactions over one table and over several, compaction, checkpoints, takeovers and drops.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fastrand::Rng;
use keyfold_disk::DiskStore;
use keyfold_log::{AppendError, Batch, Error, Fence, Log, LogSet, LogStore, Settings, Writer};
use keyfold_table::{LiveTable, TableOptions};

use super::ledger::{Fate, Table, Violation};
use super::machine::Machine;

const STEPS: usize = 20;

/// A batch in the ledger: its table and its index there.
type Entry = (String, usize);

struct Process {
    store: DiskStore,
    dead: Arc<AtomicBool>,
    logs: HashMap<String, Arc<dyn Log>>,
    /// With the count of takeovers that had finished once it was taken.
    fence: Option<(Arc<dyn Fence>, u32)>,
}

impl Process {
    fn start(machine: &Arc<Machine>) -> Result<Self, Error> {
        let (store, dead) = machine.start_process()?;
        Ok(Self { store, dead, logs: HashMap::new(), fence: None })
    }
}

struct Work<'a> {
    machine: &'a Arc<Machine>,
    random: Rng,
    /// The tables in use. One that is dropped gives way to a new name.
    tables: [String; 3],
    takeovers: u32,
}

pub(super) fn run(machine: &Arc<Machine>, seed: u64) -> Result<(), Violation> {
    let mut work = Work {
        machine,
        random: Rng::with_seed(seed),
        tables: ["a".into(), "b".into(), "c".into()],
        takeovers: 0,
    };
    let mut processes = [Process::start(machine)?, Process::start(machine)?];
    for step in 0..STEPS {
        // Each step has its own numbers, so that a fault in one does not change the others.
        work.random = Rng::with_seed(seed.wrapping_mul(1000) + step as u64);
        let process = &mut processes[usize::from(work.random.u8(..4) == 0)];
        let outcome = work.step(process);
        if !machine.has_failed() {
            outcome?;
        } else if let Some(damage @ Error::Damaged { .. }) =
            outcome.as_ref().err().and_then(|error| error.downcast_ref())
        {
            return Err(damage.clone().into());
        } else if process.dead.load(Ordering::SeqCst) || outcome.is_err() && work.random.bool() {
            *process = Process::start(machine)?;
        }
    }
    machine.read_and_crash(&mut machine.state());
    Ok(())
}

impl Work<'_> {
    fn step(&mut self, process: &mut Process) -> Result<(), Violation> {
        let slot = [0, 0, 0, 0, 1, 2][self.random.usize(..6)];
        let name = self.tables[slot].clone();
        let log = self.open(process, &name)?;
        match self.random.u8(..24) {
            0 | 1 => log.compact()?,
            // The ledger knows nothing of expiry.
            2..=4 if log.settings().ttl.is_none() => {
                let options = TableOptions { follow: false, memory: 1, ..TableOptions::default() };
                let table = LiveTable::open(&process.store, log, &options)?;
                if self.random.u8(..3) == 0 {
                    table.compact()?;
                }
            }
            5 | 6 => {
                let fence = process.store.acquire("role", Duration::ZERO)?;
                self.takeovers += 1;
                process.fence = Some((fence, self.takeovers));
            }
            7 => _ = self.machine.hours.fetch_add(30, Ordering::SeqCst),
            8 | 9 if slot > 0 => {
                self.tables[slot].push('x');
                self.set_fate(&name, Fate::Unknown);
                process.store.remove(&name)?;
                self.set_fate(&name, Fate::Absent);
            }
            10..=16 => self.write_together(process)?,
            _ => self.write(process, &*log)?,
        }
        Ok(())
    }

    fn set_fate(&self, name: &str, fate: Fate) {
        self.machine.state().ledger.tables.entry(name.into()).or_insert_with(Table::new).fate = fate;
    }

    fn open(&self, process: &mut Process, name: &str) -> Result<Arc<dyn Log>, Error> {
        if let Some(log) = process.logs.get(name) {
            return Ok(log.clone());
        }
        self.machine.state().ledger.tables.entry(name.into()).or_insert_with(Table::new);
        let log = match LogStore::open(&process.store, name) {
            Err(Error::NotFound { .. }) => process
                .store
                .create(name, &Settings::default())
                .inspect(|_| self.set_fate(name, Fate::Present))?,
            opened => opened?,
        };
        process.logs.insert(name.into(), log.clone());
        Ok(log)
    }

    /// The fence to write under, if any, and whether its role has been taken since.
    fn pick_fence(&mut self, process: &Process) -> (Option<Arc<dyn Fence>>, bool) {
        let fence = process.fence.clone().filter(|_| self.random.bool());
        let is_deposed = fence.as_ref().is_some_and(|&(_, takeovers)| takeovers < self.takeovers);
        (fence.map(|(fence, _)| fence), is_deposed)
    }

    /// Makes the next batch of `log`, and enters it in the ledger.
    fn plan(&mut self, log: &dyn Log) -> (Entry, Batch) {
        let mut state = self.machine.state();
        let batches = &mut state.ledger.tables.get_mut(log.name()).unwrap().batches;
        let batch = self.batch(batches.len());
        batches.push((batch.clone(), Fate::Unknown));
        ((log.name().into(), batches.len() - 1), batch)
    }

    fn write(&mut self, process: &Process, log: &dyn Log) -> Result<(), Violation> {
        let (fence, is_deposed) = self.pick_fence(process);
        let writer = fence.map_or_else(|| log.writer(), |fence| fence.writer(log))?;
        let as_transaction = self.random.u8(..3) == 0;
        let abandoned = as_transaction && self.random.u8(..4) == 0;
        let count = if as_transaction { 1 } else { self.random.usize(1..3) };
        let (entries, batches): (Vec<_>, Vec<_>) = (0..count).map(|_| self.plan(log)).unzip();
        self.attempt(process, &entries, (is_deposed, abandoned), || match as_transaction {
            true => transact(&*writer, &batches[0], abandoned),
            false => writer.append_each(&batches.iter().collect::<Vec<_>>()).map(drop),
        })
    }

    fn write_together(&mut self, process: &mut Process) -> Result<(), Violation> {
        let mut names = self.tables.to_vec();
        self.random.shuffle(&mut names);
        names.truncate(self.random.usize(2..=3));
        let logs: Vec<_> = names.iter().map(|name| self.open(process, name)).collect::<Result<_, _>>()?;
        let logs: Vec<_> = logs.iter().map(|log| &**log).collect();
        let (fence, is_deposed) = self.pick_fence(process);
        let set = fence.map_or_else(|| process.store.log_set(&logs), |fence| fence.log_set(&logs))?;
        let abandoned = self.random.u8(..8) == 0;
        let (entries, batches): (Vec<_>, Vec<_>) = logs.iter().map(|&log| self.plan(log)).unzip();
        self.machine.state().ledger.transactions.push(entries.clone());
        self.attempt(process, &entries, (is_deposed, abandoned), || {
            transact_together(&*set, &batches, abandoned)
        })
    }

    /// Runs a write of `entries`, and holds the store to what it answers.
    fn attempt(
        &self,
        process: &Process,
        entries: &[Entry],
        (is_deposed, abandoned): (bool, bool),
        write: impl FnOnce() -> Result<(), AppendError>,
    ) -> Result<(), Violation> {
        let set_fates = |fate| {
            let is_upgraded = !self.machine.has_failed() || self.machine.is_marked_upgraded();
            let ledger = &mut self.machine.state().ledger;
            for (name, index) in entries {
                let table = ledger.tables.get_mut(name).unwrap();
                if std::mem::replace(&mut table.batches[*index].1, fate) == Fate::Present
                    && fate == Fate::Absent
                {
                    return Err("a reader saw a batch that was then refused");
                }
                if fate == Fate::Present {
                    (table.fate, ledger.is_upgraded) = (fate, is_upgraded);
                }
            }
            Ok(())
        };
        if is_deposed || abandoned {
            set_fates(Fate::Absent)?;
        }
        match write() {
            Ok(()) if abandoned => Ok(()),
            Ok(()) if is_deposed => Err("a deposed leader's write was acknowledged".into()),
            Ok(()) => Ok(set_fates(Fate::Present)?),
            Err(AppendError::Refused(Error::Fenced { .. })) if is_deposed => Ok(()),
            // A dead process says nothing.
            Err(AppendError::Refused(error)) if !process.dead.load(Ordering::SeqCst) => {
                set_fates(Fate::Absent)?;
                Err(error.into())
            }
            Err(AppendError::Refused(error) | AppendError::Unknown(error)) => Err(error.into()),
        }
    }

    fn batch(&mut self, index: usize) -> Batch {
        let mut batch = Batch::new();
        batch.put([b'#', index as u8], "");
        for _ in 0..self.random.usize(1..4) {
            match (self.random.u8(b'k'..b'p'), self.random.u8(..5)) {
                (key, 0) => batch.delete([key]),
                (key, _) => batch.put([key], vec![index as u8; self.random.usize(..120)]),
            };
        }
        batch
    }
}

/// Writes `batch` a record at a time.
fn transact(writer: &dyn Writer, batch: &Batch, abandoned: bool) -> Result<(), AppendError> {
    let mut transaction = writer.begin()?;
    batch.iter().try_for_each(|write| transaction.write(Batch::new().push(write)))?;
    if abandoned { Ok(()) } else { transaction.commit().map(drop) }
}

fn transact_together(set: &dyn LogSet, batches: &[Batch], abandoned: bool) -> Result<(), AppendError> {
    let mut transaction = set.begin()?;
    batches.iter().enumerate().try_for_each(|(log, batch)| transaction.write(log, batch))?;
    if abandoned { Ok(()) } else { transaction.commit().map(drop) }
}
