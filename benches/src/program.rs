//! The `keyfold` binary, on a store of its own.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

/// Runs commands on a store that is deleted with it.
pub struct Program<'a> {
    binary: &'a Path,
    folder: TempDir,
}

impl<'a> Program<'a> {
    /// Starts with no store.
    pub fn new(binary: &'a Path) -> Result<Self> {
        Ok(Self { binary, folder: TempDir::new_in(crate::kept_folder()?)? })
    }

    /// The store's directory.
    pub fn store(&self) -> PathBuf {
        self.folder.path().join("store")
    }

    /// The output of a command that must succeed.
    pub fn run(&self, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new(self.binary);
        let output = command.arg("--store").arg(self.store()).args(arguments).output();
        let output = output.with_context(|| format!("cannot run {}", self.binary.display()))?;
        ensure!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }
}
