//! A log in memory whose tables can be held up or put out of reach, as a broker's can.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Waker;
use std::time::Duration;

use keyfold_log::{
    Abilities, AppendError, Batch, Clock, Error, Fence, Follower, Log, LogSet, LogStore, MemoryStore,
    Position, Receipt, Record, Result, Settings, Step, Transaction, Writer,
};
use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct Troubles {
    /// No catch-up of these tables is proven.
    pub(crate) held: Mutex<BTreeSet<String>>,
    pub(crate) is_down: AtomicBool,
    /// Nor can these be read at all, and whoever tries keeps the fold locked.
    pub(crate) frozen: Mutex<BTreeSet<String>>,
    /// Whether anyone has tried.
    pub(crate) has_frozen: AtomicBool,
    /// How many attempts to open a table have failed for that.
    pub(crate) failed_opens: AtomicUsize,
    /// The tables that have been folded.
    pub(crate) followed: Mutex<BTreeSet<String>>,
    /// The names of the threads that have called the log.
    pub(crate) callers: Mutex<BTreeSet<String>>,
}

impl Troubles {
    fn reach(&self) -> Result<()> {
        self.callers.lock().insert(std::thread::current().name().unwrap_or_default().into());
        if self.is_down.load(SeqCst) {
            Err(Error::Unavailable("the brokers are away".into()))
        } else {
            Ok(())
        }
    }
}

pub(crate) struct TroubledStore {
    pub(crate) logs: Arc<MemoryStore>,
    pub(crate) troubles: Arc<Troubles>,
    pub(crate) is_shared: bool,
}

impl TroubledStore {
    fn wrap(&self, log: Arc<dyn Log>) -> Arc<dyn Log> {
        Arc::new(TroubledLog { log, troubles: Arc::clone(&self.troubles) })
    }
}

impl LogStore for TroubledStore {
    fn abilities(&self) -> Abilities {
        Abilities { shared_logs: self.is_shared, ..self.logs.abilities() }
    }

    fn clock(&self) -> Clock {
        self.logs.clock()
    }

    fn list(&self) -> Result<Vec<String>> {
        self.troubles.reach().and_then(|()| self.logs.list())
    }

    fn create(&self, name: &str, settings: &Settings) -> Result<Arc<dyn Log>> {
        self.troubles.reach().and_then(|()| Ok(self.wrap(self.logs.create(name, settings)?)))
    }

    fn open(&self, name: &str) -> Result<Arc<dyn Log>> {
        self.troubles.reach().inspect_err(|_| {
            std::thread::sleep(Duration::from_secs(1));
            self.troubles.failed_opens.fetch_add(1, SeqCst);
        })?;
        Ok(self.wrap(self.logs.open(name)?))
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.troubles.reach().and_then(|()| self.logs.remove(name))
    }

    fn log_set(&self, logs: &[&dyn Log]) -> Result<Arc<dyn LogSet>> {
        let logs: Vec<_> = logs.iter().map(|log| self.logs.open(log.name())).collect::<Result<_>>()?;
        self.logs.log_set(&Vec::from_iter(logs.iter().map(|log| &**log)))
    }

    fn acquire(&self, role: &str, patience: Duration) -> Result<Arc<dyn Fence>> {
        self.logs.acquire(role, patience)
    }
}

struct TroubledLog {
    log: Arc<dyn Log>,
    troubles: Arc<Troubles>,
}

impl Log for TroubledLog {
    fn name(&self) -> &str {
        self.log.name()
    }

    fn settings(&self) -> Settings {
        self.log.settings()
    }

    fn size(&self) -> Result<Option<u64>> {
        self.troubles.reach().and_then(|()| self.log.size())
    }

    fn writer(&self) -> Result<Arc<dyn Writer>> {
        self.troubles.reach()?;
        Ok(Arc::new(BrokerWriter(self.log.writer()?)))
    }

    fn follow(&self, from: Option<&Position>, partitions: Option<&[u32]>) -> Result<Box<dyn Follower>> {
        self.troubles.followed.lock().insert(self.name().into());
        let (follower, troubles) = (self.log.follow(from, partitions)?, Arc::clone(&self.troubles));
        Ok(Box::new(TroubledFollower { follower, name: self.name().into(), troubles }))
    }

    fn compact(&self) -> Result<()> {
        self.troubles.reach().and_then(|()| self.log.compact())
    }

    fn verify(&self) -> Result<()> {
        self.troubles.reach().and_then(|()| self.log.verify())
    }

    fn cache_dir(&self) -> Option<PathBuf> {
        None
    }
}

/// As on a broker, an empty batch leaves nothing to read back.
struct BrokerWriter(Arc<dyn Writer>);

impl Writer for BrokerWriter {
    fn append(&self, batch: &Batch) -> Result<Receipt, AppendError> {
        let mut receipt = self.0.append(batch)?;
        if batch.is_empty() {
            receipt.end.set_offset(0, 0);
        }
        Ok(receipt)
    }

    fn begin(&self) -> Result<Box<dyn Transaction + '_>> {
        self.0.begin()
    }
}

struct TroubledFollower {
    follower: Box<dyn Follower>,
    name: String,
    troubles: Arc<Troubles>,
}

impl TroubledFollower {
    fn is_held(&self) -> bool {
        self.troubles.held.lock().contains(&self.name)
    }
}

impl Follower for TroubledFollower {
    fn poll(&mut self, sink: &mut dyn FnMut(Record<'_>)) -> Result<Step> {
        self.troubles.reach()?;
        while self.troubles.frozen.lock().contains(&self.name) {
            self.troubles.has_frozen.store(true, SeqCst);
            std::thread::sleep(Duration::from_millis(2));
        }
        if self.is_held() { Ok(Step::Idle) } else { self.follower.poll(sink) }
    }

    fn position(&self) -> &Position {
        self.follower.position()
    }

    fn catch_up(&mut self) -> Result<()> {
        self.troubles.reach().and_then(|()| self.follower.catch_up())
    }

    fn set_waker(&mut self, waker: Waker) -> Result<()> {
        self.follower.set_waker(waker)
    }

    fn lag(&self) -> u64 {
        self.follower.lag()
    }

    fn waiting_for(&self) -> Option<String> {
        self.is_held().then(|| "an open transaction".into())
    }
}
