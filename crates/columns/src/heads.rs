//! How each row of a block is stored, and the three varints that start its entry.
//!
//! ```text
//! [integers: each row's form] 3 * [integers]
//! ```

use keyfold_wire::{DecodeError, Reader, varint};

use crate::encoding::Integers;

/// The numbers that start an entry.
pub(crate) type Head = [u64; 3];

/// How a row is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Its fields are in columns. Only such rows can be given to a [`FieldReader`](crate::FieldReader).
    Shredded,
    /// Its value is one string, perhaps compressed.
    Opaque,
    /// Its entry is stored as it came.
    Verbatim,
    /// It is a removal marker.
    Removed,
}

/// Splits an entry into its head and its value, if the head would be written the same way again.
#[inline]
pub(crate) fn split(entry: &[u8]) -> Option<(Head, &[u8])> {
    let mut reader = Reader::new(entry);
    let head = [reader.varint().ok()?, reader.varint().ok()?, reader.varint().ok()?];
    let shortest: usize = head.into_iter().map(varint::len).sum();
    (shortest + reader.rest().len() == entry.len()).then_some((head, reader.rest()))
}

/// The forms and heads of a [`Block`](crate::Block)'s rows.
#[derive(Clone, Copy, Debug)]
pub struct Heads<'a> {
    forms: Integers<'a>,
    numbers: [Integers<'a>; 3],
}

impl<'a> Heads<'a> {
    pub(crate) fn encode(rows: &[(Form, Head)], out: &mut Vec<u8>) {
        Integers::encode(&Vec::from_iter(rows.iter().map(|&(form, _)| form as i64)), out);
        for at in 0..3 {
            Integers::encode(&Vec::from_iter(rows.iter().map(|(_, head)| head[at] as i64)), out);
        }
    }

    pub(crate) fn decode(reader: &mut Reader<'a>, len: usize) -> Result<Self, DecodeError> {
        let mut next = || Integers::decode(reader, len);
        Ok(Self { forms: next()?, numbers: [next()?, next()?, next()?] })
    }

    /// Whether every row is [`Form::Shredded`].
    #[inline]
    pub fn are_all_shredded(&self) -> bool {
        self.forms.constant() == Some(Form::Shredded as i64)
    }

    /// How `row` is stored.
    #[inline(always)]
    pub fn form(&self, row: usize) -> Form {
        [Form::Shredded, Form::Opaque, Form::Verbatim, Form::Removed][self.forms.index(row) % 4]
    }

    /// The first, second or third varint of a row that is shredded or opaque.
    #[inline(always)]
    pub fn number(&self, row: usize, which: usize) -> u64 {
        self.numbers[which].get(row) as u64
    }

    #[inline(always)]
    pub(crate) fn prefetch(&self, row: usize) {
        self.numbers.iter().for_each(|numbers| numbers.prefetch(row));
    }

    #[inline(always)]
    pub(crate) fn put(&self, row: usize, out: &mut Vec<u8>) {
        (0..3).for_each(|which| varint::put(out, self.number(row, which)));
    }
}
