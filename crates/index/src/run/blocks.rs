//! A run's bytes, cut into blocks of 4 KiB that are each checked when first read.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use keyfold_wire::frame::checksum;

use crate::key::Buffer;

const BLOCK: usize = 4096;
const WRITE_BUFFER: usize = 64 * BLOCK;

/// Where a run is wrong, and how.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Damage {
    pub offset: usize,
    pub reason: &'static str,
}

/// The checksum covers the block's number, so that a block in the wrong place is noticed.
fn block_checksum(number: usize, block: &[u8]) -> [u8; 4] {
    (checksum(&[block]) ^ number as u32).to_le_bytes()
}

/// The length of the checksums that follow a body of `body_len` bytes.
pub(super) fn checksums_len(body_len: usize) -> usize {
    body_len.div_ceil(BLOCK) * 4
}

pub(super) struct Blocks {
    file: Bytes,
    body_len: usize,
    /// A bit for each block whose checksum has matched.
    checked: Box<[AtomicU64]>,
}

impl Blocks {
    /// `file` starts with a body of `body_len` bytes, and its checksums.
    pub(super) fn new(file: Bytes, body_len: usize) -> Self {
        Self { file, body_len, checked: super::memory::zeroed_words(body_len / BLOCK / 64 + 1) }
    }

    /// The whole file, for prefetching and for reading again what [`Self::read`] has given.
    #[inline(always)]
    pub(super) fn unchecked(&self) -> &[u8] {
        &self.file
    }

    #[inline(always)]
    pub(super) fn read(&self, start: usize, len: usize) -> Result<&[u8], Damage> {
        let end = start.saturating_add(len);
        if end > self.body_len {
            return Err(Damage { offset: start.min(self.body_len), reason: "an item runs past the end" });
        }
        if len > BLOCK || !(self.is_checked(start / BLOCK) & self.is_checked(end.saturating_sub(1) / BLOCK)) {
            self.check(start..end)?;
        }
        Ok(&self.file[start..end])
    }

    #[inline(always)]
    pub(super) fn array<const N: usize>(&self, start: usize) -> Result<&[u8; N], Damage> {
        self.read(start, N).map(|bytes| bytes.try_into().expect("N bytes were asked for"))
    }

    #[inline(always)]
    fn is_checked(&self, block: usize) -> bool {
        self.checked[block / 64].load(Ordering::Relaxed) >> (block % 64) & 1 != 0
    }

    #[cold]
    fn check(&self, range: Range<usize>) -> Result<(), Damage> {
        let blocks = range.start / BLOCK..range.end.div_ceil(BLOCK);
        blocks.filter(|&block| !self.is_checked(block)).try_for_each(|block| self.check_block(block))
    }

    /// Checks every block, even those that have been checked before. Each step gives the range that it checked.
    pub(super) fn check_all(&self) -> impl Iterator<Item = Result<Range<usize>, Damage>> {
        const STEP: usize = 2048 * BLOCK;
        (0..self.body_len).step_by(STEP).map(|start| {
            let end = self.body_len.min(start + STEP);
            (start / BLOCK..end.div_ceil(BLOCK)).try_for_each(|block| self.check_block(block))?;
            Ok(start..end)
        })
    }

    fn check_block(&self, block: usize) -> Result<(), Damage> {
        let offset = block * BLOCK;
        let bytes = &self.file[offset..self.body_len.min(offset + BLOCK)];
        if block_checksum(block, bytes) != self.file[self.body_len + 4 * block..][..4] {
            return Err(Damage { offset, reason: "a block does not match its checksum" });
        }
        self.checked[block / 64].fetch_or(1 << (block % 64), Ordering::Relaxed);
        Ok(())
    }
}

/// Writes a body, then the checksums of its blocks.
pub(super) struct BlockWriter<W> {
    out: W,
    pub buffer: Buffer,
    written: u64,
    checksums: Vec<u8>,
}

impl<W: Write> BlockWriter<W> {
    pub(super) fn new(out: W) -> Self {
        Self { out, buffer: Buffer::default(), written: 0, checksums: Vec::new() }
    }

    /// The length of the body so far.
    #[inline]
    pub(super) fn position(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    /// Appends `bytes`, and writes out the buffer whenever it is full.
    #[inline]
    pub(super) fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while self.buffer.len() + bytes.len() >= WRITE_BUFFER {
            let (fits, rest) = bytes.split_at(WRITE_BUFFER.saturating_sub(self.buffer.len()));
            self.buffer.push(fits);
            self.drain(WRITE_BUFFER)?;
            bytes = rest;
        }
        self.buffer.push(bytes);
        Ok(())
    }

    fn drain(&mut self, len: usize) -> io::Result<()> {
        for block in self.buffer[..len].chunks(BLOCK) {
            self.checksums.extend(block_checksum(self.checksums.len() / 4, block));
        }
        self.out.write_all(&self.buffer[..len])?;
        let rest = self.buffer[len..].to_vec();
        self.buffer.set_tail(0, &rest);
        self.written += len as u64;
        Ok(())
    }

    pub(super) fn finish(mut self, footer: &[u8]) -> io::Result<W> {
        self.drain(self.buffer.len())?;
        self.checksums.extend_from_slice(footer);
        self.out.write_all(&self.checksums)?;
        self.out.flush()?;
        Ok(self.out)
    }
}
