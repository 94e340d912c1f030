//! The handle to one log.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use keyfold_log::{Error, Files, Follower, Log, Position, Result, Settings, Writer};
use keyfold_runtime::check_cancelled;

use crate::cursor::Cursor;
use crate::folder::{self, Folder, Identity};
use crate::follower::DiskFollower;
use crate::locks::Mode;
use crate::mark::Mark;
use crate::open_log::OpenLog;
use crate::options::Notice;
use crate::roles::RoleTerm;
use crate::writer::DiskWriter;
use crate::{compaction, history, recovery, upgrade};

pub(crate) struct DiskLog(pub(crate) Arc<OpenLog>);

impl DiskLog {
    fn folder(&self) -> &Arc<Folder> {
        &self.0.appender.folder
    }

    pub(crate) fn fenced_writer(&self, fence: Option<Arc<RoleTerm>>) -> Arc<dyn Writer> {
        Arc::new(DiskWriter { log: self.0.clone(), fence })
    }
}

/// Reads every record before `mark`. The caller keeps the files from being deleted.
pub(crate) fn verify(folder: &Folder, mark: &Mark) -> Result<()> {
    Identity::read(&folder.dir)?;
    folder.settings()?;
    folder.open_segment(mark.end.segment)?;
    let mut cursor = Cursor::at_start(folder, mark)?;
    while let Some((frame, _)) = cursor.next(folder, mark)? {
        check_cancelled()?;
        frame.for_each(|_| ())?;
        frame.read_spans(&mut Vec::new())?;
    }
    Ok(())
}

impl Log for DiskLog {
    fn name(&self) -> &str {
        &self.folder().identity.name
    }

    fn id(&self) -> Result<u128> {
        Ok(self.folder().identity.id)
    }

    /// A history that cannot be read is reported by compaction and by `verify`.
    fn settings(&self) -> Settings {
        self.folder().settings().unwrap_or_else(|_| self.folder().identity.settings.clone())
    }

    fn set_history(&self, keep: Option<std::time::Duration>) -> Result<()> {
        let folder = self.folder();
        upgrade::store_of(&self.0.appender)?;
        // This also waits out a compaction that goes by the old history.
        let _kept = folder::keep_files(&folder.dir, self.name(), Mode::Shared, &folder.options)
            .map_err(|error| folder.explain(error))?;
        folder.check_present()?;
        history::write(&folder.options.files, &folder.dir, folder.identity.id, keep)
    }

    fn is_upgraded(&self) -> bool {
        self.0.appender.is_upgraded.load(Ordering::Acquire)
            || self.folder().mark().is_ok_and(|mark| !mark.is_version_1)
    }

    fn surely_ends_at(&self, position: &Position) -> bool {
        recovery::sure_end(self.folder())
            .is_some_and(|end| end.position(self.folder().identity.id) == *position)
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
        compaction::compact_fully(&self.0.appender).map_err(|error| self.folder().explain(error))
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
        self.folder().options.tell(Notice::Waiting { process, activity });
    }
}
