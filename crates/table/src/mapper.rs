//! Reading a log whose records are not yet rows.

use keyfold_rows::Mapped;

use crate::{Error, ErrorKind};

/// Turns each record into a row before it is indexed. A table that has one is read-only.
///
/// The same record must always give the same result. Compaction keeps only a key's last record, so that
/// record alone must settle the row.
pub trait Mapper: Send + Sync {
    /// Names this mapping in checkpoints and positions. Change it whenever the results change.
    fn identity(&self) -> &str;

    /// What the record means. One that has no key is given with an empty one. An error or a panic stops the
    /// table, and is reported with partition and offset.
    fn map(&self, key: &[u8], value: Option<&[u8]>) -> Result<Mapped, String>;
}

impl dyn Mapper {
    /// Why a table that is read through this cannot be written.
    pub fn refusal(&self, table: &str) -> Error {
        let message =
            format!("{table:?} is read through the mapper {:?}, and so cannot be written", self.identity());
        Error::new(ErrorKind::Unsupported, message)
    }
}
