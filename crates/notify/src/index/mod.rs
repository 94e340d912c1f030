//! Finds the predicates that a row matches without testing each one.

mod operands;
mod prefixes;
mod substrings;

use keyfold_wire::Predicate;

pub(crate) use self::operands::Slot;
use self::operands::{Members, Operands};
use self::prefixes::Prefixes;
use self::substrings::Substrings;

/// Predicates by kind. Adding and removing take amortised constant time.
#[derive(Default)]
pub(crate) struct PredicateIndex {
    all: Members,
    keys: Operands,
    prefixes: Prefixes,
    values: Operands,
    substrings: Substrings,
    /// Where each slot is among its `Members`, so that leaving needs no search.
    places: Vec<u32>,
}

impl PredicateIndex {
    pub(crate) fn insert(&mut self, slot: Slot, predicate: &Predicate) {
        let members = self.members(predicate);
        let place = members.len() as u32;
        members.push(slot);
        self.places.resize(self.places.len().max(slot as usize + 1), 0);
        self.places[slot as usize] = place;
    }

    /// Undoes [`insert`](Self::insert), given the same arguments.
    pub(crate) fn remove(&mut self, slot: Slot, predicate: &Predicate) {
        let place = self.places[slot as usize];
        let members = self.members(predicate);
        members.swap_remove(place as usize);
        let (moved, emptied) = (members.get(place as usize).copied(), members.is_empty());
        if let Some(moved) = moved {
            self.places[moved as usize] = place;
        }
        if emptied {
            match predicate {
                Predicate::All => self.all = Members::new(),
                Predicate::KeyEquals(key) => self.keys.remove(key.as_bytes()),
                Predicate::KeyStartsWith(prefix) => self.prefixes.remove(prefix.as_bytes()),
                Predicate::ValueEquals(value) => self.values.remove(value.as_bytes()),
                Predicate::ValueContains(text) => self.substrings.remove(text.as_bytes()),
            }
        }
    }

    /// Gives `found` the predicates that hold for `key` whatever the value, each once.
    #[inline]
    pub(crate) fn find_by_key(&self, key: &[u8], mut found: impl FnMut(&[Slot])) {
        found(&self.all);
        found(self.keys.get(key));
        self.prefixes.find(key, found);
    }

    /// Gives `found` the tests of a value that hold for `value`, each once.
    #[inline]
    pub(crate) fn find_by_value(&self, value: &[u8], mut found: impl FnMut(&[Slot])) {
        found(self.values.get(value));
        self.substrings.find(value, found);
    }

    /// Whether any predicate tests a value.
    #[inline]
    pub(crate) fn tests_values(&self) -> bool {
        !self.values.is_empty() || !self.substrings.operands().is_empty()
    }

    /// Every predicate that tests a value.
    pub(crate) fn value_tests(&self) -> impl Iterator<Item = &[Slot]> {
        self.values.iter().chain(self.substrings.operands().iter()).map(|(_, members)| members)
    }

    fn members(&mut self, predicate: &Predicate) -> &mut Members {
        match predicate {
            Predicate::All => &mut self.all,
            Predicate::KeyEquals(key) => self.keys.entry(key.as_bytes()),
            Predicate::KeyStartsWith(prefix) => self.prefixes.entry(prefix.as_bytes()),
            Predicate::ValueEquals(value) => self.values.entry(value.as_bytes()),
            Predicate::ValueContains(text) => self.substrings.entry(text.as_bytes()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use quickcheck::{Gen, QuickCheck};

    use super::*;

    /// Text of two letters, so that operands overlap and repeat; up to `max_len` of them.
    fn text(seed: u64, max_len: u64) -> String {
        let bits = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (0..(bits >> 56) % (max_len + 1)).map(|at| if bits >> at & 3 == 0 { '\0' } else { 'a' }).collect()
    }

    #[test]
    fn the_index_finds_what_testing_each_predicate_finds() {
        fn holds(steps: Vec<(u8, u8, u64)>) {
            let (mut index, mut model) = (PredicateIndex::default(), BTreeMap::new());
            for (slot, kind, seed) in steps {
                let (slot, operand) = (Slot::from(slot % 96), text(seed, 18));
                if let Some(predicate) = model.remove(&slot) {
                    index.remove(slot, &predicate);
                } else {
                    let predicate = match kind % 8 {
                        0 => Ok(Predicate::All),
                        1 => Predicate::key_equals(&operand),
                        2 => Predicate::value_equals(&operand),
                        3 | 4 => Predicate::key_starts_with(&operand),
                        _ => Predicate::value_contains(&operand),
                    };
                    index.insert(slot, model.entry(slot).or_insert(predicate.unwrap()));
                }
                for row in [text(seed ^ 1, 40), operand] {
                    let (row, mut found) = (row.as_bytes(), Vec::new());
                    index.find_by_key(row, |slots| found.extend_from_slice(slots));
                    index.find_by_value(row, |slots| found.extend_from_slice(slots));
                    found.sort();
                    let matching = model.iter().filter(|(_, predicate)| predicate.matches(row, Some(row)));
                    assert_eq!(found, matching.map(|(&slot, _)| slot).collect::<Vec<_>>());
                }
            }
            model.iter().for_each(|(&slot, predicate)| index.remove(slot, predicate));
            assert!(!index.tests_values());
        }
        QuickCheck::new().rng(Gen::from_size_and_seed(400, 2)).tests(60).quickcheck(holds as fn(_));
    }
}
