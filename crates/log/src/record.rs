//! A record as a follower lends it.

use keyfold_wire::{Reader, varint};

/// One record of a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// Records are ordered within a partition only.
    pub partition: u32,
    /// Rises within the partition, with holes.
    pub offset: u64,
    /// Milliseconds since 1970, by the writer's clock. It may be less than an earlier record's.
    pub timestamp: i64,
    /// `None` only where another program wrote the record.
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone, which an empty value is not.
    pub value: Option<&'a [u8]>,
    /// Named extras.
    pub headers: Headers<'a>,
}

/// A record's headers, packed: each is a name and a value, both with their lengths before them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headers<'a>(pub &'a [u8]);

impl<'a> Headers<'a> {
    /// Adds a header to `packed`.
    pub fn pack(packed: &mut Vec<u8>, name: &str, value: &[u8]) {
        varint::put_bytes(packed, name.as_bytes());
        varint::put_bytes(packed, value);
    }

    /// The names and values, in order.
    pub fn iter(self) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(move || Some((reader.text().ok()?, reader.bytes().ok()?)))
    }

    /// The value of the first header called `name`.
    pub fn get(self, name: &str) -> Option<&'a [u8]> {
        self.iter().find_map(|(found, value)| (found == name).then_some(value))
    }
}
