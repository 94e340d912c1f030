//! Tries a filter on the columns of a block.

use keyfold_index::Result;
use keyfold_rows::{Column, Expr, Filter, RowBatch};

use crate::gather::ORDERS;
use crate::keys::KeyGroup;
use crate::{Block, ColumnRun, FieldReader, RowSet};

/// From so many rows on, it pays to test every row of the block at once.
const MANY_ROWS: usize = 64;

/// Finds the [shredded](crate::Form::Shredded) rows that match a filter. It keeps its buffers from block to block.
#[derive(Debug)]
pub struct Selector {
    on_fields: Filter,
    /// What needs a row's key or its whole value.
    on_rows: Filter,
    fields: FilterFields,
    passed: Vec<usize>,
}

#[derive(Debug)]
struct FilterFields(Vec<FieldReader>);

impl FilterFields {
    /// Takes out of `tests` those that can be tried on a whole column of integers, and gives the rows that pass them.
    fn narrow(&mut self, block: &Block<'_>, tests: &mut Vec<&Expr>) -> Result<RowSet> {
        let mut rows = !RowSet::default();
        for field in &mut self.0 {
            let (mut is_unpacked, mut at) = (false, 0);
            while let Some(test) = tests.get(at).filter(|_| !rows.is_empty()) {
                match test.as_order_test().filter(|_| test.reads_field(field.name())) {
                    Some(simple) if field.narrow(block, &simple, is_unpacked, &mut rows)? => {
                        is_unpacked = true;
                        tests.remove(at);
                    }
                    _ => at += 1,
                }
            }
        }
        let mut at = 0;
        while let Some(test) = tests.get(at).filter(|_| !rows.is_empty()) {
            if self.narrow_by_pair(block, test, &mut rows)? {
                tests.remove(at);
            } else {
                at += 1;
            }
        }
        Ok(rows)
    }

    /// Tries `test` in that way, if it compares two fields that allow it.
    fn narrow_by_pair(&mut self, block: &Block<'_>, test: &Expr, rows: &mut RowSet) -> Result<bool> {
        let Expr::Compare(left, op, right) = test else { return Ok(false) };
        let (Expr::Field(left), Expr::Field(right)) = (&**left, &**right) else { return Ok(false) };
        let place = |name| self.0.iter().position(|field| field.name() == name).unwrap_or(usize::MAX);
        let places = [left.name(), right.name()].map(place);
        let Ok([left, right]) = self.0.get_disjoint_mut(places) else { return Ok(false) };
        left.narrow_by(right, block, ORDERS.map(|order| op.holds(order)), rows)
    }
}

impl RowBatch for FilterFields {
    fn field(&self, name: &str) -> Option<Column<'_>> {
        self.0.iter().find(|field| field.name() == name).map(FieldReader::column)
    }
}

impl Selector {
    /// A selector for `filter`.
    pub fn new(filter: &Filter) -> Self {
        let (on_rows, on_fields) = filter.split_off_fields();
        let fields = FilterFields(on_fields.fields().iter().map(FieldReader::new).collect());
        Self { on_fields, on_rows, fields, passed: Vec::new() }
    }

    pub(crate) fn reads_only_fields(&self) -> bool {
        self.on_rows.is_all()
    }

    /// True if the least and greatest values of the block's fields show that none of its rows matches.
    pub fn rules_out(&self, block: &Block<'_>) -> Result<bool> {
        Ok(!self.may_match(block) && block.heads()?.are_all_shredded())
    }

    /// False if they show that no shredded row does.
    fn may_match(&self, block: &Block<'_>) -> bool {
        self.on_fields.expr().may_hold_within(&|name| block.bounds(name))
    }

    /// Keeps those of `rows` that match. They must rise, and be shredded.
    ///
    /// `thin` may take out more, after the tests that cost next to nothing and before the others.
    pub fn select(
        &mut self,
        run: &ColumnRun,
        block: &Block<'_>,
        rows: &mut Vec<usize>,
        thin: impl FnOnce(&mut Vec<usize>) -> Result<()>,
    ) -> Result<()> {
        self.select_by_fields(run, block, rows, thin)?;
        let filter = &self.on_rows;
        if rows.is_empty() || filter.is_all() {
            return Ok(());
        }
        let reads_values = filter.expr().reads_value() || !filter.fields().is_empty();
        let whole = reads_values.then(|| run.row_block(block.number, false)).transpose()?;
        let keys = filter.expr().reads_key().then(|| block.keys()).transpose()?;
        let (mut group, mut value) = (KeyGroup::default(), Vec::new());
        rows.retain(|&row| {
            value.clear();
            whole.iter().for_each(|whole| whole.borrow_dependent().put_value(row, &mut value));
            keys.iter().for_each(|keys| group.load(keys, row));
            filter.matches(group.key(row), &value)
        });
        Ok(())
    }

    /// The same for the part of the filter that reads only fields.
    pub(crate) fn select_by_fields(
        &mut self,
        run: &ColumnRun,
        block: &Block<'_>,
        rows: &mut Vec<usize>,
        thin: impl FnOnce(&mut Vec<usize>) -> Result<()>,
    ) -> Result<()> {
        if self.on_fields.is_all() {
            return thin(rows);
        }
        if rows.is_empty() || !self.may_match(block) {
            rows.clear();
            return Ok(());
        }
        let mut tests = Vec::from_iter(self.on_fields.expr().conjuncts());
        if rows.len() >= MANY_ROWS {
            self.fields.narrow(block, &mut tests)?.retain_in(rows);
        }
        thin(rows)?;
        // Each other test reads its own fields, and only in the rows that have passed so far.
        for test in tests {
            if rows.is_empty() {
                break;
            }
            let mut fields = self.fields.0.iter_mut().filter(|field| test.reads_field(field.name()));
            fields.try_for_each(|field| field.read(run, block, rows))?;
            self.passed.clear();
            self.passed.extend(0..rows.len());
            test.select(&self.fields, &mut self.passed);
            self.passed.iter_mut().for_each(|at| *at = rows[*at]);
            std::mem::swap(rows, &mut self.passed);
        }
        Ok(())
    }
}
