//! A row of a partition as a key that sorts in the order of its rank, and from which the row can be read back.
//!
//! After a join, the rows of a partition often repeat long text. So each partition has a *base*, which is the long text
//! of its first row. A cell says whether it is below its base, equal or above, and has no more bytes if it is equal.
//! That keeps the order, whatever the base is.

use std::cmp::Ordering;

use keyfold_rows::Value;
use keyfold_table::Result;
use keyfold_view::OrderTerm;
use keyfold_wire::{DecodeError, Reader, varint};
use smallvec::SmallVec;

use crate::row::{Row, put_sort_key};

const LEAST_LONG: usize = if cfg!(test) { 2 } else { 16 };
/// It lies between the markers of the cells below and above, and those between the bytes of a null.
const AS_BASE: u8 = 2;

pub(super) struct KeyLayout {
    partition: Vec<usize>,
    /// The terms of the rank, then the ties, and then each other column.
    order: Vec<OrderTerm>,
    terms: usize,
    width: usize,
}

/// For each column its long text, or else nothing.
pub(super) struct Base<'a>(SmallVec<[&'a [u8]; 24]>);

impl<'a> Base<'a> {
    /// The bytes of the base that `row` would make.
    pub(super) fn encode(row: &[Value<'_>]) -> Vec<u8> {
        let mut bytes = Vec::new();
        let is_long = |cell: &Value<'_>| matches!(cell, Value::Text(text) if text.len() >= LEAST_LONG);
        for cell in &row[..row.iter().rposition(is_long).map_or(0, |last| last + 1)] {
            varint::put_bytes(
                &mut bytes,
                if let (Value::Text(text), true) = (cell, is_long(cell)) { text.as_bytes() } else { &[] },
            );
        }
        bytes
    }

    #[inline]
    pub(super) fn decode(bytes: &'a [u8]) -> Result<Self> {
        let (mut reader, mut texts) = (Reader::new(bytes), SmallVec::new());
        while !reader.is_empty() {
            texts.push(reader.bytes()?);
        }
        Ok(Self(texts))
    }

    #[inline]
    fn text(&self, column: usize) -> Option<&'a [u8]> {
        self.0.get(column).copied().filter(|text| !text.is_empty())
    }
}

impl KeyLayout {
    pub(super) fn new(
        partition: Vec<usize>,
        terms: Vec<OrderTerm>,
        ties: Vec<OrderTerm>,
        width: usize,
    ) -> Self {
        let (count, mut order) = (terms.len(), [terms, ties].concat());
        let is_other =
            |column: &usize| !partition.contains(column) && order.iter().all(|term| term.column != *column);
        let others = Vec::from_iter((0..width).filter(is_other));
        order.extend(others.into_iter().map(|column| OrderTerm {
            column,
            descending: false,
            nulls_first: true,
        }));
        Self { partition, order, terms: count, width }
    }

    #[inline]
    pub(super) fn put_partition(&self, key: &mut Vec<u8>, row: &[Value<'_>]) {
        self.partition.iter().for_each(|&column| row[column].encode(key));
    }

    /// Appends the rest of the key, and says where its terms end.
    #[inline]
    pub(super) fn put_order(&self, key: &mut Vec<u8>, row: &[Value<'_>], base: &Base<'_>) -> usize {
        let (terms, ties) = self.order.split_at(self.terms);
        terms.iter().for_each(|term| put_cell(key, term, row, base));
        let terms_end = key.len();
        ties.iter().for_each(|term| put_cell(key, term, row, base));
        terms_end
    }

    pub(super) fn row<'a>(&self, key: &'a [u8], base: &'a Base<'_>) -> Result<Row<'a>> {
        let (mut reader, mut row) = (Reader::new(key), Row::from_elem(Value::Null, self.width));
        for &column in &self.partition {
            row[column] = Value::decode(&mut reader)?;
        }
        for term in &self.order {
            row[term.column] = take_cell(&mut reader, term, base)?;
        }
        Ok(row)
    }
}

#[inline]
fn put_cell(key: &mut Vec<u8>, term: &OrderTerm, row: &[Value<'_>], base: &Base<'_>) {
    let cell = &row[term.column];
    if let Some(base) = base.text(term.column).filter(|_| !cell.is_null()) {
        let side = match cell {
            Value::Text(text) => text.as_bytes().cmp(base),
            other => other.cmp(&Value::Text("".into())),
        };
        key.push(AS_BASE.wrapping_add_signed(if term.descending { side.reverse() } else { side } as i8));
        if side == Ordering::Equal {
            return;
        }
    }
    put_sort_key(key, std::slice::from_ref(term), row);
}

fn take_cell<'a>(
    reader: &mut Reader<'a>,
    term: &OrderTerm,
    base: &'a Base<'_>,
) -> Result<Value<'a>, DecodeError> {
    if matches!(reader.rest().first(), Some(&(0 | u8::MAX))) {
        return reader.byte().map(|_| Value::Null);
    }
    if let Some(base) = base.text(term.column)
        && reader.byte()? == AS_BASE
    {
        return Ok(Value::Text(str::from_utf8(base).map_err(|_| DecodeError::NotUtf8)?.into()));
    }
    if !term.descending {
        return Value::decode(reader);
    }
    let inverted = SmallVec::<[u8; 256]>::from_iter(reader.rest().iter().map(|byte| !byte));
    let mut ahead = Reader::new(&inverted);
    let cell = Value::decode(&mut ahead)?.into_owned();
    reader.take(inverted.len() - ahead.rest().len()).map(|_| cell)
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use quickcheck::{Gen, QuickCheck};

    use super::*;

    fn sorts_as_plain_keys_do_and_gives_rows_back(seed: u64) {
        let random = &mut Rng::with_seed(seed);
        let mut random_row = || {
            let cells = [Value::Null, true.into(), (-5).into(), 7.into(), Value::Json("[1]".into())];
            let cells = cells
                .into_iter()
                .chain(["", "a", "ab", "ab\0", "abc", "b"].map(|text| Value::Text(text.into())));
            Vec::from_iter((0..4).map(|_| random.choice(Vec::from_iter(cells.clone())).unwrap()))
        };
        let (first, rows) = (Base::encode(&random_row()), Vec::from_iter((0..60).map(|_| random_row())));
        let mut term =
            |column| vec![OrderTerm { column, descending: random.bool(), nulls_first: random.bool() }];
        let (layout, base) = (KeyLayout::new(vec![2], term(3), term(0), 4), Base::decode(&first).unwrap());
        let keys = Vec::from_iter(rows.iter().map(|row| {
            let mut key = Vec::new();
            layout.put_partition(&mut key, row);
            let mut plain = key.clone();
            layout.put_order(&mut key, row, &base);
            put_sort_key(&mut plain, &layout.order, row);
            assert_eq!(layout.row(&key, &base).unwrap()[..], row[..]);
            (key, plain)
        }));
        for ((key, plain), (other_key, other_plain)) in
            keys.iter().flat_map(|one| keys.iter().map(move |it| (one, it)))
        {
            assert_eq!(key.cmp(other_key), plain.cmp(other_plain));
        }
    }

    #[test]
    fn a_key_sorts_as_a_plain_one_does_and_gives_its_row_back() {
        let property = sorts_as_plain_keys_do_and_gives_rows_back as fn(u64);
        QuickCheck::new().rng(Gen::from_size_and_seed(100, 1)).tests(200).quickcheck(property);
    }
}
