//! Reading a run's file in place.
//!
//! Unsafe because a file can change under its map.
#![allow(unsafe_code)]

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memmap2::Mmap;

use super::memory::Mapping;
use super::{Run, cannot_open};
use crate::{Result, TempFile};

impl Run {
    /// Maps the file at `path`, and reads only its end. It may be renamed or deleted while the run lives.
    ///
    /// # Safety
    /// No process may write to the file or truncate it while the run, a clone of it or a cursor over it lives.
    /// A write would change bytes that are borrowed, and a read past a new end raises SIGBUS.
    pub unsafe fn map(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = File::open(path).map_err(cannot_open(path))?;
        // SAFETY: the caller promises it.
        unsafe { Self::map_file(&file, path.into()) }
    }

    /// Maps a temporary file.
    pub fn from_temp_file(TempFile { file, directory }: TempFile) -> Result<Self> {
        // SAFETY: the file has no name, and its only handle is closed here.
        unsafe { Self::map_file(&file, format!("a temporary file in {}", directory.display()).into()) }
    }

    /// # Safety
    /// As for [`map`](Self::map).
    unsafe fn map_file(file: &File, name: PathBuf) -> Result<Self> {
        // SAFETY: the caller promises it.
        let mapping = Mapping(Arc::new(unsafe { Mmap::map(file) }.map_err(cannot_open(&name))?));
        Self::new(mapping.bytes(), Some(mapping), name)
    }
}
