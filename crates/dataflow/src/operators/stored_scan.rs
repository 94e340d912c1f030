//! A scan that keeps a copy of its rows, and so needs to be told only which keys were written.
//!
//! A table's log does not say what a write replaced, and by the time that a stored view is next read, nothing else does.

use keyfold_index::{Direction, KeyRange};
use keyfold_rows::{Filter, Value};
use keyfold_runtime::Budget;
use keyfold_table::{ParsedRows, Result, Snapshot};

use super::table_columns::TableColumns;
use crate::operator::{Emit, Input, Operator, Step, TableInput, inconsistent};
use crate::row::{put_cells, take_cells};
use crate::state::State;

pub(crate) struct StoredScan {
    /// Its place in [`Step::tables`].
    table: usize,
    filter: Filter,
    columns: TableColumns,
    /// The cells of each row that it has given, by the row's key.
    given: State,
}

impl StoredScan {
    pub(crate) fn new(table: usize, filter: Filter, columns: TableColumns, budget: &Budget) -> Self {
        Self { table, filter, columns, given: State::new(budget) }
    }

    fn follow(&mut self, snapshot: &Snapshot, keys: &State, step: &Step<'_>, emit: Emit<'_>) -> Result<()> {
        let (mut keys, mut parsed) =
            (keys.cursor(&KeyRange::all(), Direction::Forward), self.columns.parser());
        while keys.advance()? {
            step.check_cancelled()?;
            let key = keys.key();
            match snapshot.get(key)?.filter(|row| self.filter.matches(key, &row.value)) {
                Some(row) => parsed.push(key, &row.value, Some(row.lend().map(drop))),
                None => {
                    if let Some(old) = self.given.get(key)? {
                        emit(&take_cells(old)?, -1)?;
                        self.given.remove(key)?;
                    }
                }
            }
            if parsed.is_full() {
                self.flush(&mut parsed, emit)?;
            }
        }
        self.flush(&mut parsed, emit)
    }

    fn flush(&mut self, parsed: &mut ParsedRows, emit: Emit<'_>) -> Result<()> {
        parsed.finish();
        let (columns, mut cells) = (parsed.columns(), Vec::new());
        for (at, key) in parsed.keys().enumerate() {
            let row = self.columns.row(&columns, at, || key.into(), None);
            match self.given.get(key)? {
                Some(old) if old == encoded(&row, &mut cells) => continue,
                Some(old) => emit(&take_cells(old)?, -1)?,
                None => {}
            }
            self.given.put(key, encoded(&row, &mut cells))?;
            emit(&row, 1)?;
        }
        drop(columns);
        parsed.clear();
        Ok(())
    }
}

fn encoded<'a>(row: &[Value<'_>], buffer: &'a mut Vec<u8>) -> &'a [u8] {
    buffer.clear();
    put_cells(buffer, row);
    buffer
}

impl Operator for StoredScan {
    fn step(&mut self, step: &Step<'_>, emit: Emit<'_>) -> Result<()> {
        let mut cells = Vec::new();
        match &step.tables[self.table] {
            TableInput::Snapshot(snapshot) => {
                self.columns.load(snapshot, &self.filter, None, step, |row, key| {
                    self.given.put(&key(), encoded(row, &mut cells))?;
                    emit(row, 1)
                })
            }
            TableInput::Keys(_, keys) if keys.is_empty() => Ok(()),
            TableInput::Keys(snapshot, keys) => self.follow(snapshot, keys, step, emit),
            TableInput::Batches(_) => Err(inconsistent()),
        }
    }

    fn parts(&mut self) -> (Vec<&mut Input>, Vec<&mut State>) {
        (Vec::new(), vec![&mut self.given])
    }
}
