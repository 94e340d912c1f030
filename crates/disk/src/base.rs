//! The compacted part of a log: one file, which reads as one batch.

use std::collections::VecDeque;
use std::path::Path;

use keyfold_log::{Draft, Record, Result, Write};
use keyfold_wire::{DecodeError, Reader, varint};

use crate::compression::{self, FILL_FACTOR};
use crate::folder::{self, Folder};
use crate::forecast::extra_weight;
use crate::frame::{self, COMPACTED, COMPRESSED, ENDS_BATCH, Head};
use crate::frame_file::FrameFile;
use crate::header::{self, damaged};
use crate::mark::{Mark, Point};
use crate::options::Options;

/// A log with one writing process has one epoch for each run of it. With several, each batch may start an epoch.
const MAX_EPOCHS: usize = 1 << 16;
const FRAMES_A_LANDMARK: u64 = 16;
const MAX_LANDMARKS: u64 = 4096;

/// The latest epochs of the compacted part, each with its first offset. A position inside the base is checked
/// against them.
#[derive(Clone, Default)]
pub(crate) struct Lineage(VecDeque<[u64; 2]>);

impl Lineage {
    pub(crate) fn push(&mut self, offset: u64, epoch: u64) {
        if self.0.len() == MAX_EPOCHS {
            self.0.pop_front();
        }
        self.0.push_back([offset, epoch]);
    }

    /// The epoch of the record before `offset`, unless that is forgotten.
    pub(crate) fn epoch_before(&self, offset: u64) -> Option<u64> {
        let index = self.0.partition_point(|&[start, _]| start < offset).checked_sub(1)?;
        Some(self.0[index][1])
    }
}

/// What the start of a compacted part says of it.
pub(crate) struct BaseSummary {
    /// Where the segments take over.
    pub(crate) end: Point,
    pub(crate) lineage: Lineage,
    /// The first offset and the byte of every so many frames, in order. Unused ones are all ones.
    landmarks: Vec<[u64; 2]>,
}

impl BaseSummary {
    fn encode(&self, log_id: u128) -> Vec<u8> {
        header::encode(header::BASE, |out| {
            out.extend_from_slice(&log_id.to_le_bytes());
            self.end.encode(out);
            varint::put(out, self.lineage.0.len() as u64);
            self.lineage.0.iter().chain(&self.landmarks).for_each(|entry| header::put_words(out, entry));
        })
    }

    fn decode(reader: &mut Reader<'_>, log_id: u128) -> Result<Self, DecodeError> {
        header::expect_log(reader, log_id)?;
        let end = Point::decode(reader)?;
        let epochs = (0..reader.count()?).map(|_| header::words(reader)).collect::<Result<_, _>>()?;
        let landmarks = std::iter::from_fn(|| header::words(reader).ok()).collect();
        Ok(Self { end, lineage: Lineage(epochs), landmarks })
    }
}

/// The compacted part, open for reading.
pub(crate) struct Base {
    pub(crate) file: FrameFile,
    pub(crate) summary: BaseSummary,
    /// Where its first frame starts.
    first_byte: u64,
}

impl Base {
    pub(crate) fn open(folder: &Folder, mark: &Mark) -> Result<Self> {
        let mut file = FrameFile::open(folder::numbered(&folder.dir, mark.generation, folder::BASE))?;
        let (summary, first_byte) =
            file.header(header::BASE, |reader| BaseSummary::decode(reader, folder.identity.id))?;
        if summary.end.offset != mark.base_end {
            return Err(damaged(file.path(), 0, "it does not end where the table's head says"));
        }
        Ok(Self { file, summary, first_byte })
    }

    /// The start of the frame that holds `offset`.
    pub(crate) fn find(&self, offset: u64) -> Result<Point> {
        let landmark = self.summary.landmarks.iter().take_while(|&&[start, _]| start <= offset).last();
        let [start, byte] = landmark.copied().unwrap_or([0, self.first_byte]);
        let mut at = Point { offset: start, byte: byte.min(self.file.len()?), ..self.summary.end };
        // Frame heads are read here without their checksums, so a frame is skipped only if the next one continues it.
        while let Some((head, len)) = self.file.peek(at.byte)?
            && head.end_offset <= offset
            && self
                .file
                .peek(at.byte + len as u64)?
                .is_some_and(|(next, _)| next.continues(head.end(at, len)))
        {
            at = head.end(at, len);
        }
        Ok(at)
    }
}

/// Writes a compacted part.
pub(crate) struct BaseWriter {
    draft: Draft,
    log_id: u128,
    summary: BaseSummary,
    frame_bytes: usize,
    /// The bytes from one landmark to the next, and how many have been set.
    stride: u64,
    landmarks: usize,
    written: u64,
    extra_weight: u64,
    /// Of the frame being filled.
    head: Head,
    records: Vec<u8>,
    last_timestamp: i64,
    frame: Vec<u8>,
}

impl BaseWriter {
    /// `expected_bytes` need only be about right.
    pub(crate) fn new(
        options: &Options,
        path: &Path,
        log_id: u128,
        (end, lineage): (Point, Lineage),
        expected_bytes: u64,
    ) -> Result<Self> {
        let frame_bytes = options.tuning.frame_bytes.clamp(1, frame::MAX_FILL);
        let stride = (FRAMES_A_LANDMARK * frame_bytes as u64).max(expected_bytes / MAX_LANDMARKS);
        let summary =
            BaseSummary { end, lineage, landmarks: vec![[u64::MAX; 2]; (expected_bytes / stride) as usize] };
        let (mut draft, header) = (options.files.draft(path)?, summary.encode(log_id));
        draft.append(&header)?;
        let epoch = end.epoch;
        Ok(Self {
            draft,
            log_id,
            summary,
            frame_bytes,
            stride,
            landmarks: 0,
            written: header.len() as u64,
            extra_weight: 0,
            head: Head {
                flags: COMPACTED,
                offset: 0,
                end_offset: 0,
                timestamp: 0,
                epoch,
                epoch_before: epoch,
            },
            records: Vec::new(),
            last_timestamp: 0,
            frame: Vec::new(),
        })
    }

    /// Adds a record, whose offset is above those before.
    #[inline]
    pub(crate) fn push(
        &mut self,
        Record { offset, timestamp, key, value, headers, .. }: Record<'_>,
    ) -> Result<()> {
        if self.records.len() >= FILL_FACTOR * self.frame_bytes {
            self.write_frame()?;
        }
        varint::put(&mut self.records, offset - self.head.end_offset);
        varint::put_signed(&mut self.records, timestamp.wrapping_sub(self.last_timestamp));
        Write { key: key.unwrap_or_default(), value, headers, partition: None }.encode(&mut self.records);
        (self.head.end_offset, self.last_timestamp) = (offset + 1, timestamp);
        Ok(())
    }

    fn write_frame(&mut self) -> Result<()> {
        if self.written / self.stride > self.landmarks as u64
            && let Some(landmark) = self.summary.landmarks.get_mut(self.landmarks)
        {
            *landmark = [self.head.offset, self.written];
            self.landmarks += 1;
        }
        self.frame.clear();
        match compression::compress(&self.records) {
            Some(body) => {
                Head { flags: self.head.flags | COMPRESSED, ..self.head }.encode(&body, &mut self.frame)
            }
            None => self.head.encode(&self.records, &mut self.frame),
        }
        self.extra_weight += extra_weight(self.frame.len(), frame::HEAD_LEN + self.records.len());
        self.records.clear();
        self.written += self.frame.len() as u64;
        (self.head.offset, self.head.timestamp) = (self.head.end_offset, self.last_timestamp);
        self.draft.append(&self.frame)
    }

    /// Makes it durable under its name, and returns its weight less its size.
    pub(crate) fn finish(mut self) -> Result<u64> {
        (self.head.flags, self.head.end_offset) = (COMPACTED | ENDS_BATCH, self.summary.end.offset);
        self.write_frame()?;
        if self.landmarks > 0 {
            self.draft.file().write_at(0, &self.summary.encode(self.log_id))?;
        }
        self.draft.publish().map(|()| self.extra_weight)
    }
}
