//! A store whose logs live in this process's memory.

mod contents;
mod follower;
mod history;
mod live_bytes;
mod log;
mod roles;
mod set;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use self::contents::LogContents;
use self::log::MemoryLog;
use self::roles::{MemoryRoles, MemoryTerm};
use self::set::MemorySet;
use crate::{
    Abilities, Clock, Error, Fence, FenceToken, Log, LogSet, LogStore, Result, Settings, Writer, check_name,
};

const MAX_PARTITIONS: u32 = 10_000;

/// A [`LogStore`] in memory. Clones share their logs and roles.
#[derive(Clone, Default)]
pub struct MemoryStore {
    logs: Arc<Mutex<BTreeMap<String, MemoryLog>>>,
    roles: MemoryRoles,
    clock: Clock,
}

impl MemoryStore {
    /// An empty store on the system's clock. A log has one partition unless its settings ask for more.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty store on `clock`.
    pub fn with_clock(clock: Clock) -> Self {
        Self { clock, ..Self::default() }
    }

    fn find(&self, name: &str) -> Result<MemoryLog> {
        check_name(name)?;
        self.logs.lock().get(name).cloned().ok_or_else(|| Error::NotFound { name: name.into() })
    }

    fn own(&self, log: &dyn Log) -> Result<MemoryLog> {
        let found = self.find(log.name());
        // Fails for a dropped log, whose name may be another's by now.
        log.size()?;
        found
    }
}

impl LogStore for MemoryStore {
    fn abilities(&self) -> Abilities {
        Abilities {
            atomic_batches: true,
            conditional_appends: true,
            compaction_on_demand: true,
            partitions: true,
            shared_logs: false,
            transactions: true,
            consistent_ends: true,
        }
    }

    fn clock(&self) -> Clock {
        self.clock.clone()
    }

    fn list(&self) -> Result<Vec<String>> {
        Ok(self.logs.lock().keys().cloned().collect())
    }

    fn create(&self, name: &str, settings: &Settings) -> Result<Arc<dyn Log>> {
        check_name(name)?;
        let partitions = settings.partitions.unwrap_or(1);
        if !(1..=MAX_PARTITIONS).contains(&partitions) {
            return Err(Error::Invalid(format!("a table in memory has 1 to {MAX_PARTITIONS} partitions")));
        }
        if settings.replicas.is_some_and(|replicas| replicas != 1) {
            return Err(Error::Unsupported("a table in memory cannot have replicas".into()));
        }
        let mut logs = self.logs.lock();
        if logs.contains_key(name) {
            return Err(Error::AlreadyExists { name: name.into() });
        }
        let settings = Settings { partitions: Some(partitions), ..settings.clone() };
        let log = MemoryLog(Arc::new(LogContents::new(name, settings, self.clock.clone())));
        logs.insert(name.into(), log.clone());
        Ok(Arc::new(log))
    }

    fn open(&self, name: &str) -> Result<Arc<dyn Log>> {
        Ok(Arc::new(self.find(name)?))
    }

    fn remove(&self, name: &str) -> Result<()> {
        check_name(name)?;
        let log = self.logs.lock().remove(name).ok_or_else(|| Error::NotFound { name: name.into() })?;
        log.0.mark_dropped();
        Ok(())
    }

    fn log_set(&self, logs: &[&dyn Log]) -> Result<Arc<dyn LogSet>> {
        Ok(Arc::new(MemorySet::new(logs, |log| self.own(log), None)?))
    }

    fn acquire(&self, role: &str, _patience: Duration) -> Result<Arc<dyn Fence>> {
        Ok(Arc::new(MemoryFence { store: self.clone(), term: self.roles.acquire(role) }))
    }
}

impl std::fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MemoryStore").finish_non_exhaustive()
    }
}

struct MemoryFence {
    store: MemoryStore,
    term: MemoryTerm,
}

impl Fence for MemoryFence {
    fn token(&self) -> FenceToken {
        FenceToken { producer_id: self.term.number, epoch: 0 }
    }

    fn writer(&self, log: &dyn Log) -> Result<Arc<dyn Writer>> {
        Ok(self.store.own(log)?.fenced_writer(Some(self.term.clone())))
    }

    fn log_set(&self, logs: &[&dyn Log]) -> Result<Arc<dyn LogSet>> {
        Ok(Arc::new(MemorySet::new(logs, |log| self.store.own(log), Some(self.term.clone()))?))
    }

    fn create(&self, name: &str, settings: &Settings) -> Result<Arc<dyn Log>> {
        let _role = self.term.hold()?;
        self.store.create(name, settings)
    }
}
