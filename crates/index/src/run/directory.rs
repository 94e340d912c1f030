//! What opening a run reads: the footer, and the list of sections that it points to.

use std::sync::OnceLock;

use bytes::Bytes;
use keyfold_wire::{DecodeError, Reader, frame, varint};

use super::blocks::{Blocks, Damage, checksums_len};
use super::buckets::BUCKET_LEN;
use super::heads::Heads;

pub(super) const MAGIC: [u8; 8] = *b"keyfoldR";
pub(super) const VERSION: u32 = 1;
/// A frame of the directory's offset, the body's length, the version and the magic.
const FOOTER_LEN: usize = frame::HEADER_LEN + 8 + 8 + 4 + MAGIC.len();

pub(super) enum Refusal {
    Damaged(Damage),
    NewerVersion(u32),
}

impl From<Damage> for Refusal {
    fn from(damage: Damage) -> Self {
        Self::Damaged(damage)
    }
}

/// A stretch of entries with its own restart table and hash index, so that a builder need
/// remember only one stretch.
#[derive(Default)]
pub(super) struct Section {
    pub first_key: Vec<u8>,
    /// Where the entries start.
    pub start: usize,
    /// Where the entries end, and the restart table starts.
    pub end: usize,
    pub entries: usize,
    pub restarts: usize,
    /// How many buckets follow the restart table; none in a run that is built for scans.
    pub buckets: usize,
    /// Made by the first search, if there are no buckets.
    pub heads: OnceLock<Heads>,
}

impl Section {
    #[inline(always)]
    pub(super) fn bucket_offset(&self, bucket: usize) -> usize {
        (self.end + 4 * self.restarts).next_multiple_of(BUCKET_LEN) + BUCKET_LEN * bucket
    }

    /// Where restart `at` is. The one after the last is the end of the entries.
    #[inline]
    pub(super) fn restart_offset(&self, blocks: &Blocks, at: usize) -> Result<usize, Damage> {
        if at == self.restarts {
            return Ok(self.end);
        }
        Ok(self.start.saturating_add(u32::from_le_bytes(*blocks.array(self.end + 4 * at)?) as usize))
    }
}

#[derive(Default)]
pub(super) struct Directory {
    pub seed: u64,
    pub markers: u64,
    pub last_key: Vec<u8>,
    pub sections: Vec<Section>,
}

impl Directory {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = self.seed.to_le_bytes().to_vec();
        varint::put(&mut out, self.markers);
        varint::put_bytes(&mut out, &self.last_key);
        for section in &self.sections {
            varint::put_bytes(&mut out, &section.first_key);
            for number in [section.end, section.entries, section.restarts, section.buckets] {
                varint::put(&mut out, number as u64);
            }
        }
        out
    }

    /// Decodes a directory that lies at `offset`, just after its sections.
    fn decode(bytes: &[u8], offset: usize) -> Result<Self, DecodeError> {
        const MISFIT: DecodeError = DecodeError::Invalid("the sections do not fit the file");
        let mut reader = Reader::new(bytes);
        let (seed, markers) = (u64::from_le_bytes(reader.array()?), reader.varint()?);
        let mut directory = Self { seed, markers, last_key: reader.bytes()?.to_vec(), sections: Vec::new() };
        let mut start = MAGIC.len();
        while !reader.is_empty() {
            let first_key = reader.bytes()?.to_vec();
            let mut at_most =
                |limit| reader.varint_as::<usize>().and_then(|n| (n <= limit).then_some(n).ok_or(MISFIT));
            let end = at_most(offset)?;
            let entries = at_most(end.saturating_sub(start))?;
            let (restarts, buckets) = (at_most(entries)?, at_most(entries)?);
            let section =
                Section { first_key, start, end, entries, restarts, buckets, heads: OnceLock::new() };
            start = section.bucket_offset(buckets);
            if restarts == 0 {
                return Err(MISFIT);
            }
            directory.sections.push(section);
        }
        if start == offset { Ok(directory) } else { Err(MISFIT) }
    }

    /// The section that `key` is in or follows.
    #[inline(always)]
    pub(super) fn section_of(&self, key: &[u8]) -> usize {
        let later = self.sections.get(1..).unwrap_or_default();
        later.partition_point(|section| crate::key::compare(&section.first_key, key).is_le())
    }
}

pub(super) fn footer(directory_offset: u64, body_len: u64) -> Vec<u8> {
    let mut footer = Vec::new();
    frame::put(&mut footer, |out| {
        out.extend(directory_offset.to_le_bytes());
        out.extend(body_len.to_le_bytes());
        out.extend(VERSION.to_le_bytes());
        out.extend(MAGIC);
    });
    footer
}

fn decode_footer(footer: &[u8]) -> Result<(u64, u64, u32), DecodeError> {
    let mut reader = Reader::new(frame::read(&mut Reader::new(footer))?);
    let (directory_offset, body_len) =
        (u64::from_le_bytes(reader.array()?), u64::from_le_bytes(reader.array()?));
    Ok((directory_offset, body_len, u32::from_le_bytes(reader.array()?)))
}

pub(super) fn open(file: Bytes) -> Result<(Blocks, Directory), Refusal> {
    let footer = file.len().saturating_sub(FOOTER_LEN);
    let damage = |reason| Damage { offset: footer, reason };
    if !file.ends_with(&MAGIC) {
        return Err(damage("it is cut short, or is not a run").into());
    }
    let (offset, body_len, version) =
        decode_footer(&file[footer..]).map_err(|_| damage("the footer does not match its checksum"))?;
    if version > VERSION {
        return Err(Refusal::NewerVersion(version));
    }
    let fits = offset <= body_len && body_len <= footer as u64;
    let (offset, body_len) = (offset as usize, body_len as usize);
    if !fits || body_len + checksums_len(body_len) != footer {
        return Err(damage("its length is not the one that was written").into());
    }
    let blocks = Blocks::new(file, body_len);
    let directory = Directory::decode(blocks.read(offset, body_len - offset)?, offset)
        .map_err(|_| Damage { offset, reason: "the directory is malformed" })?;
    Ok((blocks, directory))
}
