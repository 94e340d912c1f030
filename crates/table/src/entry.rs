//! A row as the index holds it.
//!
//! An entry lists the key's last record in each partition that has one, the winner first. There is one, unless
//! the log is partitioned and writers disagreed on where the key goes. The losers are kept because a later record
//! with an earlier timestamp can unseat the winner, and a live fold must agree with a fresh one.
//!
//! ```text
//! [varint: partition * 4 + is a tombstone * 2 + another follows] [varint: offset] [signed varint: timestamp]
//! [varint: length of the value, if another follows] [value]
//! ```

use std::borrow::Cow;

use keyfold_columns::{EntryBuffer, Heads};
use keyfold_wire::{DecodeError, Reader, varint};
use smallvec::SmallVec;

use crate::Row;
use crate::table_log::NO_HORIZON;

/// The header that marks a tombstone in the log as an expiry.
pub(crate) const EXPIRED: &str = "keyfold-expired";

const FOLLOWED: u64 = 1;
const TOMBSTONE: u64 = 2;

/// A key's last record in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Candidate<'a> {
    pub(crate) partition: u32,
    pub(crate) offset: u64,
    pub(crate) timestamp: i64,
    pub(crate) value: Option<&'a [u8]>,
}

impl<'a> Candidate<'a> {
    /// Appends all but the value.
    #[inline]
    pub(crate) fn put_head(&self, out: &mut Vec<u8>, followed: bool) {
        let flags = if self.value.is_none() { TOMBSTONE } else { 0 } | u64::from(followed);
        varint::put(out, u64::from(self.partition) << 2 | flags);
        varint::put(out, self.offset);
        varint::put_signed(out, self.timestamp);
        if followed {
            varint::put(out, self.value.unwrap_or_default().len() as u64);
        }
    }

    #[inline(always)]
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let head = reader.varint()?;
        let (offset, timestamp) = (reader.varint()?, reader.signed_varint()?);
        let value = if head & FOLLOWED == 0 { reader.take(reader.rest().len())? } else { reader.bytes()? };
        let value = (head & TOMBSTONE == 0).then_some(value);
        Ok(Self { partition: (head >> 2) as u32, offset, timestamp, value })
    }
}

/// The entry's candidates, the winner first. Entries are ours and checksummed, so they decode.
#[inline]
pub(crate) fn candidates(entry: &[u8]) -> impl Iterator<Item = Candidate<'_>> {
    let mut reader = Reader::new(entry);
    std::iter::from_fn(move || Candidate::read(&mut reader).ok())
}

/// The row that the entry stands for, unless a tombstone won.
// Left to itself the compiler makes calls of this and of `read`, which slows scans by a quarter.
#[inline(always)]
pub(crate) fn row(entry: &[u8]) -> Option<Row<&[u8]>> {
    let winner = candidates(entry).next()?;
    Some(Row { value: winner.value?, version: winner.offset, timestamp: winner.timestamp })
}

/// The same, unless its timestamp is `horizon` or earlier.
#[inline(always)]
pub(crate) fn unexpired(entry: &[u8], horizon: i64) -> Option<Row<&[u8]>> {
    // A separate branch, so that a scan of a table with no ttl does not decode timestamps.
    if horizon == NO_HORIZON { row(entry) } else { row(entry).filter(|row| row.timestamp > horizon) }
}

/// Like [`unexpired`], for an entry that may be owned.
#[inline(always)]
pub(crate) fn into_unexpired(entry: Cow<'_, [u8]>, horizon: i64) -> Option<Row<Cow<'_, [u8]>>> {
    match entry {
        Cow::Borrowed(entry) => Some(unexpired(entry, horizon)?.map(Cow::Borrowed)),
        Cow::Owned(mut entry) => {
            let place = |value: &[u8]| (value.as_ptr().addr() - entry.as_ptr().addr(), value.len());
            Some(unexpired(&entry, horizon)?.map(place).map(|(start, len)| {
                entry.truncate(start + len);
                entry.drain(..start);
                Cow::Owned(entry)
            }))
        }
    }
}

/// Whether an entry that starts with `head` stands for a row.
#[inline]
pub(crate) fn is_row(head: &[u8]) -> bool {
    head.first().is_some_and(|&flags| u64::from(flags) & TOMBSTONE == 0)
}

/// Adds an entry to a block of columns, which takes its three varints as a head.
#[inline]
pub(crate) fn push_to(block: &mut EntryBuffer, key: &[u8], entry: Option<&[u8]>) {
    match entry {
        Some(entry @ [head, ..]) if u64::from(*head) & (FOLLOWED | TOMBSTONE) != 0 => {
            block.push_opaque(key, entry)
        }
        entry => block.push(key, entry),
    }
}

/// The version of a shredded `row`.
#[inline(always)]
pub(crate) fn version_in(heads: &Heads<'_>, row: usize) -> u64 {
    heads.number(row, 1)
}

/// The timestamp of a shredded `row`.
#[inline(always)]
pub(crate) fn timestamp_in(heads: &Heads<'_>, row: usize) -> i64 {
    varint::to_signed(heads.number(row, 2))
}

/// Appends `entry` with its candidate in `partition` replaced by `candidate`, or by none.
pub(crate) fn put_merged(out: &mut Vec<u8>, entry: &[u8], partition: u32, candidate: Option<Candidate<'_>>) {
    let others = candidates(entry).filter(|other| other.partition != partition);
    let mut all: SmallVec<[_; 2]> = others.chain(candidate).collect();
    all.sort_unstable_by_key(|candidate| std::cmp::Reverse((candidate.timestamp, candidate.partition)));
    for (index, candidate) in all.iter().enumerate() {
        candidate.put_head(out, index + 1 < all.len());
        out.extend_from_slice(candidate.value.unwrap_or_default());
    }
}

/// Whether the entry holds only tombstones from before `horizon`, which the log itself may have forgotten.
#[inline]
pub(crate) fn is_spent(entry: &[u8], horizon: i64) -> bool {
    candidates(entry).all(|candidate| candidate.value.is_none() && candidate.timestamp < horizon)
}
