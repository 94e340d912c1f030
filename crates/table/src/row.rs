//! A row's value, with what is known of its last write.

use std::borrow::Cow;

use bytes::Bytes;

/// A value and its last write. A [`Snapshot`](crate::Snapshot) lends it as `Row<Cow<[u8]>>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row<V = Bytes> {
    /// The value.
    pub value: V,
    /// The log offset of the write, for [`Condition::version`](crate::Condition::version).
    pub version: u64,
    /// When it was written, in milliseconds since 1970.
    pub timestamp: i64,
}

impl<V> Row<V> {
    /// The same write with its value in another form.
    pub fn map<U>(self, convert: impl FnOnce(V) -> U) -> Row<U> {
        Row { value: convert(self.value), version: self.version, timestamp: self.timestamp }
    }
}

impl<V: AsRef<[u8]>> Row<V> {
    /// The same write with its value borrowed.
    pub fn lend(&self) -> Row<&[u8]> {
        Row { value: self.value.as_ref(), version: self.version, timestamp: self.timestamp }
    }
}

impl From<Row<&[u8]>> for Row {
    fn from(row: Row<&[u8]>) -> Self {
        row.map(Bytes::copy_from_slice)
    }
}

impl From<Row<Cow<'_, [u8]>>> for Row {
    fn from(row: Row<Cow<'_, [u8]>>) -> Self {
        row.lend().into()
    }
}

/// One write of a key that the log still has. Its value is `None` for a delete.
pub type Revision = Row<Option<Bytes>>;
