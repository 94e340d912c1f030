//! Gets the rows of some keys, a few at a time, so that their waits for memory overlap.

use std::ops::Range;
use std::task::Poll;

use keyfold_rows::Filter;
use keyfold_runtime::check_cancelled;
use smallvec::SmallVec;

use super::stream::{Advance, ITEMS_BETWEEN_PAUSES, Keys};
use crate::{Error, Pair, Result, RowSource, Snapshot};

const BATCH_KEYS: usize = 16;
/// Rows are copied until they come to this many bytes. The keys that are left wait for the next batch.
const BATCH_BYTES: usize = 64 << 10;

type Spans = SmallVec<[Range<usize>; BATCH_KEYS]>;

/// Leaves out the rows that have expired, and those that fail its filter.
pub(super) struct Fetched<K> {
    input: K,
    is_input_ended: bool,
    filter: Option<Filter>,
    /// How many more rows may be fetched.
    left: u64,
    /// The batch's keys, and then its values.
    bytes: Vec<u8>,
    /// The keys that have yet to be looked up.
    keys: Spans,
    /// The key and value of each row to give, with the next one last.
    rows: SmallVec<[(Range<usize>, Range<usize>); 4]>,
    looked_up: u32,
    /// How many keys have given no row.
    pub(super) rejected: u64,
    /// Once so many have, it is pending until this is raised.
    pub(super) most_rejected: u64,
    /// A step that fails may have lost a key, so no row comes after it.
    failure: Option<Error>,
    snapshot: Snapshot,
}

impl<K: Keys> Fetched<K> {
    pub(super) fn new(snapshot: &Snapshot, input: K, filter: Option<Filter>, limit: Option<u64>) -> Self {
        let (bytes, keys, rows, failure) = Default::default();
        let (left, snapshot) = (limit.unwrap_or(u64::MAX), snapshot.clone());
        Self {
            input,
            is_input_ended: false,
            filter,
            left,
            bytes,
            keys,
            rows,
            looked_up: 0,
            rejected: 0,
            most_rejected: u64::MAX,
            failure,
            snapshot,
        }
    }

    pub(super) fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// How many more rows it may give. Call it while it is pending.
    pub(super) fn left(&self) -> u64 {
        self.left
    }

    /// The value of the row that [`poll`](Self::poll) found, which is still to be given.
    pub(super) fn found(&self) -> Option<&[u8]> {
        self.rows.last().map(|(_, value)| &self.bytes[value.clone()])
    }

    /// Waits until it has a row, or has ended.
    pub(super) fn wait(&mut self) -> Result<()> {
        while self.poll()?.is_pending() {
            check_cancelled()?;
        }
        Ok(())
    }

    /// Ready once it has a row, or has ended.
    #[inline]
    pub(super) fn poll(&mut self) -> Result<Poll<()>> {
        while self.rows.is_empty() && self.left > 0 && !(self.is_input_ended && self.keys.is_empty()) {
            self.failure.clone().map_or(Ok(()), Err)?;
            if self.looked_up >= ITEMS_BETWEEN_PAUSES || self.rejected >= self.most_rejected {
                self.looked_up = 0;
                return Ok(Poll::Pending);
            }
            self.gather().and_then(|()| self.look_up()).inspect_err(|error| {
                self.rows.clear();
                self.failure = Some(error.clone());
            })?;
        }
        Ok(Poll::Ready(()))
    }

    fn gather(&mut self) -> Result<()> {
        self.bytes.truncate(self.keys.last().map_or(0, |key| key.end));
        self.bytes.shrink_to(4 * BATCH_BYTES);
        if !self.keys.is_empty() {
            return Ok(());
        }
        while (self.keys.len() as u64) < self.left.min(BATCH_KEYS as u64) && !self.is_input_ended {
            match self.input.advance()? {
                Advance::Found => self.keys.push(append(&mut self.bytes, self.input.key())),
                Advance::Paused => {
                    self.looked_up = ITEMS_BETWEEN_PAUSES;
                    break;
                }
                Advance::Ended => self.is_input_ended = true,
            }
        }
        Ok(())
    }

    fn look_up(&mut self) -> Result<()> {
        let Self { bytes, keys, rows, filter, snapshot, .. } = self;
        let found: SmallVec<[_; 1]> = match &keys[..] {
            [] => return Ok(()),
            [key] => [snapshot.get(&bytes[key.clone()])?].into(),
            _ => {
                let keys: SmallVec<[_; BATCH_KEYS]> = keys.iter().map(|key| &bytes[key.clone()]).collect();
                snapshot.get_many(&keys)?.into()
            }
        };
        let (mut used, full) = (0, bytes.len() + BATCH_BYTES);
        for (key, row) in keys.iter().zip(found) {
            used += 1;
            if let Some(row) = row
                && filter
                    .as_ref()
                    .map_or(Ok(true), |filter| filter.try_matches(&bytes[key.clone()], &row.value))?
            {
                rows.push((key.clone(), append(bytes, &row.value)));
            }
            if bytes.len() >= full {
                break;
            }
        }
        keys.drain(..used);
        rows.reverse();
        self.left -= self.rows.len() as u64;
        self.looked_up += used as u32;
        self.rejected += (used - self.rows.len()) as u64;
        Ok(())
    }

    #[inline]
    pub(super) fn take_row(&mut self) -> Option<Pair<'_>> {
        self.rows.pop().map(|(key, value)| (&self.bytes[key], &self.bytes[value]))
    }
}

#[inline]
fn append(bytes: &mut Vec<u8>, more: &[u8]) -> Range<usize> {
    if bytes.capacity() == 0 {
        bytes.reserve(512);
    }
    bytes.extend_from_slice(more);
    bytes.len() - more.len()..bytes.len()
}

impl<K: Keys> RowSource for Fetched<K> {
    fn next_row(&mut self) -> Result<Option<Pair<'_>>> {
        self.wait()?;
        Ok(self.take_row())
    }

    fn next_row_or_pause(&mut self) -> Result<Poll<Option<Pair<'_>>>> {
        Ok(match self.poll()? {
            Poll::Ready(()) => Poll::Ready(self.take_row()),
            Poll::Pending => Poll::Pending,
        })
    }
}
