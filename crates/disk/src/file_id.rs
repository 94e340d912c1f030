//! Telling files apart, whatever their names.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// A device and an inode. Once a file is deleted and closed, a new one may get the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FileId(u64, u64);

impl FileId {
    pub(crate) fn of(file: &File) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        if let Some(id) = Self::without_times(file, Path::new(""), rustix::fs::AtFlags::EMPTY_PATH) {
            return Ok(id);
        }
        file.metadata().map(Self::from)
    }

    pub(crate) fn at(path: &Path) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        if let Some(id) = Self::without_times(rustix::fs::CWD, path, rustix::fs::AtFlags::empty()) {
            return Ok(id);
        }
        path.metadata().map(Self::from)
    }

    /// Asking for a file's times makes Linux stamp the next writes finely, and a sync then writes the inode
    /// too: 140 against 90 µs on ext4.
    #[cfg(target_os = "linux")]
    fn without_times(dir: impl std::os::fd::AsFd, path: &Path, flags: rustix::fs::AtFlags) -> Option<Self> {
        let found = rustix::fs::statx(dir, path, flags, rustix::fs::StatxFlags::INO).ok()?;
        Some(Self(rustix::fs::makedev(found.stx_dev_major, found.stx_dev_minor), found.stx_ino))
    }
}

impl From<Metadata> for FileId {
    fn from(metadata: Metadata) -> Self {
        Self(metadata.dev(), metadata.ino())
    }
}

/// Whether `path` still names `file`.
pub(crate) fn is_at(file: &File, path: &Path) -> bool {
    FileId::of(file).ok() == FileId::at(path).ok()
}
