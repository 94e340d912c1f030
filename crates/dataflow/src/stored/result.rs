//! The rows of a stored view, and how they differ from those of its log.

use keyfold_index::{Direction, KeyRange};
use keyfold_log::MAX_KEY_LEN;
use keyfold_runtime::{Budget, check_cancelled};
use keyfold_table::Result;

use crate::operator::inconsistent;
use crate::state::State;

pub(super) struct StoredResult {
    /// As the view's table is to have them.
    pub(super) rows: State,
    /// What the log has for some keys. No value is empty, so that stands for no row.
    logged: State,
    /// Whether the log has no row for the other keys. Otherwise it has the same as `rows`.
    is_rest_absent: bool,
    budget: Budget,
}

impl StoredResult {
    pub(super) fn new(budget: &Budget) -> Self {
        let (rows, logged) = (State::new(budget), State::new(budget));
        Self { rows, logged, is_rest_absent: true, budget: budget.clone() }
    }

    pub(super) fn change(&mut self, key: &[u8], value: &[u8], weight: i64) -> Result<()> {
        if key.len() > MAX_KEY_LEN {
            let short = format!(r#"{{"hash":"{:032x}"}}"#, xxhash_rust::xxh3::xxh3_128(key));
            return self.change(short.as_bytes(), value, weight);
        }
        let old = self.rows.get(key)?;
        if !self.is_rest_absent && self.logged.get(key)?.is_none() {
            self.logged.put(key, old.unwrap_or_default())?;
        }
        match (weight, old) {
            (1, None) => self.rows.put(key, value),
            (-1, Some(_)) => self.rows.remove(key),
            _ => Err(inconsistent()),
        }
    }

    /// Takes note of a record that another process has logged.
    pub(super) fn note_logged(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        self.logged.put(key, value.unwrap_or_default())
    }

    /// Takes note that the log has no rows, or else that it has just these.
    pub(super) fn note_log(&mut self, is_empty: bool) {
        if !self.logged.is_empty() {
            self.logged = State::new(&self.budget);
        }
        self.is_rest_absent = is_empty;
    }

    /// Gives `visit` each record that the log lacks, until it returns false. It says whether it gave them all.
    pub(super) fn for_each_difference<E: From<keyfold_table::Error>>(
        &self,
        mut visit: impl FnMut(&[u8], Option<&[u8]>) -> Result<bool, E>,
    ) -> Result<bool, E> {
        let (all, check) = (KeyRange::all(), || check_cancelled().map_err(keyfold_table::Error::from));
        let mut logged = self.logged.cursor(&all, Direction::Forward);
        while logged.advance()? {
            check()?;
            let row = self.rows.get(logged.key())?;
            if row.unwrap_or_default() != logged.value() && !visit(logged.key(), row)? {
                return Ok(false);
            }
        }
        if self.is_rest_absent {
            let mut rows = self.rows.cursor(&all, Direction::Forward);
            while rows.advance()? {
                check()?;
                if self.logged.get(rows.key())?.is_none() && !visit(rows.key(), Some(rows.value()))? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}
