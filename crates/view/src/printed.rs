//! Rows whose values have been printed as JSON, which is how operators keep and pass on what they compute.
//!
//! ```text
//! row   for each value   length: varint   the value, in the one spelling that equal values have
//! ```

use keyfold_runtime::{MemoryMeter, OverBudget};
use keyfold_wire::{Reader, varint};

/// A batch is full at so many rows or bytes.
const FULL_ROWS: usize = 512;
const FULL_BYTES: usize = 32 << 10;
/// What a buffer may keep while its query is idle.
const IDLE_BYTES: usize = 256;

/// Printed rows end to end, each with a weight.
#[derive(Debug, Default)]
pub(crate) struct PrintedRows {
    text: Vec<u8>,
    ends: Vec<usize>,
    weights: Vec<i8>,
}

impl PrintedRows {
    /// An empty one, with room for a little more than `other` holds.
    pub(crate) fn with_room_of(other: &Self) -> Self {
        fn room<T>(list: &[T]) -> Vec<T> {
            Vec::with_capacity(list.len().min(FULL_BYTES) * 9 / 8)
        }
        Self { text: room(&other.text), ends: room(&other.ends), weights: room(&other.weights) }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.len() >= FULL_ROWS || self.text.len() >= FULL_BYTES
    }

    #[inline]
    pub(crate) fn row(&self, index: usize) -> &[u8] {
        &self.text[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }

    #[inline]
    pub(crate) fn weights(&self) -> &[i8] {
        &self.weights
    }

    #[inline]
    pub(crate) fn push(&mut self, row: &[u8], weight: i8) {
        self.push_with(weight, |text| text.extend_from_slice(row));
    }

    /// Adds the row that `write` appends.
    #[inline]
    pub(crate) fn push_with(&mut self, weight: i8, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.text);
        self.ends.push(self.text.len());
        self.weights.push(weight);
    }

    /// Adds a row of weight 1, if `meter` has room for it.
    pub(crate) fn try_push(&mut self, row: &[u8], meter: &mut MemoryMeter) -> Result<(), OverBudget> {
        meter.grow(&mut self.text, row.len())?;
        meter.grow(&mut self.ends, 1)?;
        meter.grow(&mut self.weights, 1)?;
        self.push(row, 1);
        Ok(())
    }

    /// The numbers of the rows, in the order of their bytes.
    pub(crate) fn sorted(&self, meter: &mut MemoryMeter) -> Result<Vec<usize>, OverBudget> {
        meter.charge(self.len() * size_of::<usize>())?;
        let mut order = Vec::from_iter(0..self.len());
        order.sort_unstable_by_key(|&row| self.row(row));
        Ok(order)
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        self.text.clear();
        self.ends.clear();
        self.weights.clear();
    }

    /// Empties it for a time in which it may not be used.
    #[inline]
    pub(crate) fn rest(&mut self) {
        rest(&mut self.text);
        rest(&mut self.ends);
        rest(&mut self.weights);
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.text.capacity() + self.ends.capacity() * size_of::<usize>() + self.weights.capacity()
    }
}

/// Empties a buffer, and frees it unless it is small.
#[inline]
pub(crate) fn rest<T>(buffer: &mut Vec<T>) {
    buffer.clear();
    if buffer.capacity() * size_of::<T>() > IDLE_BYTES {
        *buffer = Vec::new();
    }
}

/// Appends to a row the value that `print` appends.
#[inline(always)]
pub(crate) fn put_value(row: &mut Vec<u8>, print: impl FnOnce(&mut Vec<u8>)) {
    #[cold]
    fn put_long_length(row: &mut Vec<u8>, at: usize) {
        let mut length = Vec::new();
        varint::put(&mut length, (row.len() - at - 1) as u64);
        row.splice(at..=at, length);
    }
    let at = row.len();
    row.push(0);
    print(row);
    match row.len() - at - 1 {
        len @ ..0x80 => row[at] = len as u8,
        _ => put_long_length(row, at),
    }
}

/// The JSON of each value of `row`.
#[inline]
pub(crate) fn values(row: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut reader = Reader::new(row);
    std::iter::from_fn(move || reader.bytes().ok())
}

/// The part of `row` that holds its first `columns`.
#[inline]
pub(crate) fn prefix(row: &[u8], columns: usize) -> &[u8] {
    let mut reader = Reader::new(row);
    (0..columns).for_each(|_| _ = reader.bytes());
    &row[..row.len() - reader.rest().len()]
}
