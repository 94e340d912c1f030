//! Rows in flight and in state, and the cells that could not be evaluated.

use keyfold_rows::{Expr, Value};
use keyfold_table::Result;
use keyfold_view::OrderTerm;
use keyfold_wire::{Reader, write_json_string};
use smallvec::SmallVec;

pub(crate) type Row<'a> = SmallVec<[Value<'a>; 12]>;

/// A cell that could not be evaluated travels as nested JSON that starts with this, as no real JSON value does.
const FAILED: char = ' ';

pub(crate) fn failed(message: &str) -> Value<'static> {
    Value::Json(format!("{FAILED}{message}").into())
}

/// Why `cell` could not be evaluated, if it could not.
#[inline]
pub(crate) fn failure<'a>(cell: &'a Value<'_>) -> Option<&'a str> {
    if let Value::Json(json) = cell { json.strip_prefix(FAILED) } else { None }
}

#[inline]
fn read<'a>(cell: &'a Value<'_>) -> Result<Value<'a>, Box<str>> {
    failure(cell).map_or_else(|| Ok(cell.lend()), |message| Err(message.into()))
}

/// The value of `expr`, or a [`failed`] cell.
#[inline]
pub(crate) fn evaluate<'a>(expr: &Expr, row: &'a [Value<'_>]) -> Value<'a> {
    match expr {
        Expr::Column(place) => row[*place].lend(),
        _ => expr.evaluate(|place| read(&row[place])).unwrap_or_else(|message| failed(&message)),
    }
}

/// Whether `condition` is true, or `None` if it cannot be evaluated.
#[inline]
pub(crate) fn test(condition: &Expr, row: &[Value<'_>]) -> Option<bool> {
    condition.holds(|place| read(&row[place])).ok()
}

#[inline]
pub(crate) fn put_cells(out: &mut Vec<u8>, cells: &[Value<'_>]) {
    cells.iter().for_each(|cell| cell.encode(out));
}

/// Reads what [`put_cells`] wrote.
#[inline]
pub(crate) fn take_cells(bytes: &[u8]) -> Result<Row<'_>> {
    let (mut reader, mut row) = (Reader::new(bytes), Row::new());
    while !reader.is_empty() {
        row.push(Value::decode(&mut reader)?);
    }
    Ok(row)
}

/// Appends bytes that sort as rows do by `terms`.
#[inline]
pub fn put_sort_key(out: &mut Vec<u8>, terms: &[OrderTerm], row: &[Value<'_>]) {
    for &OrderTerm { column, descending, nulls_first } in terms {
        let start = out.len();
        if row[column].is_null() {
            out.push(if nulls_first { 0 } else { u8::MAX });
        } else {
            row[column].encode(out);
            if descending {
                out[start..].iter_mut().for_each(|byte| *byte = !*byte);
            }
        }
    }
}

#[inline]
pub(crate) fn write_cell(out: &mut Vec<u8>, cell: &Value<'_>) {
    match failure(cell) {
        None => cell.write_json(out),
        Some(message) => {
            out.extend_from_slice(b"{\"error\":");
            write_json_string(out, message.as_bytes());
            out.push(b'}');
        }
    }
}
