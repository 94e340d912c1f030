//! A transaction over both tables, beside the same done on maps.

use std::collections::BTreeSet;

use keyfold::{Positions, Result, Store};

use super::TABLES;
use super::naive::{Reading, Row, list, text};
use super::observer::State;
use crate::fuzz::choices::Choices;

pub(super) struct Transaction {
    real: keyfold::Transaction,
    /// The tables as it began with them.
    snapshot: State,
    /// Each with its table. `None` is a delete.
    writes: Vec<(usize, String, Option<String>)>,
    /// The keys that it has read or written.
    keys: [BTreeSet<String>; 2],
    scans: Vec<(usize, Reading)>,
}

impl Transaction {
    /// Begins one on tables that hold `state`, and reads and writes in it.
    pub(super) fn choose(store: &Store, state: State, choices: &mut Choices<'_>) -> Self {
        let (real, (writes, keys, scans)) = (store.begin(&TABLES).unwrap(), Default::default());
        let mut transaction = Self { real, snapshot: state, writes, keys, scans };
        (0..2 + choices.below(6)).for_each(|step| transaction.step(step % 2, choices));
        transaction
    }

    fn step(&mut self, table: usize, choices: &mut Choices<'_>) {
        let (name, row, seen) =
            (TABLES[table], Row::choose(choices), &self.applied_to(&self.snapshot)[table]);
        match choices.below(6) {
            0..=2 => {
                self.real.put(name, &row.key, row.json()).unwrap();
                self.writes.push((table, row.key.clone(), Some(row.json())));
            }
            3 => {
                self.real.delete(name, &row.key).unwrap();
                self.writes.push((table, row.key.clone(), None));
            }
            4 => assert_eq!(self.real.get(name, &row.key).unwrap().map(text).as_ref(), seen.get(&row.key)),
            _ => {
                // With a limit, just which rows the commit checks depends on how far the scan read ahead.
                let reading = Reading::choose(choices).unlimited();
                assert_eq!(list(self.real.scan(name, reading.scan()).unwrap()), reading.of(seen));
                return self.scans.push((table, reading));
            }
        }
        self.keys[table].insert(row.key);
    }

    /// `state`, with its writes.
    pub(super) fn applied_to(&self, state: &State) -> State {
        let mut state = state.clone();
        for (table, key, value) in self.writes.iter().cloned() {
            match value {
                Some(value) => state[table].insert(key, value),
                None => state[table].remove(&key),
            };
        }
        state
    }

    /// Whether it must fail, if another writer has put `key` in the first table, and left the tables with `state`.
    pub(super) fn conflicts_with(&self, key: &str, state: &State) -> bool {
        let has_changed = |(table, reading): &(usize, Reading)| {
            reading.of(&self.snapshot[*table]) != reading.of(&state[*table])
        };
        !self.writes.is_empty() && (self.keys[0].contains(key) || self.scans.iter().any(has_changed))
    }

    pub(super) fn commit(self) -> Result<Positions> {
        self.real.commit()
    }
}
