//! The entries of one block, before they are encoded.

use crate::heads::{self, Head};
use crate::{BLOCK_BYTES, BLOCK_ROWS, Form, LONGEST_ENTRY};

/// Gathers entries, in rising order of key, until they fill a block.
#[derive(Debug, Default)]
pub struct EntryBuffer {
    bytes: Vec<u8>,
    rows: Vec<Row>,
}

#[derive(Debug)]
struct Row {
    /// Where its key starts, its entry starts and its entry ends.
    places: [usize; 3],
    /// The best form that it may have.
    form: Form,
}

impl EntryBuffer {
    /// Adds an entry, or a removal marker for `None`.
    #[inline]
    pub fn push(&mut self, key: &[u8], entry: Option<&[u8]>) {
        self.push_as(
            key,
            entry.unwrap_or_default(),
            if entry.is_some() { Form::Shredded } else { Form::Removed },
        );
    }

    /// Adds an entry in which what follows the head is not a row's value, even if it looks like one.
    pub fn push_opaque(&mut self, key: &[u8], entry: &[u8]) {
        self.push_as(key, entry, Form::Opaque);
    }

    #[inline]
    fn push_as(&mut self, key: &[u8], entry: &[u8], form: Form) {
        assert!(!self.is_full(), "the buffer is full");
        let start = self.bytes.len();
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(entry);
        self.rows.push(Row { places: [start, start + key.len(), self.bytes.len()], form });
    }

    /// Whether it must be encoded before it is given more.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.rows.len() == BLOCK_ROWS || self.bytes.len() >= BLOCK_BYTES
    }

    /// Whether it has no entries.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The bytes of its keys and entries.
    pub fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    /// Empties it, and keeps the memory of a usual block.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(2 * BLOCK_BYTES);
        self.rows.clear();
    }

    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    #[inline]
    pub(super) fn key(&self, row: usize) -> &[u8] {
        let [start, end, _] = self.rows[row].places;
        &self.bytes[start..end]
    }

    #[inline]
    pub(super) fn entry(&self, row: usize) -> &[u8] {
        let [_, start, end] = self.rows[row].places;
        &self.bytes[start..end]
    }

    /// The best form that `row` may have, and its head and value if that form has them.
    #[inline]
    pub(super) fn parts(&self, row: usize) -> (Form, Option<(Head, &[u8])>) {
        let parts = Some(self.entry(row)).filter(|entry| entry.len() <= LONGEST_ENTRY).and_then(heads::split);
        match self.rows[row].form {
            Form::Shredded | Form::Opaque if parts.is_none() => (Form::Verbatim, None),
            form => (form, parts),
        }
    }
}
