//! A directory of logs.

use std::collections::HashMap;
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use keyfold_log::{
    Abilities, Clock, Error, Fence, FenceToken, Files, Log, LogSet, LogStore, Result, Settings, Writer,
    check_name, lock_order, random_id,
};
use parking_lot::Mutex;

use crate::folder::{self, Folder, Identity};
use crate::locks::{Held, Mode};
use crate::log::DiskLog;
use crate::mark::{Mark, Point};
use crate::open_log::OpenLog;
use crate::options::Options;
use crate::roles::RoleTerm;
use crate::root::Root;
use crate::set::DiskSet;
use crate::{appender, backup, file_id, upgrade};

/// Folders on their way in or out. No table's name has a `~`.
const NEW_PREFIX: &str = "~new-";
const DROPPED_PREFIX: &str = "~dropped-";
/// A table that has been in the making for this long was abandoned.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 60 * 60);
/// Looking for abandoned folders lists every table, so a store does it no more often than this.
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// A [`LogStore`] in a directory. Any number of its logs may be open: together they keep at most a quarter of the
/// descriptors that the process may have, and idle ones keep none.
#[derive(Clone)]
pub struct DiskStore {
    root: Root,
    options: Arc<Options>,
    open_logs: Arc<Mutex<OpenLogs>>,
    swept_at: Arc<Mutex<Option<Instant>>>,
}

#[derive(Default)]
struct OpenLogs {
    by_name: HashMap<String, Weak<OpenLog>>,
    /// Closed logs are forgotten each time that the map has doubled.
    prune_at: usize,
}

impl OpenLogs {
    fn insert(&mut self, name: &str, log: &Arc<OpenLog>) {
        if self.by_name.len() >= self.prune_at {
            self.by_name.retain(|_, log| log.strong_count() > 0);
            self.prune_at = 2 * self.by_name.len();
        }
        self.by_name.insert(name.into(), Arc::downgrade(log));
    }
}

impl std::fmt::Debug for DiskStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("DiskStore").field(&self.root.path()).finish()
    }
}

impl DiskStore {
    /// Opens the store at `path`, and refuses a folder that holds something else.
    /// A folder that is missing or empty is an empty store, which the first write makes.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, Options::default())
    }

    /// [`open`](Self::open), with options.
    pub fn open_with(path: impl AsRef<Path>, options: Options) -> Result<Self> {
        let root = Root::new("a store's folder", path.as_ref())?;
        root.exists()?;
        Ok(Self { root, options: Arc::new(options), open_logs: Arc::default(), swept_at: Arc::default() })
    }

    /// False if its folder is missing or empty, so that no write has made it yet.
    pub fn exists(&self) -> Result<bool> {
        self.root.exists()
    }

    /// Copies the store into a new or empty folder, checking all that it copies, and returns the tables' names.
    /// The copy holds all tables at one instant. Writers go on meanwhile, but for a short pause in a busy store.
    pub fn backup(&self, to: impl AsRef<Path>) -> Result<Vec<String>> {
        backup::backup(&self.root, &Root::new("a backup", to.as_ref())?, &self.options)
    }

    fn open_log(&self, name: &str) -> Result<DiskLog> {
        check_name(name)?;
        let known = self.open_logs.lock().by_name.get(name).and_then(Weak::upgrade);
        if let Some(log) = known.filter(|log| log.is_usable()) {
            return Ok(DiskLog(log));
        }
        let folder = Folder::open(self.root.tables().join(name), name, self.options.clone())?;
        let log = Arc::new(OpenLog::new(self.root.clone(), folder));
        self.open_logs.lock().insert(name, &log);
        Ok(DiskLog(log))
    }

    /// This store's own handle to `log`.
    fn resolve(&self, log: &dyn Log) -> Result<DiskLog> {
        let opened = self.open_log(log.name());
        // Fails for a dropped log, whose name may be another's by now.
        log.size()?;
        opened
    }

    fn fenced_set(&self, logs: &[&dyn Log], fence: Option<Arc<RoleTerm>>) -> Result<Arc<dyn LogSet>> {
        let order = lock_order(logs)?;
        let logs = logs.iter().map(|&log| Ok(self.resolve(log)?.0)).collect::<Result<_>>()?;
        Ok(Arc::new(DiskSet::new(logs, order, fence)))
    }

    /// Deletes the folders that a crash left while a table was made or dropped. What fails is tried next time.
    fn sweep_if_due(&self) {
        let mut swept_at = self.swept_at.lock();
        if swept_at.is_some_and(|time| time.elapsed() < SWEEP_INTERVAL) {
            return;
        }
        *swept_at = Some(Instant::now());
        drop(swept_at);
        let tables = self.root.tables();
        for name in folder::names(&tables).unwrap_or_default() {
            let path = tables.join(&name);
            let garbage = name.starts_with(DROPPED_PREFIX)
                || name.starts_with(NEW_PREFIX) && folder::age(&path) > Some(ABANDONED_AFTER);
            // Until its rename is durable, a crash could bring it back half emptied.
            if garbage && self.options.files.sync_path(&tables).is_ok() {
                let _ = self.options.files.remove_tree(&path);
            }
        }
    }
}

impl LogStore for DiskStore {
    fn abilities(&self) -> Abilities {
        Abilities {
            atomic_batches: true,
            conditional_appends: true,
            compaction_on_demand: true,
            partitions: false,
            shared_logs: false,
            transactions: true,
            consistent_ends: true,
        }
    }

    fn clock(&self) -> Clock {
        self.options.clock.clone()
    }

    fn views_dir(&self) -> Option<PathBuf> {
        Some(self.root.path().join("views"))
    }

    fn files(&self) -> Files {
        self.options.files.clone()
    }

    fn list(&self) -> Result<Vec<String>> {
        self.root.table_names()
    }

    fn create(&self, name: &str, settings: &Settings) -> Result<Arc<dyn Log>> {
        check_name(name)?;
        for (what, count) in [("partitions", settings.partitions), ("replicas", settings.replicas)] {
            if let Some(count @ (0 | 2..)) = count {
                return Err(Error::Unsupported(format!(
                    "a table in a directory cannot have {count} {what}, only one"
                )));
            }
        }
        let (files, tables) = (&self.options.files, self.root.tables());
        let (dir, taken) = (tables.join(name), || Error::AlreadyExists { name: name.into() });
        if dir.exists() {
            folder::check_case(&dir, name, Identity::read(&dir).ok().as_ref())?;
            return Err(taken());
        }
        self.root.create(files, &tables)?;
        upgrade::store(&self.root, &self.options)?;
        self.sweep_if_due();
        let (identity, draft) =
            (Identity::new(name, settings), tables.join(format!("{NEW_PREFIX}{:016x}", random_id())));
        let make = || {
            files.create_dir(&draft)?;
            identity.write_segment(files, &draft, Point::ORIGIN)?;
            identity.write(files, &draft, &Mark::EMPTY)?;
            files.rename(&draft, &dir)
        };
        if let Err(error) = make() {
            let _ = files.remove_tree(&draft);
            let lost_race =
                error.is_io(ErrorKind::DirectoryNotEmpty) || error.is_io(ErrorKind::AlreadyExists);
            return Err(if lost_race { taken() } else { error });
        }
        LogStore::open(self, name)
    }

    fn open(&self, name: &str) -> Result<Arc<dyn Log>> {
        Ok(Arc::new(self.open_log(name)?))
    }

    fn remove(&self, name: &str) -> Result<()> {
        check_name(name)?;
        let (tables, options) = (self.root.tables(), &*self.options);
        let (dir, dropped) =
            (tables.join(name), tables.join(format!("{DROPPED_PREFIX}{:016x}", random_id())));
        let head_path = dir.join(folder::HEAD);
        loop {
            if !self.root.exists()? || !dir.is_dir() {
                return Err(Error::NotFound { name: name.into() });
            }
            let dir_file = match File::open(&dir) {
                Err(cause) if cause.kind() == ErrorKind::NotFound => continue,
                opened => opened.map_err(|cause| Error::io(&dir, cause))?,
            };
            folder::check_case(&dir, name, Identity::read(&dir).ok().as_ref())?;
            // A drop needs no upgrade, and may be what makes room for one.
            let _ = upgrade::store(&self.root, options);
            // Compactors and writers work by path, which must not come to name another table under them.
            // A table too damaged to have these files has neither, and can still be dropped.
            let _kept = folder::keep_files_if_able(&dir, name, Mode::Exclusive, options)?;
            let head = options.files.open(&head_path).ok().map(|head| Held(head.into_file()));
            let lock = |head: &Held| {
                appender::lock_head((&dir, &dir_file), (&head_path, &head.0), name, options, &false.into())
            };
            let locked = head.as_ref().map(lock).transpose();
            if file_id::is_at(&dir_file, &dir) {
                let _locked = locked?;
                options.files.rename(&dir, &dropped)?;
                break;
            }
        }
        // If this fails, a later sweep deletes the rest.
        let _ = options.files.remove_tree(&dropped);
        self.sweep_if_due();
        Ok(())
    }

    fn log_set(&self, logs: &[&dyn Log]) -> Result<Arc<dyn LogSet>> {
        self.fenced_set(logs, None)
    }

    fn acquire(&self, role: &str, _patience: Duration) -> Result<Arc<dyn Fence>> {
        let roles = self.root.roles();
        if !roles.exists() {
            self.root.create(&self.options.files, &roles)?;
        }
        upgrade::store(&self.root, &self.options)?;
        let term = Arc::new(RoleTerm::acquire(&roles, role, self.options.clone())?);
        Ok(Arc::new(DiskFence { store: self.clone(), term }))
    }
}

struct DiskFence {
    store: DiskStore,
    term: Arc<RoleTerm>,
}

impl Fence for DiskFence {
    fn token(&self) -> FenceToken {
        FenceToken { producer_id: self.term.token as i64, epoch: 0 }
    }

    fn writer(&self, log: &dyn Log) -> Result<Arc<dyn Writer>> {
        Ok(self.store.resolve(log)?.fenced_writer(Some(self.term.clone())))
    }

    fn log_set(&self, logs: &[&dyn Log]) -> Result<Arc<dyn LogSet>> {
        self.store.fenced_set(logs, Some(self.term.clone()))
    }

    fn create(&self, name: &str, settings: &Settings) -> Result<Arc<dyn Log>> {
        let _role = self.term.hold()?;
        self.store.create(name, settings)
    }
}
