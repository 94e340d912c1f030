//! The journal, which commits a transaction over several logs with one sync.
//!
//! ```text
//! a record: [a frame: [tag] [entries]] [for each entry, a frame: the batch's frames] [seal]
//! an entry: [member id] [the point at which the batch ends] [varint: the length of its frames]
//! ```
//!
//! A transaction counts once its record is whole and synced. The segments are synced later, so a record holds a copy
//! of each batch, unless that was synced first. The writer sets the seal after the sync, to tell readers that it will
//! not take the record back. Only the last record can lack it for long.
//!
//! The tag and the seal are each a [`stamp`]. Nothing past a record is written until that is synced, so a stamp past a
//! bad record shows that it is damaged, and not torn. Each batch has its own checksum, so damage to it stops only its log.
//!
//! Logs that are written together share one journal, to which each log's folder has a hard link. So a log needs
//! nothing outside its folder, and the file system deletes a journal when the last log has left it.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use keyfold_log::{Error, Result, WritableFile};
use keyfold_wire::{DecodeError, Reader, frame, varint};

use crate::header::{self, PREFIX_LEN, damaged};
use crate::mark::{MAX_SEGMENT_BYTES, Membership, Point, SEGMENT_START};

pub(crate) const EXTENSION: &str = "journal";
/// Where the first record starts.
const START: u64 = PREFIX_LEN as u64 + 8;
const FIRST_READ: usize = 4096;
const STAMP_LEN: usize = 8;

pub(crate) fn link_path(dir: &Path, member: u64) -> PathBuf {
    dir.join(format!("{member:020}.{EXTENSION}"))
}

pub(crate) fn encode_header(id: u64) -> Vec<u8> {
    header::encode(header::JOURNAL, |out| header::put_words(out, &[id]))
}

/// One log's batch in a transaction.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Part {
    pub(crate) member: u64,
    pub(crate) end: Point,
    /// Empty if they were synced in the segment before the record was written.
    pub(crate) frames: Vec<u8>,
}

impl Part {
    /// Where `frames` belong in the segment.
    pub(crate) fn byte(&self) -> u64 {
        self.end.byte - self.frames.len() as u64
    }
}

/// The word that belongs at `byte` of the journal `id`, and that no row holds by chance.
fn stamp(id: u64, byte: u64) -> [u8; STAMP_LEN] {
    (id ^ byte).to_le_bytes()
}

/// A record that starts at `byte`, and is not sealed.
pub(crate) fn encode_record(id: u64, byte: u64, parts: &[Part]) -> Vec<u8> {
    let mut record = Vec::with_capacity(parts.iter().map(|part| part.frames.len() + 64).sum::<usize>() + 32);
    frame::put(&mut record, |out| {
        out.extend_from_slice(&stamp(id, byte + frame::HEADER_LEN as u64));
        for part in parts {
            header::put_words(out, &[part.member]);
            part.end.encode(out);
            varint::put(out, part.frames.len() as u64);
        }
    });
    parts.iter().for_each(|part| frame::put(&mut record, |out| out.extend_from_slice(&part.frames)));
    record.extend_from_slice(&[0; STAMP_LEN]);
    record
}

/// A record that counts, or will unless its writer takes it back.
struct Record {
    len: usize,
    is_sealed: bool,
    /// That of the member that was asked for, and whether its frames are intact. If not, it has none.
    part: Option<(Part, bool)>,
}

impl Record {
    /// Decodes the record at the start of `bytes`, which is `byte` of the journal `id`.
    fn decode(id: u64, byte: u64, bytes: &[u8], member: u64) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(bytes);
        let mut entries = Reader::new(frame::read(&mut reader)?);
        if entries.array()? != stamp(id, byte + frame::HEADER_LEN as u64) {
            return Err(DecodeError::Invalid("it belongs elsewhere"));
        }
        let (copies, mut part) = (reader.rest(), None);
        while !entries.is_empty() {
            let ([owner], end, len) =
                (header::words(&mut entries)?, Point::decode(&mut entries)?, entries.varint()?);
            let start = end.byte.saturating_sub(len);
            if len > MAX_SEGMENT_BYTES || len > 0 && !(SEGMENT_START..=MAX_SEGMENT_BYTES).contains(&start) {
                return Err(DecodeError::Invalid("a batch lies outside its segment"));
            }
            let copy = reader.take(frame::HEADER_LEN + len as usize)?;
            if owner == member {
                let frames = frame::read(&mut Reader::new(copy)).ok().filter(|it| it.len() as u64 == len);
                part =
                    Some((Part { member, end, frames: frames.unwrap_or_default().into() }, frames.is_some()));
            }
        }
        let seal_at = bytes.len() - reader.rest().len();
        let mut copies = Reader::new(&copies[..copies.len() - reader.rest().len()]);
        let is_sealed = reader.array()? == stamp(id, byte + seal_at as u64);
        // It may be torn, which all its logs must judge alike.
        while !is_sealed && !copies.is_empty() {
            frame::read(&mut copies)?;
        }
        Ok(Self { len: seal_at + STAMP_LEN, is_sealed, part })
    }
}

/// The places of the stamps in `bytes`, which start at `byte` of the journal `id`, past the tag of a record there.
fn later_stamps(id: u64, byte: u64, bytes: &[u8]) -> impl Iterator<Item = usize> {
    // Most often there is only padding, which this passes over quickly.
    const BLOCK: usize = 512;
    let blocks = bytes.chunks(BLOCK).rposition(|block| block != &[0; BLOCK][..block.len()]);
    let len = blocks.map_or(0, |last| (last + 1) * BLOCK + STAMP_LEN).min(bytes.len());
    let words = bytes[..len].windows(STAMP_LEN).enumerate().skip(frame::HEADER_LEN + 1);
    words.filter(move |&(at, word)| word == stamp(id, byte + at as u64)).map(|(at, _)| at)
}

/// How far to read a journal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    /// Up to the first zeros, which is quick.
    Records,
    /// To the end of the file, which also finds a record whose start was wiped out.
    File,
}

/// The records of a journal from some byte on.
pub(crate) struct Records {
    pub(crate) id: u64,
    /// The parts of the member that was asked for, each with the bytes of its record.
    pub(crate) parts: Vec<(Part, Range<u64>)>,
    /// Past the last whole record.
    pub(crate) end: u64,
    /// The last record, if that lacks its seal.
    unsealed: Option<Vec<u8>>,
    /// True if a torn record follows. One whose start was lost passes for padding, and is written over.
    pub(crate) is_torn: bool,
    /// The byte of the first record that was committed and cannot be read.
    damaged_at: Option<u64>,
}

impl Records {
    /// Reads the records from `from` on, which is 0 or the end of a synced record. The journal must reach
    /// `member.seen`.
    pub(crate) fn read(
        file: &File,
        path: &Path,
        member: Membership,
        from: u64,
        extent: Extent,
    ) -> Result<Self> {
        let records = Self::read_past_damage(file, path, member, from, extent)?;
        records.damage(path).map_or(Ok(records), Err)
    }

    /// As [`read`](Self::read), but it passes over any [`damage`](Self::damage).
    pub(crate) fn read_past_damage(
        file: &File,
        path: &Path,
        member: Membership,
        from: u64,
        extent: Extent,
    ) -> Result<Self> {
        let mut suspect = None;
        loop {
            let records = Self::read_once(file, path, member, from.max(START), extent)?;
            // A read that overlaps writes may find a record torn and then its seal, but not twice.
            if records.damaged_at.is_none() || records.damaged_at == suspect {
                return Ok(records);
            }
            suspect = records.damaged_at;
        }
    }

    pub(crate) fn damage(&self, path: &Path) -> Option<Error> {
        self.damaged_at.map(|byte| damaged(path, byte, "a committed transaction cannot be read"))
    }

    fn read_once(file: &File, path: &Path, member: Membership, from: u64, extent: Extent) -> Result<Self> {
        let mut buffer = [0; START as usize];
        let [id] = header::decode(
            path,
            header::read_at(file, path, 0, &mut buffer)?,
            header::JOURNAL,
            header::words,
        )?;
        let mut records =
            Self { id, parts: Vec::new(), end: from, unsealed: None, is_torn: false, damaged_at: None };
        let mut buffer = vec![0; FIRST_READ];
        loop {
            let (start, wanted) = (records.end, buffer.len());
            // The byte before is read too, to find a file that was cut short.
            let Some((_, rest)) = header::read_at(file, path, start - 1, &mut buffer)?.split_first() else {
                return Err(damaged(path, start, "the file ends before a committed transaction"));
            };
            let is_whole_file = rest.len() + 1 < wanted;
            let mut rest = records.take_whole(rest, member.id);
            if is_whole_file {
                rest = records.take_past_damage(rest, member.id);
            }
            let is_padding = rest.iter().take(frame::HEADER_LEN).all(|&byte| byte == 0);
            if is_whole_file || extent == Extent::Records && is_padding && rest.len() >= frame::HEADER_LEN {
                if records.end < member.seen {
                    records.damaged_at.get_or_insert(records.end);
                }
                records.is_torn = !is_padding;
                return Ok(records);
            }
            buffer = vec![0; 4 * wanted];
        }
    }

    /// Takes the records at the start of `bytes`, and returns the rest.
    fn take_whole<'a>(&mut self, mut bytes: &'a [u8], member: u64) -> &'a [u8] {
        while let Ok(Record { len, is_sealed, part }) = Record::decode(self.id, self.end, bytes, member) {
            let record = self.end..self.end + len as u64;
            if let Some((part, is_intact)) = part {
                self.damaged_at = self.damaged_at.or((!is_intact).then_some(record.start));
                self.parts.push((part, record.clone()));
            }
            (self.end, self.unsealed) = (record.end, (!is_sealed).then(|| bytes[..len].into()));
            bytes = &bytes[len..];
        }
        bytes
    }

    /// Notes it if `bytes`, the rest of the file, start with a damaged record, and takes the records after that.
    fn take_past_damage<'a>(&mut self, mut bytes: &'a [u8], member: u64) -> &'a [u8] {
        while let Some(stamp) = { later_stamps(self.id, self.end, bytes).next() } {
            self.damaged_at.get_or_insert(self.end);
            // If this is a tag, a record starts here. If it is a seal, the search goes on.
            let skipped = stamp - frame::HEADER_LEN;
            self.end += skipped as u64;
            bytes = self.take_whole(&bytes[skipped..], member);
        }
        bytes
    }

    /// True if the last of `parts` is in a record that lacks its seal.
    pub(crate) fn ends_in_unsealed_part(&self) -> bool {
        self.unsealed.is_some() && self.parts.last().is_some_and(|(_, record)| record.end == self.end)
    }

    /// Commits the last record if it lacks its seal. The caller knows that its writer has gone.
    pub(crate) fn seal_abandoned(&mut self, file: &WritableFile) -> Result<()> {
        let Some(record) = self.unsealed.take() else { return Ok(()) };
        // If its sync failed, the kernel holds these pages as clean, and only writing them again syncs them.
        file.write_at(self.end - record.len() as u64, &record[..record.len() - STAMP_LEN])?;
        file.sync()?;
        seal(file, self.id, self.end)
    }
}

/// Seals the synced record that ends at `end` of the journal `id`.
pub(crate) fn seal(file: &WritableFile, id: u64, end: u64) -> Result<()> {
    let byte = end - STAMP_LEN as u64;
    file.write_at(byte, &stamp(id, byte))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use quickcheck::{Gen, QuickCheck};

    use super::*;

    const ID: u64 = 0x1234_5678_9abc_def0;

    fn finds_the_parts_before_a_tear(records: Vec<(bool, u16)>, torn_len: u8, padding: u16) -> bool {
        let (mut bytes, mut expected) = (encode_header(ID), Vec::new());
        for (is_ours, len) in records {
            let frames = vec![1; usize::from(len % 5000)];
            let end = Point { byte: SEGMENT_START + frames.len() as u64, ..Point::ORIGIN };
            let part = Part { member: 1 + u64::from(is_ours), end, frames };
            let start = bytes.len() as u64;
            bytes.extend(encode_record(ID, start, std::slice::from_ref(&part)));
            expected.extend(is_ours.then_some((part, start..bytes.len() as u64)));
        }
        let (end, torn_len) = (bytes.len() as u64, usize::from(torn_len % 64));
        let torn = encode_record(ID, end, &[Part { member: 2, end: Point::ORIGIN, frames: Vec::new() }]);
        bytes.extend(&torn[..torn_len]);
        bytes.resize(bytes.len() + usize::from(padding), 0);
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(&bytes, 0).unwrap();
        [Extent::Records, Extent::File].into_iter().all(|extent| {
            let member = Membership { id: 2, settled: 0, seen: end };
            let found = Records::read(&file, Path::new(""), member, 0, extent).unwrap();
            found.parts == expected && (found.end, found.is_torn) == (end, torn_len > 0)
        })
    }

    #[test]
    fn records_of_any_length_are_read_up_to_a_tear() {
        let mut check = QuickCheck::new().rng(Gen::from_size_and_seed(20, 1));
        check.quickcheck(finds_the_parts_before_a_tear as fn(_, _, _) -> _);
    }
}
