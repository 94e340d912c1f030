//! Every change to a file that must survive a crash goes through here, so that tests can record or fail it.
//!
//! Reading and locking change nothing, and use `std` directly.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags};

use crate::local_path::{DRAFT_SUFFIX, parent};
use crate::owner::{self, Kind};
use crate::{Error, Result, random_id};

/// One change to the file system.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "each is the system call of that name")]
pub enum Operation<'a> {
    CreateDir(&'a Path),
    CreateOwnDir(&'a Path),
    Create(&'a Path),
    Write { file: &'a WritableFile, offset: u64, bytes: &'a [u8] },
    SetLen { file: &'a WritableFile, len: u64 },
    Sync(&'a WritableFile),
    SyncPath(&'a Path),
    Rename { from: &'a Path, to: &'a Path },
    Link { from: &'a Path, to: &'a Path },
    Remove(&'a Path),
    RemoveTree(&'a Path),
}

impl Operation<'_> {
    /// Makes the change, unseen by any interceptor.
    pub fn perform(self) -> io::Result<()> {
        match self {
            Self::CreateDir(path) => owner::create(path, Kind::Folder),
            Self::CreateOwnDir(path) => owner::create_own(path, Kind::Folder),
            Self::Create(path) => owner::create(path, Kind::File),
            Self::Write { file, offset, bytes } => file.file.write_all_at(bytes, offset),
            Self::SetLen { file, len } => file.file.set_len(len),
            Self::Sync(file) => file.file.sync_data(),
            Self::SyncPath(path) => File::open(path)?.sync_all(),
            Self::Rename { from, to } => fs::rename(from, to),
            Self::Link { from, to } => fs::hard_link(from, to),
            Self::Remove(path) => fs::remove_file(path),
            Self::RemoveTree(path) => fs::remove_dir_all(path),
        }
    }
}

/// Stands between keyfold and the file system.
pub trait Interceptor: Send + Sync {
    /// Performs `operation`, or a part of it, or fails.
    fn intercept(&self, operation: Operation<'_>) -> io::Result<()>;
}

/// The file system. What it makes is private, and what root makes belongs to the owner of the folder that it is in.
#[derive(Clone, Default)]
pub struct Files(Option<Arc<dyn Interceptor>>);

impl Files {
    /// A file system whose every change is left to `interceptor`.
    pub fn intercepted(interceptor: Arc<dyn Interceptor>) -> Self {
        Self(Some(interceptor))
    }

    fn run(&self, path: &Path, operation: Operation<'_>) -> Result<()> {
        let outcome = match &self.0 {
            Some(interceptor) => interceptor.intercept(operation),
            None => operation.perform(),
        };
        outcome.map_err(|cause| Error::io(path, cause))
    }

    /// Makes a folder and its parents, durably, unless it is there. They belong to this process's user, even root.
    pub fn create_dir_all(&self, path: &Path) -> Result<()> {
        if !parent(path).exists() {
            self.create_dir_all(parent(path))?;
        }
        match self.make_dir(path, Operation::CreateOwnDir(path)) {
            // A parent that cannot be read cannot be synced. File systems with a journal commit a new folder's name
            // along with the folder.
            Err(error) if error.is_io(io::ErrorKind::PermissionDenied) && path.is_dir() => {
                self.sync_path(path)
            }
            outcome => outcome,
        }
    }

    /// Makes a folder, durably, unless it is there. Its parent must exist.
    pub fn create_dir(&self, path: &Path) -> Result<()> {
        self.make_dir(path, Operation::CreateDir(path))
    }

    /// Makes a folder, or returns false if it is there. Its name is durable after [`sync_path`](Self::sync_path).
    pub fn try_create_dir(&self, path: &Path) -> Result<bool> {
        self.try_make_dir(path, Operation::CreateDir(path))
    }

    fn make_dir(&self, path: &Path, operation: Operation<'_>) -> Result<()> {
        self.try_make_dir(path, operation)?;
        // If it was there, its maker may have died before the sync.
        self.sync_path(parent(path))
    }

    fn try_make_dir(&self, path: &Path, operation: Operation<'_>) -> Result<bool> {
        match self.run(path, operation) {
            Err(error) if error.is_io(io::ErrorKind::AlreadyExists) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Makes a file that is not there yet. Its name is durable after [`sync_path`](Self::sync_path).
    pub fn create(&self, path: &Path) -> Result<WritableFile> {
        self.run(path, Operation::Create(path))?;
        self.open(path)
    }

    /// Opens a file to read and write. It refuses a symbolic link, which would let one user redirect another's writes.
    pub fn open(&self, path: &Path) -> Result<WritableFile> {
        let opened = rustix::fs::open(path, OFlags::RDWR | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
        let file = opened.map_err(|cause| Error::io(path, cause.into()))?.into();
        Ok(WritableFile { file, path: path.into(), files: self.clone() })
    }

    /// Starts a file that will appear at `path` whole or not at all.
    pub fn draft(&self, path: &Path) -> Result<Draft> {
        let name = format!("{:016x}{DRAFT_SUFFIX}", random_id());
        Ok(Draft { file: self.create(&parent(path).join(name))?, len: 0, target: Some(path.into()) })
    }

    /// Gives `path` the content `bytes`. A crash leaves the old file or the new one.
    pub fn replace(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let mut draft = self.draft(path)?;
        draft.append(bytes)?;
        draft.publish()
    }

    /// Makes the names in a folder durable, or the bytes of a file. It needs no right to write.
    pub fn sync_path(&self, path: &Path) -> Result<()> {
        self.run(path, Operation::SyncPath(path))
    }

    /// Renames a file or folder within its folder, durably.
    pub fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.run(to, Operation::Rename { from, to })?;
        self.sync_path(parent(to))
    }

    /// Gives a file a second name, durably.
    pub fn link(&self, from: &Path, to: &Path) -> Result<()> {
        self.run(to, Operation::Link { from, to })?;
        self.sync_path(parent(to))
    }

    /// Deletes a file. A crash may bring it back.
    pub fn remove(&self, path: &Path) -> Result<()> {
        self.run(path, Operation::Remove(path))
    }

    /// Deletes a folder and all in it. A crash may bring any of it back.
    pub fn remove_tree(&self, path: &Path) -> Result<()> {
        self.run(path, Operation::RemoveTree(path))
    }
}

/// [`Files::replace`] on the real file system.
pub fn replace_file(path: &Path, bytes: &[u8]) -> Result<()> {
    Files::default().replace(path, bytes)
}

impl std::fmt::Debug for Files {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Files").field("is_intercepted", &self.0.is_some()).finish()
    }
}

/// A file that is open for changes.
pub struct WritableFile {
    file: File,
    path: PathBuf,
    files: Files,
}

impl WritableFile {
    /// The file, to read or lock.
    pub fn as_file(&self) -> &File {
        &self.file
    }

    /// The same, once nothing more will be written through [`Files`].
    pub fn into_file(self) -> File {
        self.file
    }

    /// Where it was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes all of `bytes` at `offset`.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.files.run(&self.path, Operation::Write { file: self, offset, bytes })
    }

    /// Cuts it, or extends it with zeros.
    pub fn set_len(&self, len: u64) -> Result<()> {
        self.files.run(&self.path, Operation::SetLen { file: self, len })
    }

    /// Makes its bytes and length durable.
    pub fn sync(&self) -> Result<()> {
        self.files.run(&self.path, Operation::Sync(self))
    }
}

impl std::fmt::Debug for WritableFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.fmt(f)
    }
}

/// A file being written under a temporary name. It is unbuffered, and dropping it deletes it.
#[derive(Debug)]
pub struct Draft {
    file: WritableFile,
    len: u64,
    target: Option<PathBuf>,
}

impl Draft {
    /// Adds `bytes` at the end.
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_at(self.len, bytes)?;
        self.len += bytes.len() as u64;
        Ok(())
    }

    /// The file so far.
    pub fn file(&self) -> &WritableFile {
        &self.file
    }

    /// Syncs it, renames it into its place and syncs the folder.
    pub fn publish(mut self) -> Result<()> {
        self.file.sync()?;
        self.target.iter().try_for_each(|target| self.file.files.rename(&self.file.path, target))?;
        self.target = None;
        Ok(())
    }
}

impl io::Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes).map(|()| bytes.len()).map_err(|error| match &error {
            Error::Io { cause, .. } => io::Error::new(cause.kind(), error),
            _ => io::Error::other(error),
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if self.target.is_some() {
            // If this fails it stays, as after a crash.
            let _ = self.file.files.remove(&self.file.path);
        }
    }
}
