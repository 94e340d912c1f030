//! The keys of a row as one word, which is the same for rows that agree in them.

use std::ops::Range;

use keyfold_rows::Column;

use crate::key_column::{KeyHasher, NumberRange, text_at};
use crate::operators::columnar::PerColumn;

/// The word of a row that can match nothing.
pub(super) const NO_KEY: u64 = u64::MAX;

pub(super) enum KeyCoder {
    /// Each key's place in the range of the held values is a digit of the word. So equal words mean equal keys.
    /// With no keys, every word is 0.
    Packed { ranges: PerColumn<NumberRange>, words: u64 },
    /// Rows with equal words must still be compared.
    Hashed(KeyHasher),
}

impl KeyCoder {
    /// The best for the `held` rows.
    pub(super) fn new(held: &[Column<'_>], nulls_match: &[bool]) -> Self {
        let ranges = held.iter().zip(nulls_match).map(|(&column, &nulls_match)| match column {
            Column::Numbers { nulls: Some(_), .. } if nulls_match => None,
            _ => NumberRange::of(column),
        });
        if let Some(ranges) = ranges.collect::<Option<PerColumn<_>>>()
            && let Some(words) = ranges.iter().try_fold(1, |words, range| range.count.checked_mul(words))
        {
            return Self::Packed { ranges, words };
        }
        Self::Hashed(KeyHasher::default())
    }

    /// Sets `words` to those of `rows`. The keys are the first of `columns`.
    pub(super) fn code(
        &self,
        columns: &[Column<'_>],
        nulls_match: &[bool],
        rows: Range<usize>,
        words: &mut Vec<u64>,
    ) {
        words.clear();
        words.resize(rows.len(), 0);
        let (words, first) = (&mut words[..], rows.start);
        match self {
            Self::Packed { ranges, .. } => {
                for (&range, &column) in ranges.iter().zip(columns) {
                    range.each(column, rows.clone(), |row, place| {
                        let word = &mut words[row - first];
                        let packed = word.wrapping_mul(range.count).wrapping_add(place);
                        *word = if (*word == NO_KEY) | (place >= range.count) { NO_KEY } else { packed };
                    });
                }
            }
            Self::Hashed(hasher) => {
                for (&nulls_match, &column) in nulls_match.iter().zip(columns) {
                    hasher.each(column, rows.clone(), |row, hash| {
                        let word = &mut words[row - first];
                        let is_void = *word == NO_KEY || (!nulls_match && column.is_null(row));
                        *word = if is_void { NO_KEY } else { hasher.word(*word ^ hash) >> 1 };
                    });
                }
            }
        }
    }
}

/// Whether two values are equal, or both null.
#[inline]
pub(super) fn is_same(one: Column<'_>, row: usize, other: Column<'_>, other_row: usize) -> bool {
    match text_at(one, row) {
        Some(text) => text_at(other, other_row) == Some(text),
        None => one.value(row) == other.value(other_row),
    }
}
