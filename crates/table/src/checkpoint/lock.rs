//! The lock on a checkpoint's folder, and telling the user whom a long wait for it is for.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use keyfold_log::{Error, Files, Log, Result};
use keyfold_runtime::Wait;

/// The file that holds the id of the process with the lock. It serves only for messages.
const NOTE: &str = "writer";
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// The right to change a folder. It ends with its process.
pub(crate) struct Lock {
    /// Closing it unlocks.
    _folder: File,
    note: PathBuf,
    files: Files,
}

impl Lock {
    /// `None` if another process has the lock.
    pub(super) fn try_take(path: &Path, files: &Files) -> Result<Option<Self>> {
        let folder = File::open(path).map_err(|cause| Error::io(path, cause))?;
        match folder.try_lock() {
            Ok(()) => Ok(Some(Self::noted(folder, path, files))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(Error::io(path, cause)),
        }
    }

    /// Waits for the lock, and tells the user of `log` if that takes long.
    pub(super) fn take(path: &Path, files: &Files, log: &dyn Log) -> Result<Self> {
        let holder = || fs::read_to_string(path.join(NOTE)).ok().and_then(|id| id.parse::<u32>().ok());
        let activity = format!("writing a checkpoint of the table {:?}", log.name());
        let mut wait = Wait::new(|| match holder() {
            Some(process) => format!("process {process}, which is {activity}"),
            None => format!("a process that is {activity}"),
        });
        loop {
            if let Some(lock) = Self::try_take(path, files)? {
                return Ok(lock);
            }
            let slice = wait.slice_reporting(|_| log.report_wait(holder(), activity.clone()));
            std::thread::sleep(slice.map_err(Error::Interrupted)?.min(POLL_INTERVAL));
        }
    }

    /// A note that cannot be written costs only a number in a message.
    fn noted(folder: File, path: &Path, files: &Files) -> Self {
        let note = path.join(NOTE);
        if note.exists() {
            let _ = files.remove(&note);
        }
        let _ =
            files.create(&note).and_then(|file| file.write_at(0, std::process::id().to_string().as_bytes()));
        Self { _folder: folder, note, files: files.clone() }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.files.remove(&self.note);
    }
}
