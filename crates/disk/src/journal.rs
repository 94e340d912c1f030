//! The journal, which commits a transaction over several logs with one sync.
//!
//! ```text
//! a record: [a frame: [journal id] [parts]] [seal: u8]
//! a part:   [member id] [the point at which the batch ends] [varint: length] [the batch's frames]
//! ```
//!
//! A transaction counts once its record is whole and synced. The segments are synced later, so a record holds a copy
//! of each batch, unless that was synced first. The writer sets the seal after the sync, to tell readers that it will
//! not take the record back. Only the last record can lack it for long.
//!
//! Logs that are written together share one journal, to which each log's folder has a hard link. So a log needs
//! nothing outside its folder, and the file system deletes a journal when the last log has left it.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use keyfold_log::{Result, WritableFile};
use keyfold_wire::{DecodeError, Reader, frame, varint};

use crate::header::{self, PREFIX_LEN, damaged};
use crate::mark::{MAX_SEGMENT_BYTES, Membership, Point, SEGMENT_START};

pub(crate) const EXTENSION: &str = "journal";
/// Where the first record starts.
const START: u64 = PREFIX_LEN as u64 + 8;
const FIRST_READ: usize = 4096;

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

/// A record that is not sealed.
pub(crate) fn encode_record(id: u64, parts: &[Part]) -> Vec<u8> {
    let mut record = Vec::with_capacity(parts.iter().map(|part| part.frames.len() + 64).sum::<usize>() + 32);
    frame::put(&mut record, |out| {
        header::put_words(out, &[id]);
        for part in parts {
            header::put_words(out, &[part.member]);
            part.end.encode(out);
            varint::put_bytes(out, &part.frames);
        }
    });
    record.push(0);
    record
}

/// The record that starts `bytes`, as its length and its parts, if it is whole.
fn decode_record(id: u64, bytes: &[u8]) -> Option<(usize, Reader<'_>)> {
    let mut reader = Reader::new(bytes);
    let mut parts = Reader::new(frame::read(&mut reader).ok()?);
    reader.byte().ok()?;
    (header::words(&mut parts).ok()? == [id]).then_some((bytes.len() - reader.rest().len(), parts))
}

/// The length that the record at the start of `bytes` claims, with its seal.
fn claimed_len(bytes: &[u8]) -> Option<usize> {
    frame::payload_len(*bytes.first_chunk()?).checked_add(frame::HEADER_LEN + 1)
}

/// The part of `member` among `parts`.
fn find_part(mut parts: Reader<'_>, member: u64) -> Result<Option<Part>, DecodeError> {
    while !parts.is_empty() {
        let ([id], end, frames) = (header::words(&mut parts)?, Point::decode(&mut parts)?, parts.bytes()?);
        let byte = end.byte.saturating_sub(frames.len() as u64);
        if !frames.is_empty() && !(SEGMENT_START..=MAX_SEGMENT_BYTES).contains(&byte) {
            return Err(DecodeError::Invalid("a batch lies outside its segment"));
        }
        if id == member {
            return Ok(Some(Part { member, end, frames: frames.into() }));
        }
    }
    Ok(None)
}

/// The records of a journal from some byte on.
pub(crate) struct Records {
    pub(crate) id: u64,
    /// The parts of the member that was asked for, each with the bytes of its record.
    pub(crate) parts: Vec<(Part, Range<u64>)>,
    /// Past the last whole record.
    pub(crate) end: u64,
    /// The frame of the last record, if that lacks its seal.
    unsealed: Option<Vec<u8>>,
    /// True if a torn record follows. Nothing is ever written after or over that.
    pub(crate) is_torn: bool,
}

impl Records {
    /// Reads the records from `from` on, which is 0 or the end of a synced record. The journal must reach
    /// `member.seen`.
    pub(crate) fn read(file: &File, path: &Path, member: Membership, from: u64) -> Result<Self> {
        let read = || Self::read_once(file, path, member, from.max(START));
        // A read that overlaps writes may find one record torn and the next one whole.
        read().or_else(|_| read())
    }

    fn read_once(file: &File, path: &Path, member: Membership, from: u64) -> Result<Self> {
        let mut buffer = [0; START as usize];
        let [id] = header::decode(
            path,
            header::read_at(file, path, 0, &mut buffer)?,
            header::JOURNAL,
            header::words,
        )?;
        let mut records = Self { id, parts: Vec::new(), end: from, unsealed: None, is_torn: false };
        let mut buffer = vec![0; FIRST_READ];
        loop {
            let (start, wanted) = (records.end, buffer.len());
            // The byte before is read too, to find a file that was cut short.
            let Some((_, mut rest)) = header::read_at(file, path, start - 1, &mut buffer)?.split_first()
            else {
                return Err(damaged(path, start, "the file ends before a committed transaction"));
            };
            let (is_whole_file, mut last) = (rest.len() + 1 < wanted, None);
            while let Some((len, parts)) = decode_record(id, rest) {
                let bytes = records.end..records.end + len as u64;
                let part = find_part(parts, member.id).map_err(|cause| damaged(path, bytes.start, cause))?;
                records.parts.extend(part.map(|part| (part, bytes.clone())));
                (records.end, last) = (bytes.end, Some(&rest[..len]));
                rest = &rest[len..];
            }
            if let Some((seal, frame)) = last.and_then(<[u8]>::split_last) {
                records.unsealed = (*seal == 0).then(|| frame.into());
            }
            let is_padding = rest.iter().take(frame::HEADER_LEN).all(|&byte| byte == 0);
            if is_whole_file || is_padding && rest.len() >= frame::HEADER_LEN {
                // A record is written only once the one before is synced, so no crash tore that.
                let next = claimed_len(rest).and_then(|len| decode_record(id, rest.get(len..)?));
                if records.end < member.seen || !is_padding && next.is_some() {
                    return Err(damaged(path, records.end, "a committed transaction cannot be read"));
                }
                records.is_torn = !is_padding;
                return Ok(records);
            }
            buffer = vec![0; 4 * wanted];
        }
    }

    /// True if the last of `parts` is in a record that lacks its seal.
    pub(crate) fn ends_in_unsealed_part(&self) -> bool {
        self.unsealed.is_some() && self.parts.last().is_some_and(|(_, record)| record.end == self.end)
    }

    /// Commits the last record if it lacks its seal. The caller knows that its writer has gone.
    pub(crate) fn seal_abandoned(&mut self, file: &WritableFile) -> Result<()> {
        let Some(frame) = self.unsealed.take() else { return Ok(()) };
        // If its sync failed, the kernel holds these pages as clean, and only writing them again syncs them.
        file.write_at(self.end - 1 - frame.len() as u64, &frame)?;
        file.sync()?;
        seal(file, self.end)
    }
}

/// Seals the synced record that ends at `end`.
pub(crate) fn seal(file: &WritableFile, end: u64) -> Result<()> {
    file.write_at(end - 1, &[1])
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use quickcheck::{Gen, QuickCheck};

    use super::*;

    fn finds_the_parts_before_a_tear(records: Vec<(bool, u16)>, torn_len: u8, padding: u16) -> bool {
        let (mut bytes, mut expected) = (encode_header(7), Vec::new());
        for (is_ours, len) in records {
            let frames = vec![1; usize::from(len % 5000)];
            let end = Point { byte: SEGMENT_START + frames.len() as u64, ..Point::ORIGIN };
            let part = Part { member: 1 + u64::from(is_ours), end, frames };
            let start = bytes.len() as u64;
            bytes.extend(encode_record(7, std::slice::from_ref(&part)));
            expected.extend(is_ours.then_some((part, start..bytes.len() as u64)));
        }
        let (end, torn_len) = (bytes.len() as u64, usize::from(torn_len % 16));
        bytes.extend(
            &encode_record(7, &[Part { member: 2, end: Point::ORIGIN, frames: Vec::new() }])[..torn_len],
        );
        bytes.resize(bytes.len() + usize::from(padding), 0);
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(&bytes, 0).unwrap();
        let found =
            Records::read(&file, Path::new(""), Membership { id: 2, settled: 0, seen: end }, 0).unwrap();
        found.parts == expected && (found.end, found.is_torn) == (end, torn_len > 0)
    }

    #[test]
    fn records_of_any_length_are_read_up_to_a_tear() {
        let mut check = QuickCheck::new().rng(Gen::from_size_and_seed(20, 1));
        check.quickcheck(finds_the_parts_before_a_tear as fn(_, _, _) -> _);
    }
}
