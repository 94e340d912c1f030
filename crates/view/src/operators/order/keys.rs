//! Bytes that sort as printed rows do.

use keyfold_group::{Aggregator, Cell, CellError, Datum, Sort, SortColumn, put_sort_key};
use keyfold_rows::Raw;
use keyfold_wire::Value;
use smallvec::SmallVec;

use crate::{Node, OrderTerm, Plan, printed};

/// An order of rows that have some columns of a key, and then cells.
#[derive(Debug)]
pub(crate) struct SortKeys {
    pub(crate) terms: Vec<Sort>,
    pub(crate) key_columns: usize,
    /// For each cell, whether it is a sum or a mean.
    pub(crate) sums: Vec<bool>,
}

impl SortKeys {
    /// The keys of `plan`, if it orders whole groups as a [`Query`](crate::Query) does: with null as the lowest
    /// value, with ties broken by the group's key, and with no offset.
    pub(crate) fn of(plan: &Plan) -> Option<Self> {
        let Node::Order { terms, offset: 0, width, .. } = &plan.node else { return None };
        let &Node::Aggregate { key_columns, ref aggregators } = &plan.inputs.first()?.node else {
            return None;
        };
        let (asked, ties) = terms.split_at(terms.len().checked_sub(key_columns)?);
        let is_such = *width == key_columns + aggregators.len()
            && terms.iter().all(|term| term.nulls_first != term.descending)
            && (0..).zip(ties).all(|(column, tie)| tie.column == column && !tie.descending);
        let sort = |&OrderTerm { column, descending, .. }| Sort {
            column: column.checked_sub(key_columns).map_or(SortColumn::Key(column), SortColumn::Cell),
            descending,
        };
        let is_sum = |cell: &Aggregator| matches!(cell, Aggregator::Of(function, _) if function.is_summing());
        is_such.then(|| Self {
            terms: asked.iter().map(sort).collect(),
            key_columns,
            sums: aggregators.iter().map(is_sum).collect(),
        })
    }

    pub(super) fn width(&self) -> usize {
        self.key_columns + self.sums.len()
    }

    /// Sets `out` to the sort key of a printed row.
    pub(super) fn of_row(&self, row: &[u8], out: &mut Vec<u8>) {
        out.clear();
        self.put(printed::values(row).map(|json| Raw::from_valid(json).value()), out);
    }

    /// Appends the sort key of the row that has these `values`.
    pub(crate) fn put<'a>(&self, mut values: impl Iterator<Item = Value<'a>>, out: &mut Vec<u8>) {
        let key: SmallVec<[_; 4]> = values.by_ref().take(self.key_columns).collect();
        let cells = values
            .zip(&self.sums)
            .map(|(value, &is_sum)| if is_sum { sum_cell(value) } else { Ok(value.into()) });
        let cells: SmallVec<[_; 4]> = if self.terms.is_empty() { SmallVec::new() } else { cells.collect() };
        put_sort_key(out, &self.terms, &key, &cells);
    }
}

/// A sum prints its errors as objects and its infinities as text, and neither sorts as it prints.
fn sum_cell(printed: Value<'_>) -> Cell<'_> {
    match printed {
        Value::Text(text) => Ok(Datum::Float(text.parse().unwrap_or(f64::NAN))),
        Value::Json(json) if json.contains(&CellError::NotANumber.to_string()) => Err(CellError::NotANumber),
        Value::Json(_) => Err(CellError::OutOfRange),
        value => Ok(value.into()),
    }
}
