//! The commit mark, which says how far a log goes, and the points that it and positions name.

use std::fs::File;
use std::path::Path;

use keyfold_log::{Position, Result, random_id};
use keyfold_wire::{DecodeError, Reader, frame};

use crate::forecast::Forecast;
use crate::header::{self, PREFIX_LEN, damaged};

/// Where a segment's first frame starts.
pub(crate) const SEGMENT_START: u64 = PREFIX_LEN as u64 + 16 + 8 + 8;
/// No batch starts past this byte of its segment, so that a position has room for the byte.
pub(crate) const MAX_SEGMENT_BYTES: u64 = (1 << BYTE_BITS) - 1;
const BYTE_BITS: u32 = 26;

/// The header of `head` is as long as in version 1, where it held the mark. An old keyfold reads just so much, and
/// would call a longer one damaged instead of newer.
pub(crate) const HEADER_LEN: usize = PREFIX_LEN + 16 + 10 * 8;
/// Where the mark starts. It ends within the first sector, which a disk writes whole or not at all.
pub(crate) const MARK_AT: u64 = 128;
const MARK_LEN: usize = frame::HEADER_LEN + 17 * 8;
pub(crate) const HEAD_FILE_LEN: usize = MARK_AT as usize + MARK_LEN;

/// A new epoch: a random id for consecutive records that one handle writes.
pub(crate) fn new_epoch() -> u64 {
    random_id() >> BYTE_BITS
}

/// A place between two frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Point {
    /// Of the next record.
    pub(crate) offset: u64,
    /// The first offset of the segment, which is its name.
    pub(crate) segment: u64,
    pub(crate) byte: u64,
    /// Of the frame before.
    pub(crate) epoch: u64,
    /// Of the frame before.
    pub(crate) timestamp: i64,
}

impl Point {
    pub(crate) const ORIGIN: Self =
        Self { offset: 0, segment: 0, byte: SEGMENT_START, epoch: 0, timestamp: i64::MIN };

    /// What `position` says of its point. The segment is still to be found.
    pub(crate) fn claimed_by(position: &Position) -> Self {
        let (epoch, byte) = (position.proof >> BYTE_BITS, position.proof & MAX_SEGMENT_BYTES);
        Self { offset: position.offset(0), byte, epoch, ..Self::ORIGIN }
    }

    pub(crate) fn position(self, log_id: u128) -> Position {
        let proof = self.epoch << BYTE_BITS | self.byte.min(MAX_SEGMENT_BYTES);
        Position { log_id, offsets: [self.offset].into_iter().collect(), proof }
    }

    /// The same place in the history, at the start of a segment.
    pub(crate) fn in_new_segment(self) -> Self {
        Self { segment: self.offset, byte: SEGMENT_START, ..self }
    }

    pub(crate) fn encode(self, out: &mut Vec<u8>) {
        header::put_words(out, &[self.offset, self.segment, self.byte, self.epoch, self.timestamp as u64]);
    }

    pub(crate) fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let [offset, segment, byte, epoch, timestamp] = header::words(reader)?;
        if segment > offset || byte < SEGMENT_START || offset.max(byte) >> 62 != 0 {
            return Err(DecodeError::Invalid("it names no place in a log"));
        }
        Ok(Self { offset, segment, byte, epoch, timestamp: timestamp as i64 })
    }
}

/// What the file `head` says of a log.
#[derive(Clone, Copy, Debug, Eq)]
pub(crate) struct Mark {
    /// All before this is synced.
    pub(crate) end: Point,
    /// Names the compacted part, or is 0 while there is none.
    pub(crate) generation: u64,
    /// The offset at which the compacted part ends.
    pub(crate) base_end: u64,
    /// Just past the last tombstone that compaction purged.
    pub(crate) purged_end: u64,
    /// The size of the compacted part and of all segments but the last.
    pub(crate) sealed_bytes: u64,
    pub(crate) forecast: Forecast,
    pub(crate) journal: Option<Membership>,
    /// True if it was read from a `head` that no write has upgraded yet.
    pub(crate) is_version_1: bool,
}

/// The version is left out. Readers take a changed mark to cover all that they adopted, and an upgrade adopts nothing.
impl PartialEq for Mark {
    fn eq(&self, other: &Self) -> bool {
        let fields =
            |&Self {
                 end,
                 generation,
                 base_end,
                 purged_end,
                 sealed_bytes,
                 forecast,
                 journal,
                 is_version_1: _,
             }| { (end, generation, base_end, purged_end, sealed_bytes, forecast, journal) };
        fields(self) == fields(other)
    }
}

/// A log's place in the journal that decides its transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Membership {
    /// Names the log's link to the journal, and its parts there. It is random, and never 0.
    pub(crate) id: u64,
    /// The parts before this byte of the journal are synced in the log's segment too.
    pub(crate) settled: u64,
    /// The parts before this byte of the journal are before the mark's end. It is 0 until the log has a part.
    pub(crate) seen: u64,
}

impl Mark {
    pub(crate) const EMPTY: Self = Self {
        end: Point::ORIGIN,
        generation: 0,
        base_end: 0,
        purged_end: 0,
        sealed_bytes: 0,
        forecast: Forecast::EMPTY,
        journal: None,
        is_version_1: false,
    };

    pub(crate) fn size(&self) -> u64 {
        self.sealed_bytes.saturating_add(self.end.byte)
    }

    /// What compaction's schedule goes by. [`Forecast`] defines it.
    pub(crate) fn weight(&self) -> u64 {
        self.size().saturating_add(self.forecast.extra_weight)
    }

    /// The start of a log's `head`.
    pub(crate) fn header(log_id: u128) -> Vec<u8> {
        header::encode(header::HEAD, |out| {
            out.extend_from_slice(&log_id.to_le_bytes());
            out.resize(HEADER_LEN, 0);
        })
    }

    /// What `head` holds from [`MARK_AT`] on.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(MARK_LEN);
        frame::put(&mut bytes, |out| {
            self.end.encode(out);
            header::put_words(out, &[self.generation, self.base_end, self.purged_end, self.sealed_bytes]);
            self.forecast.encode(out);
            header::put_words(out, &self.journal.map_or([0; 3], |it| [it.id, it.settled, it.seen]));
        });
        bytes
    }

    /// The fields that every version starts with.
    fn decode_start(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let end = Point::decode(reader)?;
        let [generation, base_end, purged_end, sealed_bytes] = header::words(reader)?;
        Ok(Self { end, generation, base_end, purged_end, sealed_bytes, ..Self::EMPTY })
    }

    fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let reader = &mut Reader::new(frame::read(&mut Reader::new(bytes))?);
        let (start, forecast) = (Self::decode_start(reader)?, Forecast::decode(reader)?);
        let [id, settled, seen] = header::words(reader)?;
        if settled > seen || seen >> 62 != 0 {
            return Err(DecodeError::Invalid("it names no place in a journal"));
        }
        Ok(Self { forecast, journal: (id != 0).then_some(Membership { id, settled, seen }), ..start })
    }

    /// Reads it once. Unless `head` is locked, the read may overlap a write and fail.
    pub(crate) fn read(head: &File, path: &Path, log_id: u128) -> Result<Self> {
        Self::in_head(header::read_at(head, path, 0, &mut [0; HEAD_FILE_LEN])?, path, log_id)
    }

    /// The one in `bytes`, which are those of the `head` at `path`.
    pub(crate) fn in_head(bytes: &[u8], path: &Path, log_id: u128) -> Result<Self> {
        let in_header = header::decode_versioned(path, bytes, header::HEAD, |version, reader| {
            header::expect_log(reader, log_id)?;
            if version > 1 {
                return reader.take(reader.rest().len()).map(|_| None);
            }
            let (start, [surveyed]) = (Self::decode_start(reader)?, header::words(reader)?);
            Ok(Some(Self { forecast: Forecast { surveyed, ..Forecast::EMPTY }, is_version_1: true, ..start }))
        })?;
        let after_header = || Self::decode(bytes.get(MARK_AT as usize..).unwrap_or_default());
        in_header.map_or_else(after_header, Ok).map_err(|cause| damaged(path, MARK_AT, cause))
    }
}
