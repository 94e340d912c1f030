//! Bytes that sort as rows do by some terms, and numbers that nearly do.

use keyfold_rows::Column;
use keyfold_scalar::POWERS_OF_TEN;
use keyfold_wire::Value;

use crate::OrderTerm;
use crate::packed::Typed;

/// Appends the sort key of `row`. Rows that tie have equal keys, and no key is a prefix of another.
#[inline]
pub(crate) fn put_key(terms: &[OrderTerm], columns: &[Column<'_>], row: usize, out: &mut Vec<u8>) {
    for term in terms {
        let (value, start) = (columns[term.column].value(row), out.len());
        if value.is_null() {
            // No value's first byte is either of these, inverted or not.
            out.push(if term.nulls_first { 0 } else { u8::MAX });
            continue;
        }
        value.encode(out);
        if term.descending {
            out[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
    }
}

/// Roughly where a value stands in the order of one term: its kind, and then a float or the start of its text.
///
/// It is far cheaper than a key, and shows most rows to be too late for a top N.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Abbreviation(u128);

/// The floats of two spellings of one number differ by fewer units in the last place.
const SLACK: u128 = 16;

impl Abbreviation {
    /// No value comes after it.
    pub(crate) const LAST: Self = Self(u128::MAX - SLACK);

    /// Whether its value surely comes after that of `other`. False says nothing.
    #[inline(always)]
    pub(crate) fn is_after(self, other: Self) -> bool {
        self.0 > other.0 + SLACK
    }
}

/// Sets `out` to the abbreviation of each of so many `rows`.
pub(crate) fn abbreviate(term: OrderTerm, columns: &[Column<'_>], rows: usize, out: &mut Vec<Abbreviation>) {
    let (column, flip) = (&columns[term.column], if term.descending { u128::MAX } else { 0 });
    let null = if term.nulls_first { Abbreviation(0) } else { Abbreviation::LAST };
    let number =
        |mantissa: i64, scale: u8| of_float(mantissa as f64 / POWERS_OF_TEN[usize::from(scale)] as f64);
    out.clear();
    if let Column::Numbers { mantissas, scale, nulls: None } = *column {
        return out.extend(mantissas.iter().map(|&mantissa| Abbreviation(number(mantissa, scale) ^ flip)));
    }
    out.extend((0..rows).map(|row| {
        let ascending = match Typed::at(column, row) {
            Typed::Null => return null,
            Typed::Any(Value::Bool(truth)) => of_bytes(1, &[u8::from(*truth)]),
            Typed::Number(mantissa, scale) => number(mantissa, scale),
            Typed::Any(Value::Number(number)) => of_float(number.to_f64()),
            Typed::Text(text) => of_bytes(3, text),
            Typed::Any(_) => of_bytes(4, &[]),
        };
        Abbreviation(ascending ^ flip)
    }));
}

#[inline(always)]
fn of_float(float: f64) -> u128 {
    let bits = float.to_bits();
    2 << 120 | u128::from(bits ^ ((bits as i64 >> 63) as u64 | 1 << 63))
}

#[inline(always)]
fn of_bytes(kind: u8, bytes: &[u8]) -> u128 {
    let (mut all, len) = ([0; 16], bytes.len().min(15));
    all[0] = kind;
    all[1..=len].copy_from_slice(&bytes[..len]);
    u128::from_be_bytes(all)
}
