//! What queries have learnt about the rows of one state of a table.

use std::collections::HashMap;
use std::hash::Hash;

use keyfold_rows::sql::DateSample;
use keyfold_rows::{Filter, Kinds};

/// The most answers of one sort that are kept.
const MOST_ANSWERS: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct Statistics {
    pub(crate) fields: Option<Vec<String>>,
    pub(crate) has_only_text_keys: Option<bool>,
    /// All the kinds that a field has.
    pub(crate) kinds: Answers<String, Kinds>,
    pub(crate) dates: Answers<String, DateSample>,
    pub(crate) distinct: Answers<String, f64>,
    pub(crate) matches: Answers<Filter, f64>,
}

/// A cache that starts again when it is full.
#[derive(Debug, Default)]
pub(crate) struct Answers<K, V>(HashMap<K, V>);

impl<K: Hash + Eq, V: Clone> Answers<K, V> {
    pub(crate) fn get(&self, question: &K) -> Option<V> {
        self.0.get(question).cloned()
    }

    pub(crate) fn keep(&mut self, question: K, answer: V) -> V {
        if self.0.len() == MOST_ANSWERS {
            self.0.clear();
        }
        self.0.insert(question, answer.clone());
        answer
    }
}
