//! How keys become bytes of a fixed size.

use std::cmp::Ordering;
use std::hash::{BuildHasher, Hash, Hasher};

use keyfold_wire::Value;

use crate::hash::HASHER;
use crate::{Sort, SortColumn};

/// The serde has reached a limit. After [`KeySerde::reset`] the key may be tried again, if it
/// [`fits`](KeySerde::fits).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no room for the key: the dictionary is full, or the key has too many columns")]
pub struct NoRoom;

/// Packs keys into a fixed number of bytes, with a dictionary for what does not fit.
///
/// Between two resets, keys are of one group exactly if their bytes are equal. Each thread has a serde
/// of its own, so bytes mean nothing elsewhere: across threads and spills a key is known by the
/// [`value`](Self::value) of each of its columns. [`RowSerde`](crate::RowSerde) serves for any row.
///
/// The comparators and the hash take buffers that begin with a key.
pub trait KeySerde: Send + Sync + 'static {
    /// A key as callers hold it.
    type Key;

    /// The bytes in every serialized key.
    fn key_size(&self) -> usize;

    /// The strings that serialized keys refer to, in the order of their numbers.
    fn dictionary(&self) -> Vec<&str>;

    /// Fills `out`, which has [`key_size`](Self::key_size) bytes. A key that fits, and adds nothing
    /// to the dictionary, always has room.
    fn serialize(&mut self, key: &Self::Key, out: &mut [u8]) -> Result<(), NoRoom>;

    /// False for a key that [`serialize`](Self::serialize) refuses whatever the dictionary holds, such as one
    /// with too many columns.
    fn fits(&self, _key: &Self::Key) -> bool {
        true
    }

    /// A key for [`read`](Self::read) to fill, any number of times.
    fn create_key(&self) -> Self::Key;

    /// Reads the key that starts at `position` in `buffer`.
    fn read(&self, key: &mut Self::Key, buffer: &[u8], position: usize);

    /// Empties the dictionary. Keys that were serialized before can no longer be read or compared.
    fn reset(&mut self);

    /// How many columns a key has in the result.
    fn columns(&self) -> usize;

    /// One column of the key that `buffer` begins with.
    fn value<'a>(&'a self, buffer: &'a [u8], column: usize) -> Value<'a>;

    /// What the dictionary holds, which counts against the memory budget.
    fn heap_bytes(&self) -> usize;

    /// Sets all the `values` of the key that `buffer` begins with.
    fn values<'a>(&'a self, buffer: &'a [u8], values: &mut [Value<'a>]) {
        values.iter_mut().enumerate().for_each(|(column, value)| *value = self.value(buffer, column));
    }

    /// A hint that the values of this key will soon be read.
    fn prefetch(&self, _buffer: &[u8]) {}

    /// Orders keys as their values do, the first column first. It is made once for each sort, so it
    /// can afford to rank the dictionary.
    fn comparator(&self) -> impl Fn(&[u8], &[u8]) -> Ordering {
        |left, right| compare_values((self, left), (self, right))
    }

    /// Orders whole groups, each a key followed by its states: by `order`, and then by key.
    /// `compare_cells` orders two such groups by the aggregator with the given number.
    fn comparator_with_aggregators(
        &self,
        order: &[Sort],
        compare_cells: impl Fn(usize, &[u8], &[u8]) -> Ordering,
    ) -> impl Fn(&[u8], &[u8]) -> Ordering {
        move |left, right| {
            let mut terms = order.iter().map(|sort| {
                let ascending = match sort.column {
                    SortColumn::Key(column) => self.value(left, column).cmp(&self.value(right, column)),
                    SortColumn::Cell(aggregator) => compare_cells(aggregator, left, right),
                };
                if sort.descending { ascending.reverse() } else { ascending }
            });
            terms.find(|term| term.is_ne()).unwrap_or_else(|| compare_values((self, left), (self, right)))
        }
    }

    /// Whether `buffer` has the key that the serde `other` put in `theirs`.
    fn is_same_key(&self, buffer: &[u8], other: &Self, theirs: &[u8]) -> bool {
        compare_values((self, buffer), (other, theirs)).is_eq()
    }

    /// A hash on which all serdes of this type in the process agree, whatever their dictionaries.
    fn portable_hash(&self, buffer: &[u8]) -> u64 {
        let mut hasher = HASHER.build_hasher();
        (0..self.columns()).for_each(|column| self.value(buffer, column).hash(&mut hasher));
        hasher.finish()
    }
}

/// Orders two keys, each with the serde that made it.
#[inline]
pub(crate) fn compare_values<S: KeySerde + ?Sized>(left: (&S, &[u8]), right: (&S, &[u8])) -> Ordering {
    let mut columns =
        (0..left.0.columns()).map(|column| left.0.value(left.1, column).cmp(&right.0.value(right.1, column)));
    columns.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}
