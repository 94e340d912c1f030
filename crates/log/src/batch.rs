//! Records on their way into a log.

use keyfold_wire::{DecodeError, Reader, varint};

use crate::limits::check_len;
use crate::{Error, Headers, MAX_HEADERS_LEN, MAX_KEY_LEN, MAX_VALUE_LEN, Result};

/// One record to append. The log gives it its offset and timestamp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Write<'a> {
    /// The key.
    pub key: &'a [u8],
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    /// Named extras.
    pub headers: Headers<'a>,
    /// Where it goes; by default, where [`partition_of`](crate::partition_of) puts the key.
    pub partition: Option<u32>,
}

impl<'a> Write<'a> {
    /// Appends its bytes:
    ///
    /// ```text
    /// [varint: key length * 2 + has extras] [key] [varint: value length + 1, or 0] [value]
    /// extras: [varint: partition + 1, or 0] [varint: length] [headers]
    /// ```
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let has_extras = self.partition.is_some() || !self.headers.0.is_empty();
        varint::put(out, (self.key.len() as u64) << 1 | u64::from(has_extras));
        out.extend_from_slice(self.key);
        varint::put_optional_bytes(out, self.value);
        if has_extras {
            varint::put(out, self.partition.map_or(0, |partition| u64::from(partition) + 1));
            varint::put_bytes(out, self.headers.0);
        }
    }

    /// Refuses it if it is past a limit, as [`Batch::check_limits`] would.
    pub fn check_limits(&self) -> Result<()> {
        check_lengths(self.key.len(), self.headers.0.len(), self.value.map_or(0, <[u8]>::len))
    }

    /// Reads what [`encode`](Self::encode) wrote.
    #[inline]
    pub fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let head: usize = reader.varint_as()?;
        let mut write =
            Self { key: reader.take(head >> 1)?, value: reader.optional_bytes()?, ..Self::default() };
        if head & 1 == 1 {
            write.partition = reader.varint_as::<u32>()?.checked_sub(1);
            write.headers = Headers(reader.bytes()?);
        }
        Ok(write)
    }
}

#[inline]
fn check_lengths(key: usize, headers: usize, value: usize) -> Result<()> {
    check_len("a key", key, MAX_KEY_LEN)?;
    check_len("a record's list of headers", headers, MAX_HEADERS_LEN)?;
    check_len("a value", value, MAX_VALUE_LEN)
}

/// Writes to append together, packed in one buffer. Of two with one key, the later wins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Batch {
    bytes: Vec<u8>,
    len: usize,
    tombstones: usize,
    longest_key: usize,
    longest_value: usize,
    longest_headers: usize,
    highest_partition: u32,
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty batch with room for so many `bytes` of [`as_bytes`](Self::as_bytes).
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), ..Self::default() }
    }

    /// Adds a write that sets `key`.
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> &mut Self {
        self.push(Write { key: key.as_ref(), value: Some(value.as_ref()), ..Write::default() })
    }

    /// Adds a tombstone for `key`.
    pub fn delete(&mut self, key: impl AsRef<[u8]>) -> &mut Self {
        self.push(Write { key: key.as_ref(), ..Write::default() })
    }

    /// Adds any write.
    #[inline]
    pub fn push(&mut self, write: Write<'_>) -> &mut Self {
        write.encode(&mut self.bytes);
        self.len += 1;
        self.tombstones += usize::from(write.value.is_none());
        self.longest_key = self.longest_key.max(write.key.len());
        self.longest_value = self.longest_value.max(write.value.map_or(0, <[u8]>::len));
        self.longest_headers = self.longest_headers.max(write.headers.0.len());
        self.highest_partition = self.highest_partition.max(write.partition.unwrap_or(0));
        self
    }

    /// Adds all of `other`'s writes.
    #[inline]
    pub fn append(&mut self, other: &Batch) {
        self.bytes.extend_from_slice(&other.bytes);
        self.len += other.len;
        self.tombstones += other.tombstones;
        self.longest_key = self.longest_key.max(other.longest_key);
        self.longest_value = self.longest_value.max(other.longest_value);
        self.longest_headers = self.longest_headers.max(other.longest_headers);
        self.highest_partition = self.highest_partition.max(other.highest_partition);
    }

    /// Refuses a batch in which a key or value is past its limit. Every log calls this before it appends.
    #[inline]
    pub fn check_limits(&self) -> Result<()> {
        check_lengths(self.longest_key, self.longest_headers, self.longest_value)
    }

    /// Refuses a batch in which a write names a partition that a log of `count` lacks.
    pub fn check_partitions(&self, count: u32) -> Result<()> {
        match self.highest_partition {
            partition if partition < count => Ok(()),
            partition => {
                Err(Error::Invalid(format!("there is no partition {partition}: the table has {count}")))
            }
        }
    }

    /// The writes, in order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Write<'_>> {
        let mut reader = Reader::new(&self.bytes);
        std::iter::from_fn(move || Write::decode(&mut reader).ok())
    }

    /// How many writes it holds.
    pub fn len(&self) -> usize {
        self.len
    }

    /// How many of them are tombstones.
    pub fn tombstones(&self) -> usize {
        self.tombstones
    }

    /// Whether it holds no write.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Empties it and keeps its buffer.
    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
        *self = Self { bytes: std::mem::take(&mut self.bytes), ..Self::default() };
    }

    /// The writes, each as [`Write::encode`] gives it.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Adds the writes in `bytes`, which came from [`as_bytes`](Self::as_bytes).
    #[inline]
    pub fn extend_from_bytes(&mut self, bytes: &[u8]) -> Result<(), DecodeError> {
        let mut reader = Reader::new(bytes);
        self.bytes.reserve(bytes.len());
        while !reader.is_empty() {
            self.push(Write::decode(&mut reader)?);
        }
        Ok(())
    }
}
