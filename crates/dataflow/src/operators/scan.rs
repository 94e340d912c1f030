//! Some columns of the rows of a table that pass a filter. An update retracts the old row and gives the new one, unless
//! they are alike in those columns.

use base64::prelude::{BASE64_STANDARD, Engine};
use keyfold_rows::{Column, Filter, Value};
use keyfold_table::{JournalBatch, ParsedRows, Result, ScanColumn, Snapshot};
use keyfold_view::Source;

use crate::operator::{Emit, Operator, Step, TableChange};
use crate::row::Row;

pub(crate) struct Scan {
    /// Its place in [`Step::tables`].
    table: usize,
    /// It has no snapshot.
    source: Source,
    filter: Filter,
    columns: Vec<ScanColumn>,
    /// Whether the last column is the row's identity: its key as text, or else as `{"base64":"…"}`.
    has_identity: bool,
}

/// What a parsed row is in its change.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Removed,
    /// The next row takes its place.
    Replaced,
    Added,
}

impl Scan {
    pub(crate) fn new(
        table: usize,
        source: Source,
        filter: Filter,
        mut columns: Vec<ScanColumn>,
        has_identity: bool,
    ) -> Self {
        columns.extend(has_identity.then_some(ScanColumn::Key));
        Self { table, source: source.at(None), filter, columns, has_identity }
    }

    fn load(&self, snapshot: &Snapshot, emit: Emit<'_>) -> Result<()> {
        self.source.clone().at(Some(snapshot.clone())).scan_table(&self.filter, &self.columns, &mut |batch| {
            (0..batch.len).try_for_each(|at| emit(&self.row(batch.columns, at, || (batch.key)(at)), 1))
        })
    }

    fn follow(&self, batches: &[JournalBatch], step: &Step<'_>, emit: Emit<'_>) -> Result<()> {
        let (mut parsed, mut roles) = (None, Vec::new());
        for (key, rows) in batches.iter().flat_map(JournalBatch::iter) {
            step.check_cancelled()?;
            let [old, new] = rows.map(|row| row.filter(|row| self.filter.matches(key, row.value)));
            let old = old.map(|old| (old, if new.is_some() { Role::Replaced } else { Role::Removed }));
            for (row, role) in old.into_iter().chain(new.map(|new| (new, Role::Added))) {
                let parsed = parsed.get_or_insert_with(|| ParsedRows::new(&self.columns));
                parsed.push(key, row.value, Some(row.map(drop)));
                roles.push(role);
                if role != Role::Replaced && parsed.is_full() {
                    self.flush(parsed, &mut roles, emit)?;
                }
            }
        }
        parsed.map_or(Ok(()), |mut parsed| self.flush(&mut parsed, &mut roles, emit))
    }

    fn flush(&self, parsed: &mut ParsedRows, roles: &mut Vec<Role>, emit: Emit<'_>) -> Result<()> {
        parsed.finish();
        {
            let columns = parsed.columns();
            let row = |at| self.row(&columns, at, || parsed.key(at).into());
            let mut roles = roles.drain(..).enumerate();
            while let Some((at, role)) = roles.next() {
                let row_here = row(at);
                if role == Role::Replaced
                    && row_here.iter().zip(&columns).all(|(old, column)| *old == column.value(at + 1))
                {
                    roles.next();
                } else {
                    emit(&row_here, if role == Role::Added { 1 } else { -1 })?;
                }
            }
        }
        parsed.clear();
        Ok(())
    }

    #[inline]
    fn row<'a>(&self, columns: &[Column<'a>], at: usize, key: impl FnOnce() -> Vec<u8>) -> Row<'a> {
        let mut row = Row::from_iter(columns.iter().map(|column| column.value(at)));
        if let Some(identity) = row.last_mut().filter(|last| self.has_identity && last.is_null()) {
            *identity = Value::Json(format!(r#"{{"base64":"{}"}}"#, BASE64_STANDARD.encode(key())).into());
        }
        row
    }
}

impl Operator for Scan {
    fn step(&mut self, step: &Step<'_>, emit: Emit<'_>) -> Result<()> {
        match &step.tables[self.table] {
            TableChange::Load(snapshot) => self.load(snapshot, emit),
            TableChange::Batches(batches) => self.follow(batches, step, emit),
        }
    }
}
