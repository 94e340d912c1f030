//! Memory that costs nothing until it is touched, which is why a run opens as fast at any size.
//!
//! Unsafe because a file can change under its map. A run of a million keys opens within a few
//! microseconds of one of a thousand.
#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bytes::Bytes;
use memmap2::Mmap;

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

/// A read-only map of a whole file. Clones share it.
#[derive(Clone)]
pub(super) struct Mapping(Arc<Mmap>);

impl Mapping {
    fn bytes(&self) -> Bytes {
        Bytes::from_owner(self.clone())
    }

    /// Takes `range` out of the process's resident memory. It stays in the system's cache.
    pub(super) fn release(&self, range: Range<usize>) {
        #[cfg(unix)]
        // SAFETY: the map is shared and read-only, so a later read finds the same bytes again.
        // A failure only leaves the pages resident.
        let _ = unsafe {
            self.0.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, range.start, range.len())
        };
        let _ = range;
    }
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub(super) fn zeroed_words(len: usize) -> Box<[AtomicU64]> {
    // SAFETY: zero bytes are a valid `AtomicU64`.
    unsafe { Box::new_zeroed_slice(len).assume_init() }
}
