//! Values computed from each row that passes a condition.
//!
//! It is linear: `select(a + b) = select(a) + select(b)`. So it keeps nothing, and each row keeps its weight.

use std::sync::Arc;

use keyfold_rows::{Expr, HeldText, RowError, Vector};
use keyfold_table::{Error, ErrorKind, Result, RuntimeFilter};

use super::columnar::{PerColumn, lend, renumber};
use crate::Origin;
use crate::batch::{BatchLayout, WeightedBatch};
use crate::execution::Execution;
use crate::key_filter::KeyFilter;
use crate::operator::{Arrival, Operator, Sink, StepOutcome, step_with};

const TOO_MUCH_TEXT: &str =
    "the columns of a query may make at most 128 MiB of text for a row, and 512 MiB for a batch of rows";

pub(crate) struct Select {
    input: Box<dyn Operator>,
    projection: Projection,
    /// For each sink, the rows of its batch that pass.
    passing: Vec<Vec<usize>>,
}

struct Projection {
    condition: Expr,
    /// Their columns are places in `read`.
    values: Vec<Expr>,
    read: Vec<usize>,
    origins: Vec<Origin>,
    execution: Execution,
}

impl Select {
    pub(crate) fn new(
        input: Box<dyn Operator>,
        condition: Expr,
        mut values: Vec<Expr>,
        origins: Vec<Origin>,
        execution: &Execution,
    ) -> Self {
        let read = renumber(&mut values);
        let projection = Projection { condition, values, read, origins, execution: execution.clone() };
        Self { input, projection, passing: Vec::new() }
    }
}

impl Operator for Select {
    fn step(&mut self, arrival: Arrival<'_>, sinks: &mut [Sink<'_>]) -> Result<StepOutcome> {
        let projection = &self.projection;
        self.passing.resize_with(sinks.len(), Vec::new);
        let takers = sinks.iter_mut().zip(&mut self.passing);
        let takers =
            takers.map(|(sink, rows)| move |batch: &WeightedBatch<'_>| projection.apply(batch, rows, sink));
        step_with(&mut *self.input, arrival, takers)
    }

    fn bulk_threads(&self) -> Option<usize> {
        self.input.bulk_threads()
    }

    fn narrow(&mut self, column: usize, keys: &Arc<KeyFilter>) {
        if let Expr::Column(place) = self.projection.values[column] {
            self.input.narrow(self.projection.read[place], keys);
        }
    }

    fn cut_off(&mut self, column: usize, cutoff: &Arc<dyn RuntimeFilter>) {
        if let Expr::Column(place) = self.projection.values[column] {
            self.input.cut_off(self.projection.read[place], cutoff);
        }
    }
}

impl Projection {
    fn apply(&self, batch: &WeightedBatch<'_>, rows: &mut Vec<usize>, sink: Sink<'_>) -> Result<()> {
        let columns = batch.typed();
        let fail = |error: RowError| self.execution.row_error(&error, &self.origins, columns);
        let mut len = batch.len;
        if !self.condition.conjuncts().is_empty() {
            rows.clear();
            rows.extend(0..len);
            self.condition.filter(columns, rows).map_err(fail)?;
            len = rows.len();
        }
        if len == 0 {
            return Ok(());
        }
        let kept = (len < batch.len).then_some(&rows[..]);
        let input_row = |row: usize| kept.map_or(row, |kept| kept[row]);
        let read: PerColumn<Vector<'_>> = (self.read.iter().map(|&column| columns[column]))
            .map(|column| kept.map_or_else(|| column.into(), |kept| column.take(kept)))
            .collect();
        let read = lend(&read);
        let (mut values, mut held) = (PerColumn::<Vector<'_>>::new(), HeldText::default());
        let mut is_used: PerColumn<bool> = read.iter().map(|_| false).collect();
        for value in &self.values {
            let vector = match *value {
                Expr::Column(place) => read[place].into(),
                _ => (value.compute(&read, len))
                    .map_err(|error| fail(RowError { row: input_row(error.row), ..error }))?,
            };
            let counted = match *value {
                // A column that is given again costs nothing here, but is copied once a row is written out.
                Expr::Column(place) if std::mem::replace(&mut is_used[place], true) => {
                    (0..len).try_for_each(|row| held.add_one_of(&vector.value(row), len))
                }
                Expr::Column(_) => Ok(()),
                _ => held.add_vector(&vector, len),
            };
            counted.map_err(|_| Error::new(ErrorKind::Limit, TOO_MUCH_TEXT))?;
            values.push(vector.flatten(len));
        }
        let weights = kept.filter(|_| !batch.weights.is_empty());
        let weights = weights.map(|kept| Vec::from_iter(kept.iter().map(|&row| batch.weights[row])));
        let BatchLayout::Columns(_, name) = batch.layout else { unreachable!("it has columns") };
        sink(&WeightedBatch {
            weights: weights.as_deref().unwrap_or(batch.weights),
            ..WeightedBatch::of_columns(len, &lend(&values), &|row| name(input_row(row)))
        })
    }
}
