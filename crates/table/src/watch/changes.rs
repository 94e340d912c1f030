//! A packed list of changes, encoded once and shared by all who get it.
//!
//! ```text
//! flags: u8   key   old value, if flagged   new value, if flagged      each of the three after a varint length
//!
//! flags       bits 0-1: 0 insert, 1 update, 2 remove;  4: has old;  8: has new;  16: expired
//! ```

use bytes::Bytes;
use keyfold_notify::ChangeKind;
use keyfold_wire::{DecodeError, Reader, varint};

const KIND: u8 = 3;
const HAS_OLD: u8 = 4;
const HAS_NEW: u8 = 8;
const EXPIRED: u8 = 16;

/// Why a row was removed, if not by a delete or by ceasing to match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    /// It was not written for the table's time to live.
    Expired,
}

/// One change, lent by [`Changes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change<'a> {
    /// What happened.
    pub kind: ChangeKind,
    /// The row's key.
    pub key: &'a [u8],
    /// The value before an update or a remove. It is absent when catching up from a token, or with keys only.
    pub old: Option<&'a [u8]>,
    /// The value after an insert or an update. It is absent with keys only.
    pub new: Option<&'a [u8]>,
    /// Why a remove happened.
    pub cause: Option<Cause>,
}

impl<'a> Change<'a> {
    /// The change from `old` to `new`, unless they are the same.
    #[inline]
    pub fn between(key: &'a [u8], old: Option<&'a [u8]>, new: Option<&'a [u8]>) -> Option<Self> {
        let kind = ChangeKind::between(old.is_some(), new.is_some()).filter(|_| old != new)?;
        Some(Self { kind, key, old, new, cause: None })
    }

    /// A new row.
    #[inline]
    pub fn insert(key: &'a [u8], value: &'a [u8]) -> Self {
        Self { kind: ChangeKind::Insert, key, old: None, new: Some(value), cause: None }
    }

    #[inline]
    pub(super) fn without_values_if(self, keys_only: bool) -> Self {
        if keys_only { Self { old: None, new: None, ..self } } else { self }
    }

    #[inline]
    pub(super) fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let flags = reader.byte()?;
        let (kind, allowed) = match flags & KIND {
            0 => (ChangeKind::Insert, HAS_NEW),
            1 => (ChangeKind::Update, KIND | HAS_OLD | HAS_NEW),
            2 => (ChangeKind::Remove, KIND | HAS_OLD | EXPIRED),
            _ => return Err(DecodeError::Invalid("a change is of an unknown kind")),
        };
        if flags & !allowed != 0 {
            return Err(DecodeError::Invalid("a change has flags that its kind cannot have"));
        }
        let key = reader.bytes()?;
        let old = if flags & HAS_OLD != 0 { Some(reader.bytes()?) } else { None };
        let new = if flags & HAS_NEW != 0 { Some(reader.bytes()?) } else { None };
        Ok(Self { kind, key, old, new, cause: (flags & EXPIRED != 0).then_some(Cause::Expired) })
    }
}

/// Changes in order. Cloning copies nothing.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Changes {
    bytes: Bytes,
    len: usize,
}

impl Changes {
    /// Checks bytes that [`as_bytes`](Self::as_bytes) gave. Several such may have been joined.
    pub fn from_bytes(bytes: Bytes) -> Result<Self, DecodeError> {
        let (mut reader, mut len) = (Reader::new(&bytes), 0);
        while !reader.is_empty() {
            Change::decode(&mut reader)?;
            len += 1;
        }
        Ok(Self { bytes, len })
    }

    /// The packed form.
    #[inline]
    pub fn as_bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The same, by value.
    #[inline]
    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }

    /// How many changes there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The changes, with no allocation.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Change<'_>> {
        let mut reader = Reader::new(&self.bytes);
        std::iter::from_fn(move || Change::decode(&mut reader).ok())
    }

    /// Takes off as many leading changes as fit in `max_bytes`, and at least one. It copies nothing.
    pub fn split_front(&mut self, max_bytes: usize) -> Self {
        if self.bytes.len() <= max_bytes {
            return std::mem::take(self);
        }
        let (mut reader, mut end, mut len) = (Reader::new(&self.bytes), 0, 0);
        while Change::decode(&mut reader).is_ok() {
            let next_end = self.bytes.len() - reader.rest().len();
            if next_end > max_bytes && len > 0 {
                break;
            }
            (end, len) = (next_end, len + 1);
        }
        self.len -= len;
        Self { bytes: self.bytes.split_to(end), len }
    }

    /// Gives the first change to `read`, with the bytes that it points into, and takes it off.
    #[inline]
    pub(super) fn pop_front<T>(&mut self, read: impl FnOnce(Change<'_>, &Bytes) -> T) -> Option<T> {
        let mut reader = Reader::new(&self.bytes);
        let item = read(Change::decode(&mut reader).ok()?, &self.bytes);
        match self.bytes.len() - reader.rest().len() {
            _ if self.len == 1 => self.bytes = Bytes::new(),
            used => bytes::Buf::advance(&mut self.bytes, used),
        }
        self.len -= 1;
        Some(item)
    }
}

impl std::fmt::Debug for Changes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.clone().into_events()).finish()
    }
}

impl<'a> FromIterator<Change<'a>> for Changes {
    fn from_iter<I: IntoIterator<Item = Change<'a>>>(changes: I) -> Self {
        let mut builder = ChangesBuilder::default();
        changes.into_iter().for_each(|change| builder.push(change));
        builder.finish()
    }
}

/// Packs [`Changes`].
#[derive(Debug, Default)]
pub struct ChangesBuilder {
    bytes: Vec<u8>,
    len: usize,
}

impl ChangesBuilder {
    /// A builder with room for `bytes`.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), len: 0 }
    }

    /// Adds a change, leaving out what its kind cannot have.
    #[inline]
    pub fn push(&mut self, change: Change<'_>) {
        let (flags, old, new) = match change.kind {
            ChangeKind::Insert => (0, None, change.new),
            ChangeKind::Update => (1, change.old, change.new),
            ChangeKind::Remove => (2 | change.cause.map_or(0, |Cause::Expired| EXPIRED), change.old, None),
        };
        self.bytes.push(flags | old.map_or(0, |_| HAS_OLD) | new.map_or(0, |_| HAS_NEW));
        varint::put_bytes(&mut self.bytes, change.key);
        old.into_iter().chain(new).for_each(|value| varint::put_bytes(&mut self.bytes, value));
        self.len += 1;
    }

    /// The bytes packed so far.
    #[inline]
    pub fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    /// Whether nothing has been added.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// All that was added. The builder is left empty.
    pub fn finish(&mut self) -> Changes {
        let Self { bytes, len } = std::mem::take(self);
        // Queues count the length, so spare capacity is given back.
        Changes { bytes: bytes.into_boxed_slice().into(), len }
    }
}
