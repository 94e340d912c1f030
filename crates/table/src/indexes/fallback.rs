//! Gives up an index for a scan, if the rest of the filter rejects too many of its rows.
//!
//! A read with a limit chooses an index in the hope of ending early, and only reading shows whether it will. It changes
//! over once the rejected rows have cost as much as a scan, so it takes at most about twice as long as that.

use std::task::Poll;

use keyfold_runtime::check_cancelled;

use super::cost::gets_per_scan;
use super::fetched::Fetched;
use super::stream::Keys;
use crate::{Pair, Result, RowSource, Rows, Scan, Snapshot};

/// The cost of a scan is not even estimated until so many rows have been rejected.
const FEW_REJECTED: u64 = 64;

/// Reads the rows of a scan with no index.
type Unindexed = fn(&Snapshot, &Scan) -> Rows;

pub(super) struct Fallback<K> {
    indexed: Fetched<K>,
    /// What `indexed` reads, in the same order.
    scan: Scan,
    unindexed: Unindexed,
    /// The key of the last row that was given.
    last_key: Option<Vec<u8>>,
    /// The rest of the rows, once the index has been given up.
    scanned: Option<Rows>,
}

impl<K: Keys> Fallback<K> {
    pub(super) fn new(mut indexed: Fetched<K>, scan: Scan, unindexed: Unindexed) -> Self {
        indexed.most_rejected = FEW_REJECTED;
        Self { indexed, scan, unindexed, last_key: None, scanned: None }
    }

    /// The value of the next row, unless there is none or the index is given up first.
    pub(super) fn peek(&mut self) -> Result<Option<&[u8]>> {
        while self.poll()?.is_pending() {
            check_cancelled()?;
        }
        Ok(self.indexed.found())
    }

    /// Ready once the index has a row, has ended or has been given up.
    fn poll(&mut self) -> Result<Poll<()>> {
        while self.scanned.is_none() && self.indexed.poll()?.is_pending() {
            if self.indexed.rejected < self.indexed.most_rejected {
                return Ok(Poll::Pending);
            }
            self.indexed.most_rejected = gets_per_scan(self.indexed.snapshot(), &self.scan.key_range())?;
            if self.indexed.rejected >= self.indexed.most_rejected {
                self.scanned = Some(self.scan_the_rest()?);
            }
        }
        Ok(Poll::Ready(()))
    }

    fn scan_the_rest(&self) -> Result<Rows> {
        let (snapshot, mut rest) = (self.indexed.snapshot(), self.scan.clone().at_most(self.indexed.left()));
        if let Some(key) = &self.last_key {
            let row = snapshot.get(key)?.expect("the snapshot gave this row");
            rest.after = Some(rest.cursor_at(key, row.value));
        }
        Ok((self.unindexed)(snapshot, &rest))
    }

    fn take_indexed_row(&mut self) -> Option<Pair<'_>> {
        self.indexed.take_row().inspect(|(key, _)| (*key).clone_into(self.last_key.get_or_insert_default()))
    }
}

impl<K: Keys> RowSource for Fallback<K> {
    fn next_row(&mut self) -> Result<Option<Pair<'_>>> {
        self.peek()?;
        match self.scanned {
            Some(ref mut scanned) => scanned.next_row(),
            None => Ok(self.take_indexed_row()),
        }
    }

    fn next_row_or_pause(&mut self) -> Result<Poll<Option<Pair<'_>>>> {
        if self.poll()?.is_pending() {
            return Ok(Poll::Pending);
        }
        match self.scanned {
            Some(ref mut scanned) => scanned.next_row_or_pause(),
            None => Ok(Poll::Ready(self.take_indexed_row())),
        }
    }
}
