//! A frame of records, the unit of segments and of the compacted part.
//!
//! ```text
//! [length] [CRC] [flags: u8] [offset] [end offset] [timestamp] [epoch] [epoch before] [body]
//! a body:               records, plain or compressed; or the spans of a transaction
//! a record:             a Write, as a Batch packs it
//! in a compacted frame: [varint: offsets skipped] [signed varint: step in timestamp] [a Write]
//! ```

use keyfold_log::{MAX_HEADERS_LEN, MAX_KEY_LEN, MAX_VALUE_LEN, Record, Span, Write};
use keyfold_wire::{DecodeError, Reader, frame, varint};

use crate::compression::FILL_FACTOR;
use crate::header;
use crate::mark::Point;

/// The bytes of a frame before its body.
pub(crate) const HEAD_LEN: usize = frame::HEADER_LEN + 1 + 5 * 8;
/// A frame is closed at this size, whatever the tuning says.
pub(crate) const MAX_FILL: usize = 1 << 20;
/// The longest frame, even when decompressed: one nearly full, and then the largest record.
pub(crate) const MAX_LEN: usize =
    FILL_FACTOR * MAX_FILL + MAX_KEY_LEN + MAX_VALUE_LEN + MAX_HEADERS_LEN + 1024;

/// The last frame of its batch.
pub(crate) const ENDS_BATCH: u8 = 1;
/// All before this frame was synced before it was written, in the segment or else in the journal.
pub(crate) const FOLLOWS_SYNC: u8 = 2;
/// Its records carry their own offsets and timestamps.
pub(crate) const COMPACTED: u8 = 4;
/// The first frame of its batch, in a segment. By this, salvage knows a whole batch after damage.
pub(crate) const STARTS_BATCH: u8 = 8;
/// Its records are [compressed](crate::compression).
pub(crate) const COMPRESSED: u8 = 16;
/// It ends a batch of a transaction over several logs, which counts only if the journal has it.
/// It holds the transaction's spans, and no records.
pub(crate) const JOURNALED: u8 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Head {
    pub(crate) flags: u8,
    pub(crate) offset: u64,
    pub(crate) end_offset: u64,
    pub(crate) timestamp: i64,
    pub(crate) epoch: u64,
    pub(crate) epoch_before: u64,
}

impl Head {
    pub(crate) fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// Whether this is the frame that comes next at `point`, and not one left there by a write that was undone.
    pub(crate) fn continues(&self, point: Point) -> bool {
        (self.offset, self.epoch_before) == (point.offset, point.epoch)
    }

    /// The point after this frame, which is `len` bytes long and starts at `start`.
    pub(crate) fn end(&self, start: Point, len: usize) -> Point {
        let Self { end_offset: offset, epoch, timestamp, .. } = *self;
        Point { offset, segment: start.segment, byte: start.byte + len as u64, epoch, timestamp }
    }

    /// Appends a whole frame.
    pub(crate) fn encode(&self, body: &[u8], out: &mut Vec<u8>) {
        frame::put(out, |out| {
            out.push(self.flags);
            header::put_words(
                out,
                &[self.offset, self.end_offset, self.timestamp as u64, self.epoch, self.epoch_before],
            );
            out.extend_from_slice(body);
        });
    }

    pub(crate) fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let flags = reader.byte()?;
        let [offset, end_offset, timestamp, epoch, epoch_before] = header::words(reader)?;
        if flags >= 2 * JOURNALED || offset > end_offset || end_offset >> 62 != 0 {
            return Err(DecodeError::Invalid("this is not a frame of records"));
        }
        Ok(Self { flags, offset, end_offset, timestamp: timestamp as i64, epoch, epoch_before })
    }
}

pub(crate) fn put_span(out: &mut Vec<u8>, span: &Span) {
    out.extend_from_slice(&span.log_id.to_le_bytes());
    varint::put(out, span.offsets.start);
    varint::put(out, span.offsets.end - span.offsets.start);
}

/// Adds the spans in the body of a [`JOURNALED`] frame to `spans`.
pub(crate) fn decode_spans(body: &[u8], spans: &mut Vec<Span>) -> Result<(), DecodeError> {
    let mut reader = Reader::new(body);
    while !reader.is_empty() {
        let (log_id, start) = (u128::from_le_bytes(reader.array()?), reader.varint()?);
        let end = start.checked_add(reader.varint()?).filter(|&end| end > start);
        let offsets = start..end.ok_or(DecodeError::Invalid("a transaction's span is impossible"))?;
        spans.push(Span { log_id, partition: 0, offsets });
    }
    Ok(())
}

/// Gives `sink` the records of a frame.
#[inline]
pub(crate) fn decode_records<'a>(
    head: &Head,
    records: &'a [u8],
    mut sink: impl FnMut(Record<'a>),
) -> Result<(), DecodeError> {
    const MISCOUNT: DecodeError = DecodeError::Invalid("the records do not match their frame's offsets");
    let mut reader = Reader::new(records);
    let (mut offset, mut timestamp, compacted) = (head.offset, head.timestamp, head.has(COMPACTED));
    while !reader.is_empty() {
        if compacted {
            offset = offset.saturating_add(reader.varint()?);
            timestamp = timestamp.wrapping_add(reader.signed_varint()?);
        }
        if offset >= head.end_offset {
            return Err(MISCOUNT);
        }
        let Write { key, value, headers, .. } = Write::decode(&mut reader)?;
        sink(Record { partition: 0, offset, timestamp, key: Some(key), value, headers });
        offset += 1;
    }
    if compacted || offset == head.end_offset { Ok(()) } else { Err(MISCOUNT) }
}
