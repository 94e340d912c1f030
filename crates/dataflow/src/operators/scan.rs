//! Some columns of the rows of a table that pass a filter. An update retracts the old row and gives the new one, unless
//! they are alike in those columns.

use foldhash::HashMap;
use keyfold_rows::{Filter, Value};
use keyfold_runtime::map_ahead;
use keyfold_table::watch::FilterIndex;
use keyfold_table::{JournalBatch, Result, RowChange, RowParser};

use super::table_columns::TableColumns;
use crate::operator::{Emit, Input, MemberChange, MemberId, Operator, Step, TableInput, inconsistent};
use crate::state::State;

/// Changes are parsed this many at a time, on spare cores if there are many.
const PART_CHANGES: usize = 256;
/// About so many cells may wait for a slow operator above, outside the budget.
const MOST_CELLS_AHEAD: usize = 32 << 10;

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
    parser: RowParser,
}

/// Rows of one width, end to end, and the weight of each.
struct WeightedRows<'a> {
    cells: Vec<Value<'a>>,
    weights: Vec<i64>,
}

impl ScanFilter {
    pub(crate) fn own(scan: usize) -> Self {
        Self::Own { scan, index: Box::default(), places: HashMap::default() }
    }
}

impl Scan {
    pub(crate) fn new(table: usize, filter: ScanFilter, columns: TableColumns) -> Self {
        let parser = match &filter {
            ScanFilter::Shared(filter) => columns.row_parser(filter),
            ScanFilter::Own { .. } => columns.row_parser(&Filter::all()),
        };
        let reader = RowReader { columns, parser };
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
            (TableInput::Batches(batches), ScanFilter::Shared(_)) => {
                batches.iter().try_for_each(|batch| reader.follow(batch, None, step, emit))?;
            }
            (TableInput::Batches(batches), ScanFilter::Own { index, .. }) => {
                for batch in batches {
                    let mut outcome = Ok(());
                    index.deal(batch.changes().ok_or_else(inconsistent)?, |&mut id, share| {
                        if outcome.is_ok() {
                            outcome = reader.follow(&share.clone().into(), Some(id), step, emit);
                        }
                    });
                    outcome?;
                }
            }
            (TableInput::Keys(..), _) => return Err(inconsistent()),
        }
        Ok(())
    }

    fn parts(&mut self) -> (Vec<&mut Input>, Vec<&mut State>) {
        Default::default()
    }
}

impl RowReader {
    fn follow(
        &self,
        batch: &JournalBatch,
        member: Option<MemberId>,
        step: &Step<'_>,
        emit: Emit<'_>,
    ) -> Result<()> {
        let mut give = |(WeightedRows { cells, weights }, changes): (WeightedRows<'_>, usize)| {
            (0..changes).try_for_each(|_| step.check_cancelled())?;
            let width = cells.len() / weights.len().max(1);
            weights
                .iter()
                .enumerate()
                .try_for_each(|(at, &weight)| emit(&cells[at * width..][..width], weight))
        };
        let mut changes = batch.iter();
        if batch.change_count() <= PART_CHANGES {
            return give((self.parse(changes, batch.change_count(), member), batch.change_count()));
        }
        let window = (MOST_CELLS_AHEAD / self.columns.width().max(4)).max(PART_CHANGES);
        loop {
            let some = Vec::from_iter(changes.by_ref().take(window));
            if some.is_empty() {
                return Ok(());
            }
            let parse = |part: &&[_]| (self.parse(part.iter().copied(), part.len(), member), part.len());
            map_ahead(&Vec::from_iter(some.chunks(PART_CHANGES)), parse, &mut give)?;
        }
    }

    fn parse<'a>(
        &self,
        changes: impl Iterator<Item = RowChange<'a>>,
        count: usize,
        member: Option<MemberId>,
    ) -> WeightedRows<'a> {
        let (mut cells, mut weights) = (Vec::with_capacity(4 * count), Vec::with_capacity(count));
        for (key, rows) in changes {
            let (start, rows_before) = (cells.len(), weights.len());
            for (row, weight) in rows.into_iter().zip([-1, 1]) {
                if row.is_some_and(|row| self.parser.parse(key, row, &mut cells)) {
                    self.columns.mend_identity(&mut cells, || key.into());
                    cells.extend(member.map(Value::from));
                    weights.push(weight);
                }
            }
            let (old, new) = cells[start..].split_at((cells.len() - start) / 2);
            if weights.len() == rows_before + 2 && old == new {
                cells.truncate(start);
                weights.truncate(rows_before);
            }
        }
        WeightedRows { cells, weights }
    }
}
