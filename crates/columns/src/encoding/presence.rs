//! Which rows of a block have a value in a column, and where.
//!
//! ```text
//! [varint: count] and, unless it is 0 or every row, a u64 for each 48 rows:
//! a bit for each row, and in the top 16 bits the count of values before them
//! ```

use keyfold_wire::{DecodeError, Reader, varint};

use crate::RowSet;
use crate::parts::at_most;

const WORD_ROWS: usize = 48;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Presence<'a> {
    /// Empty if every row has a value.
    words: &'a [[u8; 8]],
    pub(crate) count: usize,
    pub(crate) rows: usize,
}

impl<'a> Presence<'a> {
    /// `present` rises, and its rows are below `rows`.
    pub(crate) fn encode(present: &[u16], rows: usize, out: &mut Vec<u8>) {
        varint::put(out, present.len() as u64);
        if present.is_empty() || present.len() == rows {
            return;
        }
        let mut words = vec![0_u64; rows.div_ceil(WORD_ROWS)];
        for row in present.iter().map(|&row| usize::from(row)) {
            words[row / WORD_ROWS] |= 1 << (row % WORD_ROWS);
        }
        let mut before = 0;
        for word in words {
            out.extend_from_slice(&(word | before << WORD_ROWS).to_le_bytes());
            before += u64::from(word.count_ones());
        }
    }

    /// `None` if no row has a value.
    pub(crate) fn decode(reader: &mut Reader<'a>, rows: usize) -> Result<Option<Self>, DecodeError> {
        let count = at_most(reader, rows)?;
        let words = if count == 0 || count == rows { 0 } else { rows.div_ceil(WORD_ROWS) };
        let words = reader.take(8 * words)?.as_chunks().0;
        Ok((count > 0).then_some(Self { words, count, rows }))
    }

    pub(crate) fn is_full(&self) -> bool {
        self.words.is_empty()
    }

    #[inline(always)]
    pub(crate) fn has(&self, row: usize) -> bool {
        self.words
            .get(row / WORD_ROWS)
            .is_none_or(|&word| u64::from_le_bytes(word) >> (row % WORD_ROWS) & 1 == 1)
    }

    /// Takes the rows that have no value out of `rows`.
    pub(crate) fn narrow(&self, rows: &mut RowSet) {
        if !self.is_full() {
            let mut present = RowSet::default();
            for (first, &word) in (0..).step_by(WORD_ROWS).zip(self.words) {
                present.insert_bits(first, u64::from_le_bytes(word) & ((1 << WORD_ROWS) - 1));
            }
            *rows &= &present;
        }
    }

    /// Where the value of `row` is among the column's values.
    #[inline(always)]
    pub(crate) fn place(&self, row: usize) -> Option<usize> {
        let Some(&word) = self.words.get(row / WORD_ROWS) else { return Some(row) };
        let (word, bit) = (u64::from_le_bytes(word), 1 << (row % WORD_ROWS));
        (word & bit != 0).then(|| (word >> WORD_ROWS) as usize + (word & (bit - 1)).count_ones() as usize)
    }

    /// Replaces `out` with an integer for each row: the next of `values`, or 0 where `nulls`
    /// is then true.
    pub(crate) fn spread(&self, values: &[i64], out: &mut Vec<i64>, nulls: &mut Vec<bool>) {
        out.resize(self.rows, 0);
        nulls.resize(self.rows, false);
        let mut next = 0;
        let bytes = self.words.iter().flat_map(|word| &word[..WORD_ROWS / 8]);
        for ((&byte, out), nulls) in bytes.zip(out.chunks_mut(8)).zip(nulls.chunks_mut(8)) {
            if byte == u8::MAX
                && let (Some(values), Some(out), Some(nulls)) = (
                    values.get(next..).and_then(<[_]>::first_chunk::<8>),
                    out.first_chunk_mut(),
                    nulls.first_chunk_mut(),
                )
            {
                (*out, *nulls, next) = (*values, [false; 8], next + 8);
                continue;
            }
            for (bit, (slot, null)) in out.iter_mut().zip(nulls).enumerate() {
                let is_present = byte >> bit & 1 == 1;
                let value = values.get(next).copied().unwrap_or_default();
                (*slot, *null) = (std::hint::select_unpredictable(is_present, value, 0), !is_present);
                next += usize::from(is_present);
            }
        }
    }
}
