//! The handle to one log.

use std::path::PathBuf;
use std::sync::{Arc, Weak};

use keyfold_log::{Error, Files, Follower, Log, Position, Result, Settings, Writer};

use crate::compaction::{self, Compactor};
use crate::cursor::Cursor;
use crate::folder::{self, Folder, Identity};
use crate::follower::DiskFollower;
use crate::locks::Mode;
use crate::mark::Mark;
use crate::roles::Holding;
use crate::writer::{DiskWriter, Growth, Writing};
use crate::{Notice, recovery};

#[derive(Clone)]
pub(crate) struct DiskLog(Arc<Shared>);

pub(crate) struct Shared {
    writing: Arc<Writing>,
    compactor: Compactor,
}

impl DiskLog {
    pub(crate) fn new(folder: Folder) -> Self {
        Self(Arc::new(Shared { writing: Arc::new(Writing::new(folder)), compactor: Compactor::default() }))
    }

    pub(crate) fn downgrade(&self) -> Weak<Shared> {
        Arc::downgrade(&self.0)
    }

    /// The same handle again, if it is still good for what a new one would be.
    pub(crate) fn reuse(shared: &Weak<Shared>) -> Option<Self> {
        let log = Self(shared.upgrade()?);
        (!log.writing().is_poisoned() && log.folder().check_present().is_ok()).then_some(log)
    }

    pub(crate) fn writing(&self) -> &Writing {
        &self.0.writing
    }

    fn folder(&self) -> &Arc<Folder> {
        &self.0.writing.folder
    }

    pub(crate) fn fenced_writer(&self, fence: Option<Arc<Holding>>) -> Arc<dyn Writer> {
        Arc::new(DiskWriter { log: self.clone(), fence })
    }

    pub(crate) fn compact_if_due(&self, growth: &Growth) {
        self.0.compactor.run_if_due(&self.0.writing, growth);
    }
}

/// Reads every record before `mark`. The caller keeps the files from being deleted.
pub(crate) fn verify(folder: &Folder, mark: &Mark) -> Result<()> {
    Identity::read(&folder.dir)?;
    folder.open_segment(mark.end.segment)?;
    let mut cursor = Cursor::at_start(folder, mark)?;
    while let Some((frame, _)) = cursor.next(folder, mark)? {
        frame.for_each(|_| ())?;
    }
    Ok(())
}

impl Log for DiskLog {
    fn name(&self) -> &str {
        &self.folder().identity.name
    }

    fn settings(&self) -> Settings {
        self.folder().identity.settings.clone()
    }

    fn size(&self) -> Result<Option<u64>> {
        self.folder().check_present()?;
        Ok(Some(self.folder().mark()?.size()))
    }

    fn writer(&self) -> Result<Arc<dyn Writer>> {
        Ok(self.fenced_writer(None))
    }

    fn follow(&self, from: Option<&Position>, partitions: Option<&[u32]>) -> Result<Box<dyn Follower>> {
        if partitions.is_some_and(|partitions| partitions != [0]) {
            return Err(Error::Invalid("a table in a directory has only partition 0".into()));
        }
        Ok(Box::new(DiskFollower::new(self.folder().clone(), from)?))
    }

    fn compact(&self) -> Result<()> {
        compaction::compact_fully(self.writing()).map_err(|error| self.folder().explain(error))
    }

    fn verify(&self) -> Result<()> {
        let folder = self.folder();
        let _kept = folder::keep_files(&folder.dir, self.name(), Mode::Shared, &folder.options)
            .map_err(|error| folder.explain(error))?;
        verify(folder, &recovery::committed(folder, None)?.mark)
    }

    fn cache_dir(&self) -> Option<PathBuf> {
        Some(self.folder().dir.join("cache"))
    }

    fn files(&self) -> Files {
        self.folder().options.files.clone()
    }

    fn report_wait(&self, process: Option<u32>, activity: String) {
        if let Some(tell) = &self.folder().options.on_notice {
            tell(Notice::Waiting { process, activity });
        }
    }
}
