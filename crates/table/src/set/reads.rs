//! What a transaction read from one table, which must not have changed when it commits.

use std::hash::Hasher;

use keyfold_log::Position;
use siphasher::sip128::{Hasher128, SipHasher13};

use crate::table_log::NO_HORIZON;
use crate::{Condition, Error, ErrorKind, Result, Scan, Snapshot};

/// Conditions on one table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reads {
    /// The position at which the conditions are known to hold, if any. They then fail on another table of the same name.
    pub position: Option<Position>,
    /// On single rows.
    pub rows: Vec<Condition>,
    /// On the results of scans.
    pub scans: Vec<ScanCondition>,
}

/// A scan must give the same keys and values as before. So no row may have entered its result, left it or changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScanCondition {
    /// The scan.
    pub scan: Scan,
    /// The [`RowDigest`] of its rows.
    pub digest: u128,
}

/// A hash of rows in their order, as docs/protocol.md defines it.
#[derive(Clone, Debug, Default)]
pub struct RowDigest(SipHasher13);

impl RowDigest {
    /// Adds a row.
    pub fn add(&mut self, key: &[u8], value: &[u8]) {
        for bytes in [key, value] {
            self.0.write(&(bytes.len() as u64).to_le_bytes());
            self.0.write(bytes);
        }
    }

    /// The hash of the rows so far.
    pub fn finish(&self) -> u128 {
        self.0.finish128().as_u128()
    }
}

impl Reads {
    /// Whether it has no condition.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.scans.is_empty()
    }

    /// Fails with [`ErrorKind::ConditionFailed`] unless all hold in `table`. It is `None` if there is no such table.
    pub fn check(&self, table: Option<&Snapshot>) -> Result<()> {
        self.check_identity(table)?;
        for condition in &self.rows {
            table.map_or_else(|| condition.check(None), |table| table.require(condition))?;
        }
        self.check_scans(table)
    }

    pub(super) fn check_identity(&self, table: Option<&Snapshot>) -> Result<()> {
        match &self.position {
            Some(read_at) if table.is_none_or(|table| table.position().log_id != read_at.log_id) => {
                Err(conflict("the table was dropped after it was read"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn check_scans(&self, table: Option<&Snapshot>) -> Result<()> {
        let is_as_read = |(read_at, table): (&Position, &Snapshot)| {
            read_at == table.position() && table.horizon() == NO_HORIZON
        };
        if self.position.as_ref().zip(table).is_some_and(is_as_read) {
            return Ok(());
        }
        for ScanCondition { scan, digest } in &self.scans {
            let mut found = RowDigest::default();
            if let Some(mut rows) = table.map(|table| table.scan(scan)) {
                // A row that fails the filter was not there when the scan was read.
                let changed = |error: Error| match error.kind() {
                    ErrorKind::Invalid if scan.filter.can_fail() => conflict(error),
                    _ => error,
                };
                while let Some((key, value)) = rows.next_row().map_err(changed)? {
                    found.add(key, value);
                }
            }
            if found.finish() != *digest {
                return Err(conflict("the rows of a scan have changed since they were read"));
            }
        }
        Ok(())
    }
}

pub(super) fn conflict(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::ConditionFailed, format!("nothing was written: {cause}"))
}
