//! Some columns of the rows of a table that pass a filter. An update retracts the old row and gives the new one, unless
//! they are alike in those columns.

use foldhash::HashMap;
use keyfold_rows::Filter;
use keyfold_table::watch::FilterIndex;
use keyfold_table::{JournalBatch, ParsedRows, Result};

use super::table_columns::TableColumns;
use crate::operator::{Emit, Input, MemberChange, MemberId, Operator, Step, TableInput, inconsistent};
use crate::state::State;

pub(crate) struct Scan {
    /// Its place in [`Step::tables`].
    table: usize,
    filter: ScanFilter,
    reader: RowReader,
    is_loaded: bool,
}

pub(crate) enum ScanFilter {
    Shared(Filter),
    /// Each member has its own, and each row ends with its member.
    Own {
        /// The number of this scan among each member's filters.
        scan: usize,
        index: Box<FilterIndex<MemberId>>,
        places: HashMap<MemberId, usize>,
    },
}

struct RowReader {
    columns: TableColumns,
    /// Rows that have been parsed and not yet given, if any have been in this step.
    parsed: Option<ParsedRows>,
    roles: Vec<(Role, Option<MemberId>)>,
}

/// What a parsed row is in its change.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Removed,
    /// The next row takes its place.
    Replaced,
    Added,
}

impl ScanFilter {
    pub(crate) fn own(scan: usize) -> Self {
        Self::Own { scan, index: Box::default(), places: HashMap::default() }
    }
}

impl Scan {
    pub(crate) fn new(table: usize, filter: ScanFilter, columns: TableColumns) -> Self {
        let reader = RowReader { columns, parsed: None, roles: Vec::new() };
        Self { table, filter, reader, is_loaded: false }
    }
}

impl Operator for Scan {
    fn step(&mut self, step: &Step<'_>, emit: Emit<'_>) -> Result<()> {
        let Self { table, filter, reader, is_loaded } = self;
        match (&step.tables[*table], filter) {
            (TableInput::Snapshot(_), ScanFilter::Shared(_)) if std::mem::replace(is_loaded, true) => {}
            (TableInput::Snapshot(snapshot), ScanFilter::Shared(filter)) => {
                reader.columns.load(snapshot, filter, None, step, |row, _| emit(row, 1))?
            }
            (TableInput::Snapshot(snapshot), ScanFilter::Own { scan, index, places }) => {
                if let Some(&MemberChange { id, ref filters, weight }) = step.member {
                    match places.remove(&id) {
                        Some(place) => drop(index.remove(place)),
                        None => drop(places.insert(id, index.insert(&filters[*scan], false, id))),
                    }
                    reader
                        .columns
                        .load(snapshot, &filters[*scan], Some(id), step, |row, _| emit(row, weight))?;
                }
            }
            (TableInput::Batches(batches), ScanFilter::Shared(filter)) => {
                batches.iter().try_for_each(|batch| reader.follow(batch, Some(filter), None, step, emit))?;
            }
            (TableInput::Batches(batches), ScanFilter::Own { index, .. }) => {
                for batch in batches {
                    let mut outcome = Ok(());
                    index.deal(batch.changes().ok_or_else(inconsistent)?, |&mut id, share| {
                        if outcome.is_ok() {
                            outcome = reader.follow(&share.clone().into(), None, Some(id), step, emit);
                        }
                    });
                    outcome?;
                }
            }
            (TableInput::Keys(..), _) => return Err(inconsistent()),
        }
        reader.flush(emit)?;
        // An idle query keeps no buffers.
        (reader.parsed, reader.roles) = Default::default();
        Ok(())
    }

    fn parts(&mut self) -> (Vec<&mut Input>, Vec<&mut State>) {
        Default::default()
    }
}

impl RowReader {
    fn follow(
        &mut self,
        batch: &JournalBatch,
        filter: Option<&Filter>,
        member: Option<MemberId>,
        step: &Step<'_>,
        emit: Emit<'_>,
    ) -> Result<()> {
        for (key, rows) in batch.iter() {
            step.check_cancelled()?;
            let [old, new] =
                rows.map(|row| row.filter(|row| filter.is_none_or(|it| it.matches(key, row.value))));
            let old = old.map(|old| (old, if new.is_some() { Role::Replaced } else { Role::Removed }));
            for (row, role) in old.into_iter().chain(new.map(|new| (new, Role::Added))) {
                let parsed = self.parsed.get_or_insert_with(|| self.columns.parser());
                parsed.push(key, row.value, Some(row.map(drop)));
                self.roles.push((role, member));
            }
            if self.parsed.as_ref().is_some_and(ParsedRows::is_full) {
                self.flush(emit)?;
            }
        }
        Ok(())
    }

    fn flush(&mut self, emit: Emit<'_>) -> Result<()> {
        let Some(mut parsed) = self.parsed.take() else { return Ok(()) };
        parsed.finish();
        let (columns, mut roles) = (parsed.columns(), self.roles.iter().enumerate());
        while let Some((at, &(role, member))) = roles.next() {
            let row = self.columns.row(&columns, at, || parsed.key(at).into(), member);
            if role == Role::Replaced
                && row.iter().zip(&columns).all(|(old, column)| *old == column.value(at + 1))
            {
                roles.next();
            } else {
                emit(&row, if role == Role::Added { 1 } else { -1 })?;
            }
        }
        drop(columns);
        parsed.clear();
        self.roles.clear();
        self.parsed = Some(parsed);
        Ok(())
    }
}
