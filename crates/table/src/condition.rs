//! What must hold for a write to happen.

use crate::{Error, ErrorKind, Result};

/// A demand on one row, checked atomically with the write that carries it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    /// The row's key.
    pub key: Vec<u8>,
    /// The version that it must have; `None` if it must be absent.
    pub version: Option<u64>,
}

impl Condition {
    /// The row's last write must be `version`.
    pub fn version(key: impl AsRef<[u8]>, version: u64) -> Self {
        Self { key: key.as_ref().to_vec(), version: Some(version) }
    }

    /// There must be no such row.
    pub fn absent(key: impl AsRef<[u8]>) -> Self {
        Self { key: key.as_ref().to_vec(), version: None }
    }

    /// Fails unless it holds for a row whose version is `found`.
    pub fn check(&self, found: Option<u64>) -> Result<()> {
        if found == self.version {
            return Ok(());
        }
        let state = |version: Option<u64>| version.map_or("absent".to_owned(), |v| format!("at version {v}"));
        let (key, found, wanted) = (String::from_utf8_lossy(&self.key), state(found), state(self.version));
        let message = format!("nothing was written: {key:?} is {found}, not {wanted}");
        Err(Error::new(ErrorKind::ConditionFailed, message))
    }
}
