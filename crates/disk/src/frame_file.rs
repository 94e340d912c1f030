//! Buffered, checked reading of a file of frames.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use keyfold_log::{Error, Record, Result, Span};
use keyfold_wire::{DecodeError, Reader};

use crate::compression;
use crate::frame::{self, COMPRESSED, HEAD_LEN, Head, JOURNALED};
use crate::header::{self, Kind, damaged};
use crate::repairs::Repairs;

const READ_AHEAD: usize = 64 << 10;

pub(crate) struct FrameFile {
    file: File,
    path: PathBuf,
    repairs: Repairs,
    buffer: Vec<u8>,
    /// The bytes of the file that `buffer` starts with.
    buffered: Range<u64>,
}

/// A frame whose checksum holds.
pub(crate) struct Frame<'a> {
    pub(crate) head: Head,
    pub(crate) bytes: &'a [u8],
    body: &'a [u8],
    records_len: usize,
    path: &'a Path,
    byte: u64,
}

impl Frame<'_> {
    #[inline]
    pub(crate) fn for_each(&self, sink: impl FnMut(Record<'_>)) -> Result<()> {
        let decompressed;
        let records = match self.head.has(COMPRESSED) {
            true => {
                decompressed = compression::decompress(self.body, self.records_len)
                    .map_err(|cause| self.damaged(cause))?;
                &decompressed
            }
            false => &self.body[..self.records_len],
        };
        frame::decode_records(&self.head, records, sink).map_err(|cause| self.damaged(cause))
    }

    /// As [`for_each`](Self::for_each), until `visit` fails.
    #[inline]
    pub(crate) fn try_for_each(&self, mut visit: impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
        let mut failure = None;
        self.for_each(|record| {
            if failure.is_none()
                && let Err(error) = visit(record)
            {
                failure = Some(error);
            }
        })?;
        failure.map_or(Ok(()), Err)
    }

    /// Sets `spans` to those of the transaction over several logs whose batch it ends, or else to none.
    #[inline]
    pub(crate) fn read_spans(&self, spans: &mut Vec<Span>) -> Result<()> {
        spans.clear();
        let body = if self.head.has(JOURNALED) { self.body } else { &[] };
        frame::decode_spans(body, spans).map_err(|cause| self.damaged(cause))
    }

    /// How long it would be if it were not compressed.
    pub(crate) fn decoded_len(&self) -> usize {
        if self.head.has(COMPRESSED) { HEAD_LEN + self.records_len } else { self.bytes.len() }
    }

    pub(crate) fn damaged(&self, cause: impl ToString) -> Error {
        damaged(self.path, self.byte, cause)
    }
}

impl FrameFile {
    pub(crate) fn open(path: PathBuf) -> Result<Self> {
        let (file, repairs) = (header::open(&path)?, Repairs::default());
        Ok(Self { file, path, repairs, buffer: Vec::new(), buffered: 0..0 })
    }

    pub(crate) fn with_repairs(self, repairs: Repairs) -> Self {
        Self { repairs, buffered: 0..0, ..self }
    }

    pub(crate) fn repairs(&self) -> &Repairs {
        &self.repairs
    }

    /// Fills as much of `buffer` as the file has from `byte` on.
    pub(crate) fn read_at<'a>(&self, byte: u64, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
        self.repairs.read_at(&self.file, &self.path, byte, buffer)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    pub(crate) fn len(&self) -> Result<u64> {
        Ok(self.file.metadata().map_err(|cause| Error::io(&self.path, cause))?.len().max(self.repairs.end()))
    }

    /// The file's header, and where the first frame of records starts.
    pub(crate) fn header<T>(
        &mut self,
        kind: Kind,
        body: impl FnOnce(&mut Reader<'_>) -> Result<T, DecodeError>,
    ) -> Result<(T, u64)> {
        // What follows the header may not be committed, and so must not stay in the buffer.
        let len = self.frame_len(0, keyfold_wire::frame::HEADER_LEN as u64)?;
        let range = self.load(0, len, self.len()?.min(len as u64))?;
        Ok((header::decode(&self.path, &self.buffer[range], kind, body)?, len as u64))
    }

    /// The frame at `byte`. Nothing at or past `limit` is read.
    pub(crate) fn frame(&mut self, byte: u64, limit: u64) -> Result<Frame<'_>> {
        let len = self.frame_len(byte, limit)?;
        let range = self.load(byte, len, limit)?;
        let bytes = &self.buffer[range];
        match split(bytes) {
            Ok((head, body, records_len)) => {
                Ok(Frame { head, bytes, body, records_len, path: &self.path, byte })
            }
            Err(cause) => {
                self.buffered = 0..0;
                Err(damaged(&self.path, byte, cause))
            }
        }
    }

    /// What the frame at `byte` claims, and its length, without reading its records or checking its checksum.
    pub(crate) fn peek(&self, byte: u64) -> Result<Option<(Head, usize)>> {
        Ok(claimed_frame(self.read_at(byte, &mut [0; HEAD_LEN])?))
    }

    fn frame_len(&mut self, byte: u64, limit: u64) -> Result<usize> {
        let range = self.load(byte, keyfold_wire::frame::HEADER_LEN, limit)?;
        let len = self.buffer[range].first_chunk().and_then(|header| whole_len(*header));
        len.ok_or_else(|| damaged(&self.path, byte, "a frame claims an impossible length"))
    }

    /// Brings `len` bytes from `byte` on into the buffer, and says where they are in it.
    fn load(&mut self, byte: u64, len: usize, limit: u64) -> Result<Range<usize>> {
        let end = byte + len as u64;
        if end <= limit && (byte < self.buffered.start || end > self.buffered.end) {
            // After a long frame comes another, most likely, which a read ahead would hold only a part of.
            let wanted =
                (len + HEAD_LEN).max(READ_AHEAD).min((limit - byte).try_into().unwrap_or(usize::MAX));
            if self.buffer.len() < wanted || self.buffer.len() > wanted.max(2 * frame::MAX_FILL) {
                self.buffer = vec![0; wanted + wanted / 8];
            }
            self.buffered = 0..0;
            let read = self.repairs.read_at(&self.file, &self.path, byte, &mut self.buffer[..wanted])?.len();
            self.buffered = byte..byte + read as u64;
        }
        if end > limit.min(self.buffered.end) {
            return Err(damaged(&self.path, byte, DecodeError::Truncated));
        }
        let start = (byte - self.buffered.start) as usize;
        Ok(start..start + len)
    }
}

/// Checks a frame, and gives its head, its body and the length of its records.
#[inline]
fn split(frame: &[u8]) -> Result<(Head, &[u8], usize), DecodeError> {
    let mut reader = Reader::new(keyfold_wire::frame::read(&mut Reader::new(frame))?);
    let head = Head::decode(&mut reader)?;
    let records_len = match head.has(COMPRESSED) {
        true => reader.varint_as()?,
        false if head.has(JOURNALED) => 0,
        false => reader.rest().len(),
    };
    if records_len > frame::MAX_LEN {
        return Err(DecodeError::Invalid("its records claim an impossible length"));
    }
    Ok((head, reader.rest(), records_len))
}

/// What the frame that starts `bytes` claims, and its length.
pub(crate) fn claimed_frame(bytes: &[u8]) -> Option<(Head, usize)> {
    let mut reader = Reader::new(bytes);
    let len = whole_len(reader.array().ok()?).filter(|&len| len >= HEAD_LEN)?;
    Some((Head::decode(&mut reader).ok()?, len))
}

fn whole_len(header: [u8; keyfold_wire::frame::HEADER_LEN]) -> Option<usize> {
    keyfold_wire::frame::payload_len(header).checked_add(header.len()).filter(|&len| len <= frame::MAX_LEN)
}
