//! Writes that wait to be applied together, so that the look-ups of their old rows overlap.

use std::ops::Range;

const MOST_WRITES: usize = 32;
const MOST_BYTES: usize = 32 << 10;

/// What a record does to a row.
#[derive(Clone, Copy)]
pub(super) struct RowWrite<B> {
    pub(super) key: B,
    pub(super) value: Option<B>,
    pub(super) partition: u32,
    pub(super) offset: u64,
    pub(super) timestamp: i64,
    /// False for a delete that leaves no tombstone.
    pub(super) is_kept: bool,
    pub(super) is_expiry: bool,
}

impl<B> RowWrite<B> {
    #[inline]
    fn map<T>(&self, mut convert: impl FnMut(&B) -> T) -> RowWrite<T> {
        let Self { partition, offset, timestamp, is_kept, is_expiry, .. } = *self;
        let (key, value) = (convert(&self.key), self.value.as_ref().map(convert));
        RowWrite { key, value, partition, offset, timestamp, is_kept, is_expiry }
    }
}

#[derive(Default)]
pub(super) struct StagedWrites {
    bytes: Vec<u8>,
    writes: Vec<RowWrite<Range<usize>>>,
}

impl StagedWrites {
    /// Copies `write`, or returns false if there is no room for it.
    #[inline]
    pub(super) fn try_push(&mut self, write: &RowWrite<&[u8]>) -> bool {
        let bytes = self.bytes.len() + write.key.len() + write.value.map_or(0, <[u8]>::len);
        let has_room = self.writes.len() < MOST_WRITES && bytes <= MOST_BYTES;
        if has_room {
            self.writes.push(write.map(|part| {
                self.bytes.extend_from_slice(part);
                self.bytes.len() - part.len()..self.bytes.len()
            }));
        }
        has_room
    }

    pub(super) fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    #[inline]
    pub(super) fn iter(&self) -> impl Iterator<Item = RowWrite<&[u8]>> + Clone {
        self.writes.iter().map(|write| write.map(|place| &self.bytes[place.clone()]))
    }

    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        self.writes.clear();
    }
}
