//! Reading a column of join keys so that equal values look alike, whatever its form and scale.

use std::hash::BuildHasher;

use keyfold_rows::{Column, Value};

/// Hashes values, from a random seed.
#[derive(Debug, Default)]
pub(crate) struct KeyHasher(foldhash::quality::RandomState);

impl KeyHasher {
    /// Gives `visit` each of `rows`, and the hash of its value.
    #[inline(always)]
    pub(crate) fn each(
        &self,
        column: Column<'_>,
        rows: impl Iterator<Item = usize>,
        mut visit: impl FnMut(usize, u64),
    ) {
        match column {
            Column::Numbers { mantissas, scale: 0, nulls: None } => {
                rows.for_each(|row| visit(row, self.number(mantissas[row], 0)));
            }
            _ => rows.for_each(|row| visit(row, self.any(column, row))),
        }
    }

    /// The hash of `value`.
    #[inline(always)]
    pub(crate) fn word(&self, value: u64) -> u64 {
        self.0.hash_one(value)
    }

    #[inline(always)]
    fn number(&self, mut mantissa: i64, mut scale: u8) -> u64 {
        while scale > 0 && mantissa % 10 == 0 {
            (mantissa, scale) = (mantissa / 10, scale - 1);
        }
        self.0.hash_one((mantissa, scale))
    }

    #[inline]
    fn any(&self, column: Column<'_>, row: usize) -> u64 {
        match column {
            _ if column.is_null(row) => self.0.hash_one(Value::Null),
            Column::Numbers { mantissas, scale, .. } => self.number(mantissas[row], scale),
            _ if let Some(text) = text_at(column, row) => self.0.hash_one(text),
            _ => match column.value(row) {
                value if let Some((mantissa, scale)) = scaled(&value) => self.number(mantissa, scale),
                value => self.0.hash_one(value),
            },
        }
    }
}

fn scaled(value: &Value<'_>) -> Option<(i64, u8)> {
    value.as_number()?.as_scaled()
}

/// The bytes of the value in `row`, if it is text.
#[inline(always)]
pub(crate) fn text_at(column: Column<'_>, row: usize) -> Option<&[u8]> {
    let (bytes, [start, end]) = match column {
        Column::Values(values) => return values[row].as_str().map(str::as_bytes),
        Column::Texts { bytes, spans, .. } if !column.is_null(row) => (bytes, spans[row]),
        Column::CodedTexts { bytes, spans, codes, .. } if !column.is_null(row) => {
            (bytes, spans[usize::from(codes[row])])
        }
        _ => return None,
    };
    Some(&bytes[start as usize..end as usize])
}

/// The multiples of `10^-scale` from a least to a greatest, numbered from 0.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NumberRange {
    pub(crate) least: i64,
    pub(crate) scale: u8,
    pub(crate) count: u64,
}

impl NumberRange {
    /// The range of a column of numbers, if it has any and they can be numbered.
    pub(crate) fn of(column: Column<'_>) -> Option<Self> {
        let Column::Numbers { mantissas, scale, nulls } = column else { return None };
        let widen = |(least, most): (i64, i64), &mantissa: &i64| (least.min(mantissa), most.max(mantissa));
        let none = (i64::MAX, i64::MIN);
        let (least, most) = match nulls {
            None => mantissas.iter().fold(none, widen),
            Some(nulls) => {
                mantissas.iter().zip(nulls).filter(|(_, null)| !**null).map(|pair| pair.0).fold(none, widen)
            }
        };
        (least <= most).then_some(Self { least, scale, count: most.abs_diff(least).checked_add(1)? })
    }

    /// Gives `visit` each of `rows`, and the number of its value. That is `count` or more if it is not in the range.
    #[inline(always)]
    pub(crate) fn each(
        self,
        column: Column<'_>,
        rows: impl Iterator<Item = usize>,
        mut visit: impl FnMut(usize, u64),
    ) {
        let place = |mantissa: i64| mantissa.wrapping_sub(self.least) as u64;
        match column {
            Column::Numbers { mantissas, scale, nulls: None } if scale == self.scale => {
                rows.for_each(|row| visit(row, place(mantissas[row])));
            }
            _ => rows.for_each(|row| visit(row, self.mantissa(column, row).map_or(u64::MAX, place))),
        }
    }

    #[inline]
    fn mantissa(self, column: Column<'_>, row: usize) -> Option<i64> {
        let (mantissa, scale) = match column {
            Column::Numbers { mantissas, scale, .. } if !column.is_null(row) => (mantissas[row], scale),
            Column::Values(values) => scaled(&values[row])?,
            _ => return None,
        };
        let unit = 10_i64.pow(scale.abs_diff(self.scale).into());
        if scale <= self.scale {
            mantissa.checked_mul(unit)
        } else {
            (mantissa % unit == 0).then_some(mantissa / unit)
        }
    }
}
