//! Rows that are written in the query. They enter once, and never change.

use keyfold_rows::{Value, Vector};
use keyfold_table::Result;

use super::columnar::{BATCH_BYTES, BATCH_ROWS, PerColumn, emit};
use crate::operator::{Arrival, Operator, Sink, StepOutcome};

pub(crate) struct Values(std::vec::IntoIter<Vec<Value<'static>>>);

impl Values {
    pub(crate) fn new(rows: Vec<Vec<Value<'static>>>) -> Self {
        Self(rows.into_iter())
    }
}

impl Operator for Values {
    fn step(&mut self, _: Arrival<'_>, sinks: &mut [Sink<'_>]) -> Result<StepOutcome> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while rows.len() < BATCH_ROWS
            && bytes < BATCH_BYTES
            && let Some(row) = self.0.next()
        {
            bytes += row.iter().filter_map(Value::as_str).map(str::len).sum::<usize>();
            rows.push(row);
        }
        let vectors: PerColumn<Vector<'_>> = (0..rows.first().map_or(0, Vec::len))
            .map(|column| rows.iter_mut().map(|row| std::mem::take(&mut row[column])).collect())
            .collect();
        emit(rows.len(), &vectors, sinks[0])?;
        Ok(if self.0.len() == 0 { StepOutcome::Commit } else { StepOutcome::Busy })
    }

    fn bulk_threads(&self) -> Option<usize> {
        Some(1)
    }
}
