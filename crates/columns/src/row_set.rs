//! Some rows of a block, as a bit for each.

use std::ops::{BitAndAssign, BitOrAssign, Not};

use crate::BLOCK_ROWS;

/// With fewer rows than this to a word, they are quicker found one by one.
const FEW_PER_WORD: usize = 10;

/// The places of each byte's set bits, and how many they are.
static PLACES: [([usize; 8], usize); 256] = {
    let (mut table, mut byte) = ([([0; 8], 0); 256], 0_usize);
    while byte < 256 {
        let mut bits = byte;
        while bits != 0 {
            table[byte].0[table[byte].1] = bits.trailing_zeros() as usize;
            table[byte].1 += 1;
            bits &= bits - 1;
        }
        byte += 1;
    }
    table
};

/// Some rows of a block.
#[derive(Clone, Debug)]
pub struct RowSet(pub(crate) [u64; BLOCK_ROWS / 64]);

impl Default for RowSet {
    fn default() -> Self {
        Self([0; _])
    }
}

impl RowSet {
    /// Adds `row`.
    #[inline]
    pub fn insert(&mut self, row: usize) {
        self.0[row / 64] |= 1 << (row % 64);
    }

    /// Adds the row `first + n` for each bit `n` of `bits`.
    #[inline]
    pub(crate) fn insert_bits(&mut self, first: usize, bits: u64) {
        let shifted = u128::from(bits) << (first % 64);
        let halves = [shifted as u64, (shifted >> 64) as u64];
        self.0.iter_mut().skip(first / 64).zip(halves).for_each(|(word, half)| *word |= half);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.iter().all(|&word| word == 0)
    }

    /// Takes its rows out of `rows`, which rise.
    pub fn remove_from(self, rows: &mut Vec<usize>) {
        if !self.is_empty() {
            (!self).retain_in(rows);
        }
    }

    /// Keeps those of `rows` that it has. They must rise.
    pub(crate) fn retain_in(&self, rows: &mut Vec<usize>) {
        let mut kept = 0;
        let is_from_zero = rows.last().is_some_and(|&last| last + 1 == rows.len());
        let whole_words = if is_from_zero { rows.len() / 64 } else { 0 };
        let words = &self.0[..whole_words];
        if words.iter().map(|word| word.count_ones() as usize).sum::<usize>() < whole_words * FEW_PER_WORD {
            for (first, mut word) in (0..).step_by(64).zip(words.iter().copied()) {
                while word != 0 {
                    rows[kept] = first + word.trailing_zeros() as usize;
                    (kept, word) = (kept + 1, word & (word - 1));
                }
            }
        } else {
            for (first, byte) in (0..).step_by(8).zip(words.iter().flat_map(|it| it.to_le_bytes())) {
                let (places, count) = &PLACES[usize::from(byte)];
                rows[kept..kept + 8].copy_from_slice(&places.map(|at| first + at));
                kept += count;
            }
        }
        let slots = &mut rows[..];
        for at in whole_words * 64..slots.len() {
            let row = slots[at];
            slots[kept] = row;
            kept += (self.0[row % BLOCK_ROWS / 64] >> (row % 64) & 1) as usize;
        }
        rows.truncate(kept);
    }
}

impl Not for RowSet {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0.map(|word| !word))
    }
}

impl BitAndAssign<&Self> for RowSet {
    fn bitand_assign(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(ours, theirs)| *ours &= theirs);
    }
}

impl BitOrAssign<&Self> for RowSet {
    fn bitor_assign(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(ours, theirs)| *ours |= theirs);
    }
}

#[test]
fn it_retains_what_a_list_of_flags_would() {
    let mut random = fastrand::Rng::with_seed(1);
    for len in [0, 1, 63, 64, 65, 1000, BLOCK_ROWS] {
        for (in_set, listed) in [0, 3, 50, 97, 100].into_iter().flat_map(|it| [(it, 100), (it, 90)]) {
            let flags = Vec::from_iter((0..BLOCK_ROWS).map(|_| random.u8(..100) < in_set));
            let mut set = RowSet::default();
            (0..BLOCK_ROWS)
                .for_each(|row| set.insert_bits(row / 48 * 48, u64::from(flags[row]) << (row % 48)));
            let mut rows = Vec::from_iter((0..len).filter(|_| random.u8(..100) < listed));
            let expected = Vec::from_iter(rows.iter().copied().filter(|&row| flags[row]));
            set.retain_in(&mut rows);
            assert_eq!(rows, expected);
        }
    }
}
