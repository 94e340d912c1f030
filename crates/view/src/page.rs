//! The rows that one step of a plan gave one sink, printed as JSON objects, while they wait for their reader.

use std::collections::VecDeque;

use keyfold_runtime::{Budget, Reservation, Share};
use keyfold_table::Result;
use keyfold_wire::{Number, write_json_string};

use crate::batch::WeightedBatch;
use crate::packed::Typed;
use crate::printed::PrintedRows;
use crate::spool::Spool;

/// A page may always hold so much.
const LEAST_BYTES: usize = 64 << 10;

/// Rows come out in the order that they went in. What the budget has no room for waits in a temporary file.
pub(crate) struct Page {
    full: VecDeque<PrintedRows>,
    spool: Option<Spool>,
    open: PrintedRows,
    /// For `full`.
    reservation: Reservation,
}

impl Page {
    pub(crate) fn new(budget: &Budget) -> Self {
        let (full, spool, open) = Default::default();
        Self { full, spool, open, reservation: budget.reservation(Share::Queries) }
    }

    /// Each of `labels` is what comes before a column's value, such as `,"count":`.
    pub(crate) fn print(&mut self, batch: &WeightedBatch<'_>, labels: &[Vec<u8>]) -> Result<()> {
        let columns = batch.typed();
        for row in 0..batch.len {
            if self.open.is_full() {
                self.put_aside()?;
            }
            self.open.push_with(1, |out| {
                for (label, column) in labels.iter().zip(columns) {
                    out.extend_from_slice(label);
                    match Typed::at(column, row) {
                        Typed::Null => out.extend_from_slice(b"null"),
                        Typed::Number(mantissa, scale) => {
                            Number::from_scaled(mantissa.into(), scale.into()).write_json(out);
                        }
                        Typed::Text(text) => write_json_string(out, text),
                        Typed::Any(value) => value.write_json(out),
                    }
                }
                out.extend_from_slice(if labels.is_empty() { b"{}" } else { b"}" });
            });
        }
        Ok(())
    }

    fn put_aside(&mut self) -> Result<()> {
        let bytes = self.reservation.bytes() + self.open.heap_bytes();
        if self.spool.is_none() && bytes > LEAST_BYTES.max(self.reservation.budget().free(Share::Queries) / 2)
        {
            self.spool = Some(Spool::new()?);
        }
        if let Some(spool) = &mut self.spool {
            spool.push(&self.open)?;
            self.open.clear();
        } else {
            self.reservation.resize(bytes);
            let next = PrintedRows::with_room_of(&self.open);
            self.full.push_back(std::mem::replace(&mut self.open, next));
        }
        Ok(())
    }

    /// Some of the first rows, if it has any.
    pub(crate) fn take(&mut self) -> Result<Option<PrintedRows>> {
        if let Some(rows) = self.full.pop_front() {
            self.reservation.resize(self.reservation.bytes() - rows.heap_bytes());
            return Ok(Some(rows));
        }
        if let Some(rows) = self.spool.as_mut().map(Spool::next_batch).transpose()?.flatten() {
            return Ok(Some(rows));
        }
        self.spool = None;
        Ok((self.open.len() > 0).then(|| std::mem::take(&mut self.open)))
    }
}
