//! The fold, its checkpoints and its writes.

mod budget;
mod checkpoints;
mod columns;
mod edits;
mod idle;
mod index_model;
mod indexes;
mod load;
mod model;
mod panics;
mod partitions;
mod queues;
mod rebuilds;
mod script;
mod sets;
mod waits;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use keyfold_log::{
    Batch, Clock, Files, Follower, Log, LogStore, MemoryStore, Position, Result, Settings, Writer,
};
use keyfold_table::{LiveTable, Scan, Snapshot, TableOptions};
use parking_lot::Mutex;
use tempfile::TempDir;

use self::script::{Script, Scripted};

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

type Contents = BTreeMap<Vec<u8>, Vec<u8>>;

/// A log in memory that has a folder for checkpoints and a clock to set. Each table is as another process's.
struct World {
    store: MemoryStore,
    log: Arc<LogWithFolder>,
    now: Arc<AtomicI64>,
}

struct LogWithFolder {
    inner: Arc<dyn Log>,
    folder: TempDir,
    /// Where each follower started.
    starts: Mutex<Vec<Option<Position>>>,
    script: Arc<Script>,
}

impl World {
    fn new(settings: &Settings) -> Self {
        let now = Arc::new(AtomicI64::new(1_000_000));
        let time = Arc::clone(&now);
        let store = MemoryStore::with_clock(Clock::from_fn(move || time.load(Ordering::SeqCst)));
        let inner = store.create("t", settings).unwrap();
        let (starts, script) = Default::default();
        let log = Arc::new(LogWithFolder { inner, folder: TempDir::new().unwrap(), starts, script });
        Self { store, log, now }
    }

    fn open(&self) -> LiveTable {
        self.open_with(TableOptions::default()).unwrap()
    }

    fn open_with(&self, options: TableOptions) -> keyfold_table::Result<LiveTable> {
        LiveTable::open(&self.store, self.log.clone(), &TableOptions { follow: false, ..options })
    }

    fn pass(&self, milliseconds: i64) -> i64 {
        self.now.fetch_add(milliseconds, Ordering::SeqCst) + milliseconds
    }

    fn checkpoint_files(&self) -> Vec<PathBuf> {
        let views = self.log.folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
        views.flat_map(|view| view.read_dir().unwrap()).map(|entry| entry.unwrap().path()).collect()
    }
}

fn contents(snapshot: &Snapshot) -> keyfold_table::Result<Contents> {
    snapshot.scan(&Scan::all()).map(|row| row.map(|(key, value)| (key.into(), value.into()))).collect()
}

fn caught_up(table: &LiveTable) -> Contents {
    table.catch_up().unwrap();
    table.read(contents).unwrap()
}

#[track_caller]
fn wait_until(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never came to hold");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Sets `count` keys to values of `len` bytes.
fn rows(count: usize, len: usize, byte: u8) -> Batch {
    let mut batch = Batch::new();
    (0..count).for_each(|number| _ = batch.put(format!("{number:06}"), vec![byte; len]));
    batch
}

impl Log for LogWithFolder {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn settings(&self) -> Settings {
        self.inner.settings()
    }

    fn size(&self) -> Result<Option<u64>> {
        self.inner.size()
    }

    fn writer(&self) -> Result<Arc<dyn Writer>> {
        self.inner.writer()
    }

    fn follow(&self, from: Option<&Position>, partitions: Option<&[u32]>) -> Result<Box<dyn Follower>> {
        self.starts.lock().push(from.cloned());
        Ok(Box::new(Scripted(self.inner.follow(from, partitions)?, Arc::clone(&self.script))))
    }

    fn compact(&self) -> Result<()> {
        self.inner.compact()
    }

    fn verify(&self) -> Result<()> {
        self.inner.verify()
    }

    fn is_upgraded(&self) -> bool {
        !self.script.is_old.load(Ordering::SeqCst)
    }

    fn files(&self) -> Files {
        self.script.files.lock().clone()
    }

    fn cache_dir(&self) -> Option<PathBuf> {
        Some(self.folder.path().into())
    }
}
