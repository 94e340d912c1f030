//! Evaluates an expression on a batch of rows, column by column.

use std::cmp::Ordering;

use keyfold_wire::Value;

use super::Expr;
use super::leaf::{Field, Literal};
use super::op::Op;
use super::row::Row;
use keyfold_scalar::{Column, ColumnBuffer, rescale};

/// A batch of rows, as an expression reads it.
pub trait RowBatch {
    /// The values of the field `name`, or `None` if the batch has no such column. The field is then null.
    fn field(&self, name: &str) -> Option<Column<'_>>;

    /// A row's key. A batch needs this only for an expression that [reads it](Expr::reads_key).
    fn key(&self, _row: usize) -> &[u8] {
        &[]
    }

    /// A row's value, which may be made in `buffer`. A batch needs this only for an expression that
    /// [reads it](Expr::reads_value).
    fn value<'a>(&'a self, _row: usize, _buffer: &'a mut Vec<u8>) -> &'a [u8] {
        &[]
    }
}

impl Expr {
    /// Its value in each of the first `len` rows. A field's column is lent as it is, and any other is made in
    /// `buffer`.
    pub fn evaluate<'a>(
        &self,
        batch: &'a impl RowBatch,
        len: usize,
        buffer: &'a mut ColumnBuffer,
    ) -> Column<'a> {
        if let Some(column) = self.lent_column(batch) {
            return column;
        }
        let mut cursor = BatchRow::new(batch);
        buffer.clear();
        (0..len).for_each(|row| buffer.push(self.value(cursor.at(row))));
        buffer.finish();
        buffer.column(&[])
    }

    /// Keeps those of `rows`, which must rise, for which it is true.
    pub fn select(&self, batch: &impl RowBatch, rows: &mut Vec<usize>) {
        self.keep_where(true, batch, rows);
    }

    /// Keeps the rows for which it is `wanted`, and so none for which it is null.
    fn keep_where(&self, wanted: bool, batch: &impl RowBatch, rows: &mut Vec<usize>) {
        match self {
            Self::Not(operand) => operand.keep_where(!wanted, batch, rows),
            Self::IsNull(operand) if let Some(column) = operand.lent_column(batch) => {
                retain(rows, |row| column.is_null(row) == wanted);
            }
            Self::Compare(left, op, right)
                if let (Some(column), Self::Literal(literal)) = (left.lent_column(batch), &**right) =>
            {
                keep_compared(column, *op, literal, wanted, rows);
            }
            _ if let Some((operands, decisive)) = self.as_connective() => {
                // A batch may have to make each value, so the other operands go first.
                let cheap = operands.iter().filter(|operand| !operand.reads_value());
                let operands = cheap.chain(operands.iter().filter(|operand| operand.reads_value()));
                if wanted == decisive {
                    keep_where_any(operands, wanted, batch, rows);
                } else {
                    operands.for_each(|operand| operand.keep_where(wanted, batch, rows));
                }
            }
            _ => {
                let mut cursor = BatchRow::new(batch);
                retain(rows, |row| self.test(cursor.at(row)) == Some(wanted));
            }
        }
    }

    fn lent_column<'a>(&self, batch: &'a impl RowBatch) -> Option<Column<'a>> {
        if let Self::Field(field) = self { batch.field(field.name()) } else { None }
    }
}

/// Each operand sees only the rows that no earlier one has decided.
fn keep_where_any<'a>(
    operands: impl Iterator<Item = &'a Expr>,
    wanted: bool,
    batch: &impl RowBatch,
    rows: &mut Vec<usize>,
) {
    let mut is_decided = vec![false; rows.last().map_or(0, |last| last + 1)];
    let mut undecided = Vec::with_capacity(rows.len());
    for operand in operands {
        undecided.clone_from(rows);
        retain(&mut undecided, |row| !is_decided[row]);
        operand.keep_where(wanted, batch, &mut undecided);
        undecided.iter().for_each(|&row| is_decided[row] = true);
    }
    retain(rows, |row| is_decided[row]);
}

/// Where the column has the literal's type, only the order of each value is found. `op` still gives the answers.
fn keep_compared(column: Column<'_>, op: Op, literal: &Literal, wanted: bool, rows: &mut Vec<usize>) {
    let keeps = |value: &Value<'_>| literal.compare(value, op) == Some(wanted);
    let by_order =
        [Ordering::Less, Ordering::Equal, Ordering::Greater].map(|order| op.holds(order) == wanted);
    let keeps_order = |order: Ordering| by_order[(order as i8 + 1) as usize];
    let keeps_null = keeps(&Value::Null);
    match (column, &literal.value) {
        (Column::Numbers { mantissas, scale, nulls }, Value::Number(number))
            if let Some((mantissa, own_scale)) = number.as_scaled()
                && let Some(mantissa) = rescale(mantissa, own_scale.into(), scale.into()) =>
        {
            retain_nullable(rows, nulls, keeps_null, |row| keeps_order(mantissas[row].cmp(&mantissa)));
        }
        (Column::Texts { bytes, spans, nulls }, Value::Text(text)) => {
            retain_nullable(rows, nulls, keeps_null, |row| {
                keeps_order(bytes[spans[row][0] as usize..spans[row][1] as usize].cmp(text.as_bytes()))
            });
        }
        (Column::Values(values), _) => retain(rows, |row| keeps(&values[row])),
        _ => retain(rows, |row| keeps(&column.value(row))),
    }
}

#[inline(always)]
fn retain_nullable(
    rows: &mut Vec<usize>,
    nulls: Option<&[bool]>,
    keeps_null: bool,
    keeps: impl Fn(usize) -> bool,
) {
    match nulls {
        None => retain(rows, keeps),
        Some(nulls) => retain(rows, |row| if nulls[row] { keeps_null } else { keeps(row) }),
    }
}

#[inline(always)]
fn retain(rows: &mut Vec<usize>, mut keeps: impl FnMut(usize) -> bool) {
    let (slots, mut kept) = (&mut rows[..], 0);
    for index in 0..slots.len() {
        let row = slots[index];
        // No branch depends on the outcome, which is hard to predict.
        slots[kept] = row;
        kept += usize::from(keeps(row));
    }
    rows.truncate(kept);
}

/// One row of a batch, for what has no faster way than a row at a time.
struct BatchRow<'a, B> {
    batch: &'a B,
    row: usize,
    buffer: Vec<u8>,
}

impl<'a, B> BatchRow<'a, B> {
    fn new(batch: &'a B) -> Self {
        Self { batch, row: 0, buffer: Vec::new() }
    }

    fn at(&mut self, row: usize) -> &mut Self {
        self.row = row;
        self
    }
}

impl<'a, B: RowBatch> Row<'a> for BatchRow<'a, B> {
    fn key(&self) -> &[u8] {
        self.batch.key(self.row)
    }

    fn value(&mut self) -> &[u8] {
        self.batch.value(self.row, &mut self.buffer)
    }

    fn field(&mut self, field: &Field) -> Value<'a> {
        self.batch.field(field.name()).map_or(Value::Null, |column| column.value(self.row))
    }
}
