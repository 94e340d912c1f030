//! The entry of a row in an index.
//!
//! ```text
//! whole   key: [each field's sortable value] [row key]                    value: [varint: length of the row key]
//! cut     key: [the first 1,024 bytes of that] [partition] [offset]       value: [row key]
//! ```
//!
//! An entry is cut if it would be longer than 1,024 bytes. The record's place in the log keeps it apart from others
//! that start alike, and a read puts those in order by their rows.

use keyfold_rows::Fields;
use keyfold_wire::varint;
use smallvec::{SmallVec, smallvec};

use crate::entry;

/// The longest key of an entry that is whole.
pub(super) const WHOLE_LEN: usize = 1024;

/// Appends the values of `fields` in `row`, as bytes that sort as the values do. A missing field is null.
#[inline]
pub(crate) fn put_values(out: &mut Vec<u8>, fields: &Fields, row: &[u8]) {
    let mut found: SmallVec<[_; 4]> = smallvec![None; fields.names().len()];
    fields.extract_raw(row, &mut found);
    found.iter().enumerate().for_each(|(place, &raw)| fields.value(place, raw).encode(out));
}

/// Room in which to make entries.
#[derive(Default)]
pub(crate) struct IndexEntry {
    key: Vec<u8>,
    value: Vec<u8>,
}

impl IndexEntry {
    /// The key and value for the table's [entry](crate::entry) `stored`, unless a tombstone won there.
    pub(crate) fn of(&mut self, fields: &Fields, row_key: &[u8], stored: &[u8]) -> Option<(&[u8], &[u8])> {
        let winner = entry::candidates(stored).next()?;
        let Self { key, value } = self;
        key.clear();
        value.clear();
        put_values(key, fields, winner.value?);
        key.extend_from_slice(row_key);
        if key.len() <= WHOLE_LEN {
            varint::put(value, row_key.len() as u64);
        } else {
            key.truncate(WHOLE_LEN);
            key.extend(winner.partition.to_be_bytes());
            key.extend(winner.offset.to_be_bytes());
            key.shrink_to(4 * WHOLE_LEN);
            value.extend_from_slice(row_key);
        }
        Some((key, value))
    }
}

/// The key of the row that an entry is for. `None` if the entry is malformed.
#[inline]
pub(super) fn row_key<'a>(key: &'a [u8], value: &'a [u8]) -> Option<&'a [u8]> {
    if key.len() > WHOLE_LEN {
        return Some(value);
    }
    let len = keyfold_wire::Reader::new(value).varint_as().ok()?;
    Some(&key[key.len().checked_sub(len)?..])
}
