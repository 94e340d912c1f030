//! The values that a join can match, which it hands down to the scan of its other input.

use std::ops::Range;

use keyfold_rows::{Column, Number, Value};
use keyfold_runtime::{Budget, Reservation, Share, check_cancelled};
use keyfold_table::Result;

use crate::key_column::{KeyHasher, NumberRange};

/// The most values that are [listed](KeyFilter::listed), and the most text in them.
const MOST_LISTED: usize = 4096;
const MOST_LISTED_BYTES: usize = 256 << 10;
/// A Bloom filter of more values misses the cache as often as the join itself would.
const MOST_HASHED: usize = 4 << 20;
/// With so many to each word of a Bloom filter, about 1 in 200 of other values passes.
const VALUES_PER_WORD: usize = 4;
const ROWS_BETWEEN_CHECKS: usize = 1 << 16;

/// Some values, and perhaps a few others. Null is never one.
#[derive(Debug)]
pub(crate) struct KeyFilter {
    form: Form,
    words: Vec<u64>,
    bounds: Option<[Value<'static>; 2]>,
    listed: Option<Vec<Value<'static>>>,
    _memory: Reservation,
}

#[derive(Debug)]
enum Form {
    /// A bit for each number in the range, and then one that is clear.
    Bitmap(NumberRange),
    /// A blocked Bloom filter: each value sets four bits of one word.
    Bloom(KeyHasher),
}

impl KeyFilter {
    /// The values in the `len` rows of `column`, unless they are too many to be worth a filter.
    pub(crate) fn new(column: Column<'_>, len: usize, budget: &Budget) -> Result<Option<Self>> {
        // A sparse bitmap is still the faster, so long as it stays in the cache.
        let most_bits = (len as u64 * 1024).min(1 << 24).max(len as u64 * 32);
        let range = NumberRange::of(column);
        let (form, words) = match range {
            Some(range) if range.count <= most_bits => (Form::Bitmap(range), range.count as usize / 64 + 1),
            _ if len > MOST_HASHED => return Ok(None),
            _ => (Form::Bloom(KeyHasher::default()), (len / VALUES_PER_WORD + 8).next_power_of_two()),
        };
        let memory = (words * 8 <= budget.free(Share::Queries) / 8)
            .then(|| budget.reserve(Share::Queries, words * 8, "the query"));
        let Some(Ok(_memory)) = memory else { return Ok(None) };
        let (mut words, mut bounds) = (vec![0; words], None::<[Value<'_>; 2]>);
        for start in (0..len).step_by(ROWS_BETWEEN_CHECKS) {
            check_cancelled()?;
            let rows = (start..len.min(start + ROWS_BETWEEN_CHECKS)).filter(|&row| !column.is_null(row));
            form.each(words.len(), column, rows.clone(), |_, word, bits| words[word] |= bits);
            for value in rows.take_while(|_| range.is_none()).map(|row| column.value(row)) {
                match &mut bounds {
                    None => bounds = Some([value.clone(), value]),
                    Some([least, _]) if value < *least => *least = value,
                    Some([_, most]) if value > *most => *most = value,
                    Some(_) => {}
                }
            }
        }
        let bounds = range.map(|range| [0, range.count - 1].map(|place| number(range, place))).or(bounds);
        let listed = match form {
            Form::Bitmap(range) => list_bits(range, &words),
            Form::Bloom(_) => list_values(column, len),
        };
        Ok(Some(Self {
            form,
            words,
            bounds: bounds.map(|both| both.map(Value::into_owned)),
            listed,
            _memory,
        }))
    }

    /// Adds to `kept` those of `rows` whose value may be among them. `column` has a value for each of `rows`.
    pub(crate) fn select(&self, column: Column<'_>, rows: &[usize], kept: &mut Vec<usize>) {
        for (first, rows) in (0..).step_by(64).zip(rows.chunks(64)) {
            let mut passing = self.passing(column, first..first + rows.len());
            while passing != 0 {
                kept.push(rows[passing.trailing_zeros() as usize]);
                passing &= passing - 1;
            }
        }
    }

    /// A bit for each of up to 64 `rows`. They are gathered in a register, since loads would wait for stores.
    #[inline]
    fn passing(&self, column: Column<'_>, rows: Range<usize>) -> u64 {
        let (words, mut passing) = (&self.words[..], 0);
        if let Form::Bitmap(range) = self.form
            && let Column::Numbers { mantissas, scale, nulls: None } = column
            && scale == range.scale
        {
            let last = &words[words.len() - 1];
            return mantissas[rows].iter().rfold(0, |passing, &mantissa| {
                let place = (mantissa.wrapping_sub(range.least) as u64).min(range.count);
                passing * 2 + (words.get((place / 64) as usize).unwrap_or(last) >> (place % 64) & 1)
            });
        }
        self.form.each(words.len(), column, rows.rev(), |row, word, bits| {
            passing = passing * 2 + u64::from((words[word] & bits == bits) & !column.is_null(row));
        });
        passing
    }

    /// The least and the greatest.
    pub(crate) fn bounds(&self) -> Option<&[Value<'static>; 2]> {
        self.bounds.as_ref()
    }

    /// Each of them once, in order, if they are few enough to look up one by one.
    pub(crate) fn listed(&self) -> Option<&[Value<'static>]> {
        self.listed.as_deref()
    }
}

impl Form {
    /// Gives `visit` each of `rows`, with which of `words` stands for its value, and which bits of that.
    #[inline(always)]
    fn each(
        &self,
        words: usize,
        column: Column<'_>,
        rows: impl Iterator<Item = usize>,
        mut visit: impl FnMut(usize, usize, u64),
    ) {
        match self {
            &Self::Bitmap(range) => range.each(column, rows, |row, place| {
                let place = place.min(range.count);
                visit(row, (place / 64) as usize, 1 << (place % 64));
            }),
            Self::Bloom(hasher) => hasher.each(column, rows, |row, hash| {
                let bit = |shift: u32| 1 << (hash >> shift & 63);
                visit(row, (hash >> 24) as usize & (words - 1), bit(0) | bit(6) | bit(12) | bit(18));
            }),
        }
    }
}

fn number(range: NumberRange, place: u64) -> Value<'static> {
    Number::from_scaled(i128::from(range.least) + i128::from(place), range.scale.into()).into()
}

fn list_bits(range: NumberRange, words: &[u64]) -> Option<Vec<Value<'static>>> {
    let mut values = Vec::new();
    for (first, mut word) in (0..).step_by(64).zip(words.iter().copied()) {
        while word != 0 {
            values.push(number(range, first + u64::from(word.trailing_zeros())));
            word &= word - 1;
        }
        if values.len() > MOST_LISTED {
            return None;
        }
    }
    Some(values)
}

fn list_values(column: Column<'_>, len: usize) -> Option<Vec<Value<'static>>> {
    if len > 2 * MOST_LISTED {
        return None;
    }
    let mut values = Vec::from_iter((0..len).map(|row| column.value(row)).filter(|value| !value.is_null()));
    values.sort_unstable();
    values.dedup();
    let bytes: usize = values.iter().filter_map(Value::as_str).map(str::len).sum();
    (values.len() <= MOST_LISTED && bytes <= MOST_LISTED_BYTES)
        .then(|| values.into_iter().map(Value::into_owned).collect())
}
