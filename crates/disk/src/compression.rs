//! Cuts a batch into the bodies of frames, and compresses those of a large one with zstd.
//!
//! ```text
//! a compressed body: [varint: length of the records] [the records, as one zstd frame]
//! ```

use std::collections::VecDeque;

use keyfold_log::{Batch, Write};
use keyfold_runtime::{Job, Pool, Queue, cores};
use keyfold_wire::{DecodeError, Reader, varint};

/// Measured on JSON rows: levels 2 and 3 are slower and no smaller, and level -1 is a quarter larger.
const LEVEL: i32 = 1;
/// A frame is compressed only if this much of its start shrinks, so that random bytes cost almost nothing.
const SAMPLE_LEN: usize = 8 << 10;
/// A compressed frame holds this many times a plain one's records, since zstd starts afresh in each.
pub(crate) const FILL_FACTOR: usize = 2;

/// The compressed body for `records`, unless it saves less than an eighth.
pub(crate) fn compress(records: &[u8]) -> Option<Vec<u8>> {
    let compressed = zstd::bulk::compress(records, LEVEL).ok()?;
    let mut body = Vec::with_capacity(varint::MAX_LEN + compressed.len());
    varint::put(&mut body, records.len() as u64);
    body.extend_from_slice(&compressed);
    (body.len() < records.len() / 8 * 7).then_some(body)
}

/// The records in `compressed`, which must be `len` bytes long.
pub(crate) fn decompress(compressed: &[u8], len: usize) -> Result<Vec<u8>, DecodeError> {
    let records = zstd::bulk::decompress(compressed, len).ok().filter(|records| records.len() == len);
    records.ok_or(DecodeError::Invalid("the records cannot be decompressed"))
}

/// What one frame holds.
pub(crate) struct Body<'a> {
    pub(crate) records: &'a [u8],
    pub(crate) count: u64,
    pub(crate) compressed: Option<Vec<u8>>,
}

impl Body<'_> {
    pub(crate) fn stored(&self) -> &[u8] {
        self.compressed.as_deref().unwrap_or(self.records)
    }
}

type Compressing = Job<Option<Vec<u8>>>;

/// The bodies of a batch's frames, in order. An empty batch has one. Several are compressed side by side.
pub(crate) struct Bodies<'a> {
    /// The records that are not cut yet, and their count.
    rest: Option<(&'a [u8], u64)>,
    frame_bytes: usize,
    /// Only a batch that fills a frame is compressed. A smaller one would take longer to compress than to sync.
    is_large: bool,
    queue: Option<Queue>,
    started: VecDeque<(Body<'a>, Option<Compressing>)>,
}

impl<'a> Bodies<'a> {
    pub(crate) fn new(batch: &'a Batch, frame_bytes: usize) -> Self {
        let (records, count) = (batch.as_bytes(), batch.len() as u64);
        let is_large = records.len() >= frame_bytes;
        Self { rest: Some((records, count)), frame_bytes, is_large, queue: None, started: VecDeque::new() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rest.is_none() && self.started.is_empty()
    }

    /// Takes the first records that reach `len` bytes.
    fn cut(&mut self, len: usize) -> Option<Body<'a>> {
        let (rest, left) = self.rest.take()?;
        if rest.len() <= len {
            return Some(Body { records: rest, count: left, compressed: None });
        }
        let (mut reader, mut count) = (Reader::new(rest), 0);
        while rest.len() - reader.rest().len() < len && Write::decode(&mut reader).is_ok() {
            count += 1;
        }
        self.rest = (!reader.is_empty()).then(|| (reader.rest(), left - count));
        Some(Body { records: &rest[..rest.len() - reader.rest().len()], count, compressed: None })
    }

    fn start_next(&mut self) -> Option<()> {
        let (rest, _) = self.rest?;
        let shrinks = compress(&rest[..rest.len().min(SAMPLE_LEN)]).is_some();
        let body = self.cut(if shrinks { FILL_FACTOR * self.frame_bytes } else { self.frame_bytes })?;
        let job = shrinks.then(|| {
            let records = body.records.to_vec();
            self.queue.get_or_insert_with(|| Queue::new(Pool::steps())).spawn(move || compress(&records))
        });
        self.started.push_back((body, job));
        Some(())
    }
}

impl<'a> Iterator for Bodies<'a> {
    type Item = Body<'a>;

    #[inline]
    fn next(&mut self) -> Option<Body<'a>> {
        if !self.is_large {
            return self.cut(self.frame_bytes);
        }
        while self.started.len() < 2 * cores() && self.start_next().is_some() {}
        let (body, job) = self.started.pop_front()?;
        Some(Body { compressed: job.and_then(Job::wait), ..body })
    }
}

#[cfg(test)]
mod tests {
    use quickcheck::{Gen, QuickCheck};

    use super::*;

    fn gives_the_batch_back(values: Vec<(Vec<u8>, u8)>, frame_bytes: u16) -> bool {
        let mut batch = Batch::new();
        values.iter().for_each(|(value, times)| _ = batch.put("key", value.repeat(usize::from(times % 8))));
        let (mut records, mut count) = (Vec::new(), 0);
        for body in Bodies::new(&batch, usize::from(frame_bytes % 2000) + 1) {
            count += body.count;
            records.extend(body.compressed.map_or(body.records.to_vec(), |stored| {
                let mut reader = Reader::new(&stored);
                let len = reader.varint_as().unwrap();
                decompress(reader.rest(), len).unwrap()
            }));
        }
        records == batch.as_bytes() && count == batch.len() as u64
    }

    #[test]
    fn the_bodies_hold_the_records_in_order() {
        let mut check = QuickCheck::new().rng(Gen::from_size_and_seed(60, 1));
        check.quickcheck(gives_the_batch_back as fn(_, _) -> _);
    }

    #[test]
    fn records_of_another_length_than_was_claimed_are_refused() {
        let compressed = zstd::bulk::compress(&[7; 1000], LEVEL).unwrap();
        let decodes = [0, 999, 1000, 1001].map(|len| decompress(&compressed, len).is_ok());
        assert_eq!(decodes, [false, false, true, false]);
    }
}
