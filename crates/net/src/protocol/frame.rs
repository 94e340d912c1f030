//! Frames, and the buffers that turn a byte stream into them and back.
//!
//! ```text
//! [length of the rest: u32 LE] [kind: u8] [id: varint] [body]
//! ```

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};
use keyfold_wire::{DecodeError, Reader, varint};

const LENGTH_LEN: usize = 4;
/// A buffer starts at this size, so that an idle or unauthenticated connection costs little.
const SMALLEST_BUFFER: usize = 2 << 10;
/// A buffer grows past this only for a frame that needs it, and shrinks afterwards.
const USUAL_BUFFER: usize = 256 << 10;
/// A shared body of this length is queued by reference. A shorter one is cheaper to copy.
const WORTH_SHARING: usize = 2 << 10;

/// One frame, lent by an [`Inbox`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Frame<'a> {
    pub(crate) kind: u8,
    /// Chosen by the client, and repeated in every answer. 0 stands for the connection itself.
    pub(crate) id: u64,
    pub(crate) body: &'a [u8],
}

/// Why a connection cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum FrameError {
    #[error("a frame is {len} bytes long, and the limit is {limit}")]
    TooLong { len: usize, limit: usize },
    #[error("a frame is malformed: {0}")]
    Malformed(#[from] DecodeError),
}

/// Appends a frame whose body is what `write_body` appends.
#[inline]
pub(crate) fn put(out: &mut Vec<u8>, kind: u8, id: u64, write_body: impl FnOnce(&mut Vec<u8>)) {
    put_head(out, kind, id, 0, write_body);
}

/// Appends all of a frame but its last `omitted` bytes.
#[inline]
fn put_head(out: &mut Vec<u8>, kind: u8, id: u64, omitted: usize, write_body: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0, 0, 0, 0, kind]);
    varint::put(out, id);
    write_body(out);
    // A length that does not fit is past every receiver's limit, so it is refused there.
    let len = u32::try_from(out.len() - start - LENGTH_LEN + omitted).unwrap_or(u32::MAX);
    out[start..start + LENGTH_LEN].copy_from_slice(&len.to_le_bytes());
}

/// Takes the first frame off `bytes`, if all of it is there.
#[inline]
pub(crate) fn take<'a>(bytes: &mut &'a [u8], limit: usize) -> Result<Option<Frame<'a>>, FrameError> {
    let Some((len, rest)) = bytes.split_first_chunk() else { return Ok(None) };
    let len = u32::from_le_bytes(*len) as usize;
    if len > limit {
        return Err(FrameError::TooLong { len, limit });
    }
    let Some((frame, rest)) = rest.split_at_checked(len) else { return Ok(None) };
    let mut reader = Reader::new(frame);
    let frame = Frame { kind: reader.byte()?, id: reader.varint()?, body: reader.rest() };
    *bytes = rest;
    Ok(Some(frame))
}

/// As much of a frame as has come, which must include its id, and the length of all of it.
pub(crate) fn head(bytes: &[u8]) -> Result<(Frame<'_>, usize), FrameError> {
    let mut reader = Reader::new(bytes);
    let len = u32::from_le_bytes(reader.array()?) as usize;
    Ok((Frame { kind: reader.byte()?, id: reader.varint()?, body: reader.rest() }, len))
}

/// Bytes received and not yet handled. It grows with what arrives, never with what a length announces.
#[derive(Debug, Default)]
pub(crate) struct Inbox {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// How many of the bytes to come belong to a frame that was refused.
    skipping: usize,
}

impl Inbox {
    pub(crate) fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Forgets all but the last `left` unread bytes.
    pub(crate) fn keep_last(&mut self, left: usize) {
        self.start = self.end - left;
    }

    /// Room to receive into, never empty. Say how much was used with [`filled`](Self::filled).
    pub(crate) fn room(&mut self) -> &mut [u8] {
        let size = self.buffer.len();
        let was_filled = self.end == size;
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.end == size || (was_filled && size < USUAL_BUFFER) {
            self.buffer.resize((size * 2).max(SMALLEST_BUFFER), 0);
        } else if size > USUAL_BUFFER && self.end < USUAL_BUFFER {
            self.buffer.truncate(USUAL_BUFFER);
            self.buffer.shrink_to_fit();
        }
        &mut self.buffer[self.end..]
    }

    pub(crate) fn filled(&mut self, len: usize) {
        let skipped = len.min(self.skipping);
        self.skipping -= skipped;
        (self.start, self.end) = (self.start + skipped, self.end + len);
    }

    /// Forgets the unfinished frame that it holds, and the rest of that frame as it comes.
    pub(crate) fn skip_frame(&mut self) {
        let Some((len, rest)) = self.unread().split_first_chunk() else { return };
        *self = Self {
            skipping: (u32::from_le_bytes(*len) as usize).saturating_sub(rest.len()),
            ..Self::default()
        };
    }

    /// Gives back the memory that no unread byte needs, unless much is unread.
    pub(crate) fn shrink(&mut self) {
        if self.unread().len() <= SMALLEST_BUFFER && self.buffer.len() > SMALLEST_BUFFER {
            self.buffer = self.unread().to_vec();
            (self.start, self.end) = (0, self.buffer.len());
        }
    }

    /// Its memory, without what one large frame takes.
    pub(crate) fn usual_bytes(&self) -> usize {
        self.buffer.len().min(USUAL_BUFFER)
    }
}

/// Frames waiting to be sent. Small ones are packed together; a large body that many connections send is
/// held by reference.
#[derive(Debug, Default)]
pub(crate) struct Outbox {
    sealed: VecDeque<Bytes>,
    sealed_len: usize,
    /// Follows `sealed`.
    open: Vec<u8>,
    open_sent: usize,
}

impl Outbox {
    /// Where to append whole frames.
    #[inline]
    pub(crate) fn tail(&mut self) -> &mut Vec<u8> {
        &mut self.open
    }

    pub(crate) fn put_shared(&mut self, kind: u8, id: u64, body: &Bytes) {
        if body.len() < WORTH_SHARING {
            return put(&mut self.open, kind, id, |out| out.extend_from_slice(body));
        }
        put_head(&mut self.open, kind, id, body.len(), |_| {});
        let head = Bytes::copy_from_slice(&self.open[self.open_sent..]);
        self.reset_open();
        self.sealed_len += head.len() + body.len();
        self.sealed.extend([head, body.clone()]);
    }

    /// How many bytes wait.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.sealed_len + self.open.len() - self.open_sent
    }

    /// Its memory, without the shared bodies, which are counted where they are made.
    pub(crate) fn own_bytes(&self) -> usize {
        self.open.capacity()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes that wait, in order.
    pub(crate) fn slices(&self) -> impl Iterator<Item = IoSlice<'_>> {
        let open = &self.open[self.open_sent..];
        self.sealed.iter().map(|bytes| &bytes[..]).chain([open]).map(IoSlice::new)
    }

    /// Forgets the first `len` bytes.
    pub(crate) fn sent(&mut self, mut len: usize) {
        while let Some(first) = self.sealed.front_mut() {
            let part = len.min(first.len());
            first.advance(part);
            self.sealed_len -= part;
            len -= part;
            if !first.is_empty() {
                return;
            }
            self.sealed.pop_front();
        }
        self.open_sent += len;
        if self.open_sent == self.open.len() {
            self.reset_open();
        } else if self.open_sent > self.open.len() / 2 {
            // A peer that always lags a little would otherwise make the buffer grow for ever.
            self.open.drain(..self.open_sent);
            self.open_sent = 0;
        }
    }

    fn reset_open(&mut self) {
        self.open.clear();
        self.open.shrink_to(USUAL_BUFFER);
        self.open_sent = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Frames pass through both buffers in pieces of arbitrary sizes.
    #[test]
    fn frames_survive_any_splitting() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut outbox, mut inbox) = (Outbox::default(), Inbox::default());
            let (mut sent, mut received) = (Vec::new(), Vec::new());
            while sent.len() < 40 || !outbox.is_empty() {
                if sent.len() < 40 && random.bool() {
                    let (kind, id) = (random.u8(..), random.u64(..) >> random.u32(..64));
                    let mut body = vec![0; random.usize(..20_000) >> random.u32(..12)];
                    random.fill(&mut body);
                    match random.bool() {
                        true => put(outbox.tail(), kind, id, |out| out.extend_from_slice(&body)),
                        false => outbox.put_shared(kind, id, &Bytes::from(body.clone())),
                    }
                    sent.push((kind, id, body));
                    continue;
                }
                let waiting = outbox.slices().map(|slice| slice.to_vec()).collect::<Vec<_>>().concat();
                assert_eq!(waiting.len(), outbox.len());
                let room = inbox.room();
                let len = random.usize(..=waiting.len().min(room.len()));
                room[..len].copy_from_slice(&waiting[..len]);
                inbox.filled(len);
                outbox.sent(len);
                let mut unread = inbox.unread();
                while let Some(frame) = take(&mut unread, usize::MAX).unwrap() {
                    received.push((frame.kind, frame.id, frame.body.to_vec()));
                }
                inbox.keep_last(unread.len());
            }
            assert_eq!(received, sent, "seed {seed}");
        }
    }

    #[test]
    fn a_long_frame_is_refused_by_its_length_alone() {
        let refusal = take(&mut &b"POST"[..], 1024);
        assert_eq!(refusal, Err(FrameError::TooLong { len: 0x5453_4f50, limit: 1024 }));
    }

    #[test]
    fn a_frame_needs_a_kind_and_an_id() {
        assert_eq!(take(&mut &[1, 0, 0, 0, 7][..], 1024), Err(DecodeError::Truncated.into()));
    }
}
