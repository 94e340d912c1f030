//! A set of the rows in one chunk of changes.

use std::ops::BitOrAssign;

const WORDS: usize = 8;

/// Row `2n` is the value before change `n`, and row `2n + 1` the value after it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct RowSet([u64; WORDS]);

impl RowSet {
    /// The most changes that a chunk can have.
    pub(super) const CHANGES: usize = WORDS * 64 / 2;

    #[inline]
    pub(super) fn insert(&mut self, row: usize) {
        self.0[row / 64] |= 1 << (row % 64);
    }

    #[inline]
    pub(super) fn contains(&self, row: usize) -> bool {
        self.0[row / 64] >> (row % 64) & 1 == 1
    }

    pub(super) fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// In rising order.
    #[inline]
    pub(super) fn iter(&self) -> impl Iterator<Item = usize> {
        self.0.iter().enumerate().flat_map(|(index, &word)| ones(word).map(move |bit| 64 * index + bit))
    }

    /// Each change that has a row in the set, and whether its rows before and after are.
    #[inline]
    pub(super) fn changes(&self) -> impl Iterator<Item = (usize, bool, bool)> {
        const EVEN: u64 = u64::MAX / 3;
        self.0.iter().enumerate().flat_map(|(index, &word)| {
            let sides =
                move |bit: usize| ((64 * index + bit) / 2, word >> bit & 1 == 1, word >> bit & 2 == 2);
            ones((word | word >> 1) & EVEN).map(sides)
        })
    }
}

#[inline]
fn ones(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(bit)
    })
}

impl BitOrAssign for RowSet {
    #[inline]
    fn bitor_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(word, other)| *word |= other);
    }
}

impl FromIterator<usize> for RowSet {
    #[inline]
    fn from_iter<I: IntoIterator<Item = usize>>(rows: I) -> Self {
        let mut set = Self::default();
        rows.into_iter().for_each(|row| set.insert(row));
        set
    }
}
