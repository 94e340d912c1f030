//! Where a stored view keeps its files, and what stands in for that where it cannot.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use keyfold_disk::{DiskStore, Options};
use keyfold_log::{Clock, Error, Files, Log, LogStore, MemoryStore, Result, Settings};
use tempfile::TempDir;

use super::checkpoint::Checkpoints;

pub(super) struct Folder {
    /// `None` if the store keeps nothing on this machine.
    path: Option<PathBuf>,
    pub(super) files: Files,
    clock: Clock,
    /// It has the log if there is no `path`.
    memory: MemoryStore,
    /// It has the log once this process has failed to write the shared one.
    private: OnceLock<TempDir>,
}

impl Folder {
    pub(super) fn new(store: &dyn LogStore, view: &str) -> Self {
        let (path, clock) = (store.views_dir().map(|views| views.join(view)), store.clock());
        let memory = MemoryStore::with_clock(clock.clone());
        Self { path, files: store.files(), clock, memory, private: OnceLock::new() }
    }

    /// For the checkpoint of the view's table.
    pub(super) fn cache_dir(&self) -> Option<PathBuf> {
        self.path.as_ref().map(|path| path.join("cache"))
    }

    pub(super) fn checkpoints(&self, fingerprint: u64) -> Option<Checkpoints> {
        self.path.as_ref().map(|path| Checkpoints::new(path.join("state"), self.files.clone(), fingerprint))
    }

    pub(super) fn is_private(&self) -> bool {
        self.private.get().is_some()
    }

    /// Keeps the log in a temporary folder from now on.
    pub(super) fn make_private(&self) -> Result<()> {
        let folder =
            TempDir::with_prefix("keyfold-view-").map_err(|cause| Error::io(std::env::temp_dir(), cause))?;
        self.private.get_or_init(|| folder);
        Ok(())
    }

    /// The log of one plan's result. Making it deletes those of other plans.
    pub(super) fn open_log(&self, fingerprint: u64) -> Result<Arc<dyn Log>> {
        let (logs, name) = (self.logs()?, format!("{fingerprint:016x}"));
        match logs.open(&name) {
            Err(Error::NotFound { .. }) => {}
            opened => return opened,
        }
        if let Some(path) = self.path.as_deref().filter(|_| !self.is_private()) {
            // One at a time, so that a store that was deleted stays gone, and root makes them for the store's owner.
            let folders =
                path.parent().into_iter().chain([path]).map(Path::to_owned).chain([path.join("logs")]);
            folders.into_iter().try_for_each(|folder| self.files.create_dir(&folder))?;
        }
        let log = logs.open_or_create(&name, &Settings::default())?;
        logs.list()?.iter().filter(|other| **other != name).for_each(|other| _ = logs.remove(other));
        Ok(log)
    }

    /// Deletes its logs, one of which cannot be read.
    pub(super) fn discard_logs(&self) {
        // Other processes notice a log that is dropped. Only if that fails is the folder pulled from under them.
        let drop_all = |logs: Arc<dyn LogStore>| logs.list()?.iter().try_for_each(|name| logs.remove(name));
        if self.logs().and_then(drop_all).is_err() {
            self.logs_dir().inspect(|logs| _ = self.files.remove_tree(logs));
        }
    }

    fn logs_dir(&self) -> Option<PathBuf> {
        self.private.get().map(TempDir::path).or(self.path.as_deref()).map(|path| path.join("logs"))
    }

    pub(super) fn logs(&self) -> Result<Arc<dyn LogStore>> {
        let Some(path) = self.logs_dir() else { return Ok(Arc::new(self.memory.clone())) };
        let files = if self.is_private() { Files::default() } else { self.files.clone() };
        Ok(Arc::new(DiskStore::open_with(
            path,
            Options { clock: self.clock.clone(), files, ..Options::default() },
        )?))
    }
}
