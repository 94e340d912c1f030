//! Sorting within the memory budget.

use std::collections::BinaryHeap;
use std::path::PathBuf;

use keyfold_index::{Cursor, Direction, Sorter};
use keyfold_runtime::{Budget, Reservation, Share};

use crate::Result;

/// A sort asks for this much however short memory is.
const LEAST_MEMORY: usize = 64 << 10;
const MOST_MEMORY: usize = 64 << 20;
/// What a pair costs in a heap, beside its bytes.
const PAIR_OVERHEAD: usize = 64;
/// The most that a sort with a limit holds in its heap.
const MOST_IN_HEAP: usize = 1 << 20;
/// The same with no limit, where a heap saves only the cost of starting a [`Sorter`].
const FEW_IN_HEAP: usize = 4 << 10;

const SORTING: &str = "sorting the rows of a scan";

/// A [`Sorter`] whose memory counts against the share of queries.
pub(super) struct MeteredSorter {
    sorter: Sorter,
    memory: Reservation,
}

impl MeteredSorter {
    /// It holds up to `most` bytes, or less if the budget is short, and spills the rest into `folder`.
    pub(super) fn new(budget: &Budget, most: usize, folder: PathBuf) -> Self {
        let bytes = (budget.free(Share::Queries) / 4).min(most).clamp(LEAST_MEMORY, MOST_MEMORY);
        Self { sorter: Sorter::new(bytes, folder), memory: budget.reservation(Share::Queries) }
    }

    #[inline]
    pub(super) fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.sorter.push(key, value)?;
        if self.sorter.heap_bytes() > self.memory.bytes() {
            self.memory.resize(self.sorter.heap_bytes());
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Result<(Cursor, Reservation)> {
        Ok((self.sorter.finish()?, self.memory))
    }
}

/// Sorts payloads by their positions, either way. With a small limit it keeps only those that come first.
pub(super) struct Sort {
    direction: Direction,
    limit: Option<u64>,
    /// The last in order is on top. It is left empty once there is a `sorter`.
    heap: BinaryHeap<(Vec<u8>, Vec<u8>)>,
    heap_bytes: usize,
    /// For the heap, once it holds more than a few pairs.
    memory: Reservation,
    sorter: Option<MeteredSorter>,
    key: Vec<u8>,
}

impl Sort {
    pub(super) fn new(budget: &Budget, direction: Direction, limit: Option<u64>) -> Self {
        let (heap, key) = Default::default();
        let memory = budget.reservation(Share::Queries);
        Self { memory, direction, limit, heap, heap_bytes: 0, sorter: None, key }
    }

    pub(super) fn push(&mut self, position: &[u8], payload: &[u8]) -> Result<()> {
        let key = match self.direction {
            Direction::Forward => position,
            Direction::Reverse => inverted(position, &mut self.key),
        };
        if let Some(sorter) = &mut self.sorter {
            return sorter.push(key, payload);
        }
        if self.limit == Some(self.heap.len() as u64) {
            if self.heap.peek().is_none_or(|(last, _)| **last <= *key) {
                return Ok(());
            }
            let (key, payload) = self.heap.pop().unwrap_or_default();
            self.heap_bytes -= key.len() + payload.len() + PAIR_OVERHEAD;
        }
        self.heap_bytes += key.len() + payload.len() + PAIR_OVERHEAD;
        self.heap.push((key.into(), payload.into()));
        if self.heap_bytes <= FEW_IN_HEAP {
            return Ok(());
        }
        let may_stay = self.limit.is_some() && self.heap_bytes <= MOST_IN_HEAP;
        if !may_stay || self.memory.try_resize(self.heap_bytes, SORTING).is_err() {
            self.memory.resize(0);
            let mut sorter = MeteredSorter::new(self.memory.budget(), MOST_MEMORY, std::env::temp_dir());
            // It can be refused only now. Later it spills at the size that it was given.
            sorter.memory.try_resize(LEAST_MEMORY, SORTING)?;
            let sorter = self.sorter.insert(sorter);
            std::mem::take(&mut self.heap).iter().try_for_each(|(key, payload)| sorter.push(key, payload))?;
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Result<Sorted> {
        Ok(match self.sorter {
            Some(sorter) => sorter.finish().map(|(cursor, _memory)| Sorted::Many { cursor, _memory })?,
            None => Sorted::Few { pairs: self.heap.into_sorted_vec(), passed: 0, _memory: self.memory },
        })
    }
}

/// Bytes that sort the other way, even where one position is a prefix of another.
fn inverted<'a>(position: &[u8], out: &'a mut Vec<u8>) -> &'a [u8] {
    out.clear();
    for &byte in position {
        out.push(!byte);
        if byte == 0 {
            out.push(0);
        }
    }
    out.extend([u8::MAX, 1]);
    out
}

/// The payloads of a [`Sort`], in order.
pub(super) enum Sorted {
    Few { pairs: Vec<(Vec<u8>, Vec<u8>)>, passed: usize, _memory: Reservation },
    Many { cursor: Cursor, _memory: Reservation },
}

impl Sorted {
    /// Moves to the next payload, and says whether there is one.
    pub(super) fn advance(&mut self) -> Result<bool> {
        match self {
            Self::Few { pairs, passed, .. } => {
                *passed += 1;
                Ok(*passed <= pairs.len())
            }
            Self::Many { cursor, .. } => Ok(cursor.advance()?),
        }
    }

    pub(super) fn payload(&self) -> &[u8] {
        match self {
            Self::Few { pairs, passed, .. } => &pairs[passed - 1].1,
            Self::Many { cursor, .. } => cursor.value().unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use quickcheck::{Gen, QuickCheck};

    use super::*;

    /// Few kinds of byte make positions that are prefixes of each other. Padding overflows the heap.
    fn agrees(positions: Vec<Vec<u8>>, is_reverse: bool, limit: Option<u8>, padding: u16) -> bool {
        let simplify = |bytes: &Vec<u8>| {
            bytes.iter().take(bytes.len() % 5).map(|byte| [0, 1, 255][usize::from(byte % 3)]).collect()
        };
        let mut positions: Vec<Vec<u8>> = positions.iter().map(simplify).collect();
        let direction = if is_reverse { Direction::Reverse } else { Direction::Forward };
        let limit = limit.map(|limit| u64::from(limit % 40));
        let payload = |position: &Vec<u8>| [position.clone(), vec![7; usize::from(padding)]].concat();
        let mut sort = Sort::new(&Budget::new(2 << 20), direction, limit);
        positions.iter().for_each(|position| sort.push(position, &payload(position)).unwrap());
        positions.sort_by(|a, b| if is_reverse { b.cmp(a) } else { a.cmp(b) });
        let mut sorted = sort.finish().unwrap();
        let mut first = positions.iter().take(limit.map_or(usize::MAX, |limit| limit as usize));
        first.all(|position| sorted.advance().unwrap() && sorted.payload() == payload(position))
            && (limit.is_some() || !sorted.advance().unwrap())
    }

    #[test]
    fn a_sort_is_refused_when_the_budget_has_no_room() {
        let budget = Budget::new(1 << 20);
        let _taken = budget.reserve(Share::Queries, budget.limit(Share::Queries), "another query").unwrap();
        let mut sort = Sort::new(&budget, Direction::Forward, Some(1000));
        let refusal = (0..1000_u32).try_for_each(|number| sort.push(&number.to_be_bytes(), b"")).unwrap_err();
        assert!(refusal.kind() == crate::ErrorKind::Limit && refusal.to_string().contains(SORTING));
    }

    #[test]
    fn a_sort_agrees_with_a_sorted_list() {
        QuickCheck::new()
            .rng(Gen::from_size_and_seed(60, 1))
            .tests(200)
            .quickcheck(agrees as fn(_, _, _, _) -> bool);
    }
}
