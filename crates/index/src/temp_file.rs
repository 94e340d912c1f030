//! Temporary files.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

/// A file with no name, which goes when it is dropped or its process ends. Its errors name its folder.
///
/// Nothing else can reach it, so [`Run::from_temp_file`](crate::Run::from_temp_file) maps it safely.
#[derive(Debug)]
pub struct TempFile {
    pub(crate) file: File,
    pub(crate) directory: PathBuf,
}

impl TempFile {
    /// An empty file in the system's temporary folder.
    pub fn new() -> io::Result<Self> {
        Self::new_in(std::env::temp_dir())
    }

    /// An empty file in `directory`.
    pub fn new_in(directory: impl Into<PathBuf>) -> io::Result<Self> {
        let directory = directory.into();
        let file = tempfile::tempfile_in(&directory).map_err(|cause| explain(&directory, cause))?;
        Ok(Self { file, directory })
    }
}

#[cold]
fn explain(directory: &Path, cause: io::Error) -> io::Error {
    let advice = if directory == std::env::temp_dir() { "; set TMPDIR to use another folder" } else { "" };
    io::Error::new(cause.kind(), format!("a temporary file in {}: {cause}{advice}", directory.display()))
}

impl Read for TempFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer).map_err(|cause| explain(&self.directory, cause))
    }
}

impl Write for TempFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).map_err(|cause| explain(&self.directory, cause))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for TempFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to).map_err(|cause| explain(&self.directory, cause))
    }
}

#[cfg(all(test, target_os = "linux"))]
#[test]
fn a_full_disk_names_the_folder() {
    let file = File::options().write(true).open("/dev/full").unwrap();
    let error = TempFile { file, directory: "/srv/spills".into() }.write(b"row").unwrap_err();
    assert!(error.kind() == io::ErrorKind::StorageFull && error.to_string().contains("/srv/spills"));
}
