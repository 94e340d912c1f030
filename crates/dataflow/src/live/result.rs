//! A query's result, as JSON rows by key, and what each commit changes in it.

use std::sync::Arc;

use keyfold_index::{Direction, KeyRange};
use keyfold_log::Position;
use keyfold_rows::{Filter, Value};
use keyfold_runtime::{Budget, Share};
use keyfold_table::watch::Version;
use keyfold_table::{Change, Changes, ChangesBuilder, Pair, Result, RowSource, Rows};

use crate::operator::inconsistent;
use crate::shape::ResultShape;
use crate::state::{State, StateCursor, StateSnapshot, numbers};

/// A larger commit is not queued. Each subscriber works it out from two versions as it reads.
const MOST_COMMIT_BYTES: usize = 16 << 20;

pub(super) struct ResultTable {
    /// A key is the JSON array of a row's identity.
    rows: State,
    /// Each key after its row's sort key, with the length of that. It is empty if there is no order.
    by_order: State,
    /// The keys that have been written since the last commit, unless they are too many or there has been none.
    touched: Option<Vec<Box<[u8]>>>,
    touched_bytes: usize,
    most_bytes: usize,
    last: Option<Arc<ResultVersion>>,
}

pub(super) struct ResultCommit {
    pub(super) version: Arc<ResultVersion>,
    /// Since the last, unless they are too large or there is none.
    pub(super) changes: Option<Changes>,
}

/// The result as of one commit.
pub(super) struct ResultVersion {
    position: Position,
    rows: StateSnapshot,
    by_order: Option<StateSnapshot>,
}

impl ResultTable {
    pub(super) fn new(budget: &Budget) -> Self {
        let most_bytes = MOST_COMMIT_BYTES.min(budget.limit(Share::Readers) / 8);
        Self {
            rows: State::new(budget),
            by_order: State::new(budget),
            touched: None,
            touched_bytes: 0,
            most_bytes,
            last: None,
        }
    }

    pub(super) fn change(&mut self, shape: &mut ResultShape, row: &[Value<'_>], weight: i64) -> Result<()> {
        let (sortable, key_start, json) = shape.write(row, weight > 0);
        let key = &sortable[key_start..];
        match (weight, self.rows.get(key)?) {
            (1, None) => self.rows.put(key, json)?,
            (-1, Some(_)) => self.rows.remove(key)?,
            _ => return Err(inconsistent()),
        }
        match weight {
            _ if key_start == 0 => {}
            1 => self.by_order.put_numbers(sortable, [key_start as i64])?,
            _ => self.by_order.remove(sortable)?,
        }
        if let Some(touched) =
            self.touched.as_mut().filter(|keys| keys.last().is_none_or(|last| **last != *key))
        {
            touched.push(key.into());
            self.touched_bytes += key.len() + size_of::<Box<[u8]>>();
            self.touched.take_if(|_| self.touched_bytes > self.most_bytes);
        }
        Ok(())
    }

    pub(super) fn commit(&mut self, shape: &ResultShape, position: Position) -> Result<ResultCommit> {
        let by_order = shape.is_ordered().then(|| self.by_order.snapshot());
        let version = Arc::new(ResultVersion { position, rows: self.rows.snapshot(), by_order });
        self.touched_bytes = 0;
        let changes = match self.touched.replace(Vec::new()).zip(self.last.replace(Arc::clone(&version))) {
            Some((keys, last)) => self.changes_since(&last, keys)?,
            None => None,
        };
        Ok(ResultCommit { version, changes })
    }

    fn changes_since(&self, last: &ResultVersion, mut keys: Vec<Box<[u8]>>) -> Result<Option<Changes>> {
        keys.sort_unstable();
        keys.dedup();
        let mut changes = ChangesBuilder::default();
        for key in &keys {
            if let Some(change) = Change::between(key, last.rows.get(key)?, self.rows.get(key)?) {
                changes.push(change);
            }
            if changes.byte_len() > self.most_bytes {
                return Ok(None);
            }
        }
        Ok(Some(changes.finish()))
    }
}

impl Version for ResultVersion {
    fn position(&self) -> &Position {
        &self.position
    }

    fn rows_by_key(&self, _: &Filter) -> Result<Rows> {
        Ok(Rows::new(ResultRows {
            cursor: self.rows.cursor(&KeyRange::all(), Direction::Forward),
            rows: None,
        }))
    }

    fn rows(&self, filter: &Filter) -> Result<Rows> {
        let Some(by_order) = &self.by_order else { return self.rows_by_key(filter) };
        let cursor = by_order.cursor(&KeyRange::all(), Direction::Forward);
        Ok(Rows::new(ResultRows { cursor, rows: Some(self.rows.clone()) }))
    }

    fn cost(&self) -> (usize, u64) {
        (self.by_order.iter().chain([&self.rows]).map(StateSnapshot::heap_bytes).sum(), 0)
    }
}

struct ResultRows {
    cursor: StateCursor,
    /// Where to look each row up, if the cursor walks their order.
    rows: Option<StateSnapshot>,
}

impl RowSource for ResultRows {
    fn next_row(&mut self) -> Result<Option<Pair<'_>>> {
        if !self.cursor.advance()? {
            return Ok(None);
        }
        let (key, value) = (self.cursor.key(), self.cursor.value());
        let Some(rows) = &self.rows else { return Ok(Some((key, value))) };
        let key = &key[numbers::<1>(value)?[0] as usize..];
        Ok(Some((key, rows.get(key)?.ok_or_else(inconsistent)?)))
    }
}
