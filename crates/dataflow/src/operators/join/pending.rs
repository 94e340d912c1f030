//! Changes to one side of a join, which wait so that the pages they need can be loaded together.

use keyfold_rows::Value;
use smallvec::SmallVec;

const MOST_ROWS: usize = 48;
const MOST_BYTES: usize = 16 << 10;

/// A row that comes or goes on one side.
#[derive(Clone, Copy)]
pub(super) struct SideChange<'a> {
    pub(super) side: usize,
    /// The row as its side stores it.
    pub(super) stored: &'a [u8],
    /// The start of that, which is its join keys.
    pub(super) keys: &'a [u8],
    pub(super) weight: i64,
}

#[derive(Default)]
pub(super) struct PendingRows {
    bytes: Vec<u8>,
    /// Where each starts, where its join keys end and where it ends, and its weight.
    rows: Vec<([usize; 3], i64)>,
}

impl PendingRows {
    /// Adds the cells of `row` at the places of its `keys`, and then at the `others`.
    #[inline]
    pub(super) fn push(&mut self, row: &[Value<'_>], [keys, others]: [&[usize]; 2], weight: i64) {
        if self.rows.is_empty() {
            self.bytes.reserve(512);
            self.rows.reserve(16);
        }
        let places = [&[][..], keys, others].map(|places| {
            places.iter().for_each(|&place| row[place].encode(&mut self.bytes));
            self.bytes.len()
        });
        self.rows.push((places, weight));
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.rows.len() >= MOST_ROWS || self.bytes.len() >= MOST_BYTES
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    #[inline]
    pub(super) fn iter(&self, side: usize) -> impl Iterator<Item = SideChange<'_>> {
        self.rows.iter().map(move |&([start, middle, end], weight)| SideChange {
            side,
            stored: &self.bytes[start..end],
            keys: &self.bytes[start..middle],
            weight,
        })
    }

    /// The first row of each stretch that has the same join keys, as it is stored, and those keys.
    pub(super) fn leaders(&self) -> [SmallVec<[&[u8]; MOST_ROWS]>; 2] {
        let [mut rows, mut keys] = [SmallVec::new(), SmallVec::new()];
        for change in self.iter(0) {
            if keys.last() != Some(&change.keys) {
                rows.push(change.stored);
                keys.push(change.keys);
            }
        }
        [rows, keys]
    }

    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        self.rows.clear();
    }
}
