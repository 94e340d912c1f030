//! Groups by direct index, for keys that differ in only a few bits.
//!
//! Small integers, dictionary numbers and codes such as `id042` are like that. Gathering those bits, from
//! all the words of a key, gives a place in a list with no hashing and nothing to compare.

use crate::column::BATCH_ROWS;
use crate::cpu::vectorized;

const MAX_BITS: u32 = 22;
/// It does not start on a smaller batch, which would not repay the passes over it.
const MIN_ROWS: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct DirectIndex {
    /// `None` once the keys have differed in more bits than this.
    max_bits: Option<u32>,
    /// For each word of the key, the first that was seen, and the bits in which others have differed.
    words: Vec<(u64, u64)>,
    fields: Vec<BitField>,
    /// For each place, 0 if it is unknown, or else its group plus one.
    groups: Vec<u32>,
    /// Each place below this is its own group, as a dictionary's numbers are, and needs no look-up.
    own_places: u32,
    /// The place of each row of the batch.
    places: Vec<u32>,
    /// The highest of those.
    last_place: u32,
}

/// Neighbouring bits of one word of the key, and where they go in a place.
#[derive(Debug)]
struct BitField {
    word: usize,
    from: u32,
    len: u32,
    to: u32,
}

impl DirectIndex {
    /// An index that never takes more than `max_bytes`.
    pub(crate) fn new(max_bytes: usize) -> Self {
        let max_bits = (max_bytes / size_of::<u32>()).checked_ilog2().map(|bits| bits.min(MAX_BITS));
        Self { max_bits, ..Self::default() }
    }

    pub(crate) fn has_given_up(&self) -> bool {
        self.max_bits.is_none()
    }

    /// Finds the places of a batch's keys, if they have any.
    pub(crate) fn locate(&mut self, keys: &[[u64; BATCH_ROWS]], rows: usize) -> bool {
        let is_worthwhile = rows >= MIN_ROWS || !self.groups.is_empty();
        let Some(max_bits) = self.max_bits.filter(|_| is_worthwhile) else { return false };
        if self.groups.is_empty() {
            (self.words, self.groups) = (keys.iter().map(|column| (column[0], 0)).collect(), vec![0]);
        }
        for (word, column) in keys.iter().enumerate() {
            let (column, (first, varying)) = (&column[..rows], self.words[word]);
            let differing = vectorized(
                #[inline(always)]
                move || column.iter().fold(0, |bits, word| bits | (word ^ first)),
            );
            if differing & !varying != 0 && !self.widen(word, differing & !varying, max_bits) {
                *self = Self::new(0);
                return false;
            }
        }
        self.places.clear();
        self.places.resize(rows, 0);
        let (words, fields, places) = (&self.words[..], &self.fields[..], &mut self.places[..]);
        self.last_place = vectorized(
            #[inline(always)]
            move || {
                for &BitField { word, from, len, to } in fields {
                    let first = words[word].0;
                    let gather = |word: u64| (((word ^ first) >> from) as u32 & ((1 << len) - 1)) << to;
                    places.iter_mut().zip(&keys[word]).for_each(|(place, &word)| *place |= gather(word));
                }
                places.iter().fold(0, |last, &place| last.max(place))
            },
        );
        true
    }

    /// Puts more `bits` of a word above the others in a place. They were 0 in all earlier places, which
    /// therefore stay as they are.
    #[cold]
    fn widen(&mut self, word: usize, mut bits: u64, max_bits: u32) -> bool {
        let mut to = self.groups.len().ilog2();
        if to + bits.count_ones() > max_bits {
            return false;
        }
        self.words[word].1 |= bits;
        while bits != 0 {
            let from = bits.trailing_zeros();
            let len = (bits >> from).trailing_ones();
            match self.fields.last_mut() {
                Some(last) if (last.word, last.from + last.len) == (word, from) => last.len += len,
                _ => self.fields.push(BitField { word, from, len, to }),
            }
            bits ^= ((1 << len) - 1) << from;
            to += len;
        }
        // Fresh zeros take no memory until they are written.
        let mut wider = vec![0; 1 << to];
        let known = self.groups.iter().zip(&mut wider).filter(|(group, _)| **group != 0);
        known.for_each(|(group, wider)| *wider = *group);
        self.groups = wider;
        true
    }

    /// Fills `groups` for the batch that was located. `find` gives that of a row whose key is new here.
    #[inline]
    pub(crate) fn fill(&mut self, groups: &mut [u32], mut find: impl FnMut(usize) -> u32) {
        if self.last_place < self.own_places {
            return groups.copy_from_slice(&self.places);
        }
        let mut row = self.known(groups, 0);
        while let Some(group) = groups.get_mut(row) {
            *group = find(row);
            let place = self.places[row];
            self.groups[place as usize] = *group + 1;
            self.own_places += u32::from(place == self.own_places && place == *group);
            row = self.known(groups, row + 1);
        }
    }

    /// Fills `groups` from the row `first` up to the first whose group is unknown, and returns that row.
    #[inline(never)]
    fn known(&self, groups: &mut [u32], first: usize) -> usize {
        let known = &self.groups[..];
        for (row, (&place, group)) in self.places[first..].iter().zip(&mut groups[first..]).enumerate() {
            match known[place as usize].checked_sub(1) {
                Some(known) => *group = known,
                None => return first + row,
            }
        }
        groups.len()
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        size_of_val(&self.groups[..])
    }
}
