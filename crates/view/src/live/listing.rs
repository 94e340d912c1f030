//! A copy of a live result, for subscribers that are pulling a snapshot.

use std::sync::{Arc, OnceLock};

use keyfold_log::Position;
use keyfold_rows::Filter;
use keyfold_runtime::{Budget, MemoryMeter, check_cancelled, drop_on_pool};
use keyfold_table::watch::Version;
use keyfold_table::{Pair, Result, RowSource, Rows};

use super::LiveResult;
use crate::operator::copy_meter;
use crate::operators::{OutputNode, RowPrinter};
use crate::printed::PrintedRows;

/// A smaller copy is freed sooner than another thread is woken for it.
const LARGE_BYTES: usize = 1 << 20;

pub(super) struct Listing {
    position: Position,
    copy: Arc<ResultCopy>,
}

struct ResultCopy {
    output: Arc<OutputNode>,
    budget: Budget,
    /// In the query's order.
    rows: PrintedRows,
    meter: MemoryMeter,
    /// The numbers of the rows in the order of their keys, once a subscriber has needed a difference.
    by_key: OnceLock<(Vec<usize>, MemoryMeter)>,
}

impl Listing {
    pub(super) fn new(result: &LiveResult, position: Position, budget: &Budget) -> Result<Self> {
        let (mut rows, mut meter, mut buffer) = (PrintedRows::default(), copy_meter(budget), Vec::new());
        result.replay(budget, &mut |batch| {
            check_cancelled()?;
            Ok((0..batch.len)
                .try_for_each(|row| rows.try_push(batch.printed(row, &mut buffer), &mut meter))?)
        })?;
        let copy = ResultCopy {
            output: result.output(),
            budget: budget.clone(),
            rows,
            meter,
            by_key: OnceLock::new(),
        };
        Ok(Self { position, copy: Arc::new(copy) })
    }

    fn read(&self, is_by_key: bool) -> Rows {
        let printer = RowPrinter::new(Arc::clone(&self.copy.output));
        Rows::new(ListedRows { copy: Arc::clone(&self.copy), is_by_key, next: 0, printer })
    }
}

impl Version for Listing {
    fn position(&self) -> &Position {
        &self.position
    }

    fn cost(&self) -> (usize, u64) {
        (self.copy.rows.heap_bytes(), 0)
    }

    /// This sorts, and so is reached only on a pool.
    fn rows_by_key(&self, _: &Filter) -> Result<Rows> {
        let ResultCopy { output, budget, rows, by_key, .. } = &*self.copy;
        if by_key.get().is_none() {
            let (mut keys, mut key) = (PrintedRows::default(), Vec::new());
            let (mut keys_meter, mut meter) = (copy_meter(budget), copy_meter(budget));
            for row in 0..rows.len() {
                key.clear();
                output.write_key(rows.row(row), &mut key);
                keys.try_push(&key, &mut keys_meter)?;
            }
            let order = keys.sorted(&mut meter)?;
            by_key.get_or_init(|| (order, meter));
        }
        Ok(self.read(true))
    }

    fn rows(&self, _: &Filter) -> Result<Rows> {
        Ok(self.read(false))
    }
}

impl Drop for ResultCopy {
    fn drop(&mut self) {
        if self.rows.heap_bytes() > LARGE_BYTES {
            let meter = std::mem::replace(&mut self.meter, MemoryMeter::unlimited());
            drop_on_pool((std::mem::take(&mut self.rows), self.by_key.take(), meter));
        }
    }
}

struct ListedRows {
    copy: Arc<ResultCopy>,
    is_by_key: bool,
    next: usize,
    printer: RowPrinter,
}

impl RowSource for ListedRows {
    fn next_row(&mut self) -> Result<Option<Pair<'_>>> {
        let ResultCopy { rows, by_key, .. } = &*self.copy;
        if self.next == rows.len() {
            return Ok(None);
        }
        let row = by_key.get().filter(|_| self.is_by_key).map_or(self.next, |(order, _)| order[self.next]);
        self.next += 1;
        Ok(Some(self.printer.print(rows.row(row))))
    }
}
