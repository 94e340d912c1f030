//! Checks many rows at once.
//!
//! The usual row is flat, and has every column, in the same order as the row before. It is passed here without being decoded. Any
//! other goes to [`Schema::check`], which alone refuses.

use std::ops::Range;

use keyfold_log::Batch;
use keyfold_rows::Raw;
use keyfold_rows::parse::{FlatMembers, POWERS_OF_TEN, is_date, short_number};
use keyfold_runtime::map_ahead;
use keyfold_table::Result;

use super::{ColumnType, Schema};

/// A large batch is shared among cores in parts of about this size.
const PART_BYTES: usize = 64 << 10;

type Order = smallvec::SmallVec<[usize; 16]>;

impl Schema {
    /// Refuses the first row of `batch` that does not fit.
    pub(crate) fn check_batch(&self, batch: &Batch) -> Result<()> {
        let rows = batch.iter().filter_map(|write| Some((write.key, write.value?)));
        let parts = batch.as_bytes().len() / PART_BYTES;
        if parts < 2 {
            return self.check_rows(rows);
        }
        // Each row is found from the one before, which would wait for memory row by row.
        std::hint::black_box(batch.as_bytes().iter().step_by(64).fold(0, |all, byte| all ^ byte));
        let rows = Vec::from_iter(rows);
        let parts = Vec::from_iter(rows.chunks(rows.len() / parts + 1));
        map_ahead(&parts, |part| self.check_rows(part.iter().copied()), |checked| checked)
    }

    fn check_rows<'a>(&self, mut rows: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Result<()> {
        let (mut members, mut due) = <(FlatMembers, Vec<u8>)>::default();
        // For each column, which member of a row is expected to hold it.
        let mut order = Order::from_iter(0..self.columns.len());
        rows.try_for_each(|(key, row)| {
            let is_flat = members.split(row) == Some(self.columns.len());
            let mut fits = |order: &[usize]| self.surely_fits(key, row, &members, order, &mut due);
            if is_flat && fits(&order) {
                return Ok(());
            }
            let place = |name: &str| (0..order.len()).find(|&at| members.get(row, at).0 == name.as_bytes());
            if is_flat && let Some(own) = self.columns.iter().map(|column| place(&column.name)).collect() {
                order = own;
                if fits(&order) {
                    return Ok(());
                }
            }
            self.check(key, row)
        })
    }

    fn surely_fits(
        &self,
        key: &[u8],
        row: &[u8],
        members: &FlatMembers,
        order: &[usize],
        due: &mut Vec<u8>,
    ) -> bool {
        let cell = |place: usize| Raw::from_valid(&row[members.get(row, order[place]).1]);
        due.clear();
        self.columns.iter().enumerate().all(|(place, column)| {
            let (name, value) = members.get(row, order[place]);
            name == column.name.as_bytes()
                && (surely_takes(column.kind, row, value) || column.check(cell(place)).is_ok())
        }) && self.write_key(cell, due).is_ok_and(|has_key| !has_key || due == key)
    }
}

/// True only if the `value` in a flat `row` is of the type `kind`.
#[inline(always)]
fn surely_takes(kind: ColumnType, row: &[u8], value: Range<usize>) -> bool {
    let number = || short_number(row, value.start, value.end, b'.');
    let text = || if let [b'"', text @ .., _] = &row[value.clone()] { Some(text) } else { None };
    match kind {
        ColumnType::SmallInt => matches!(number(), Some((whole, 0)) if i16::try_from(whole).is_ok()),
        ColumnType::Integer => matches!(number(), Some((whole, 0)) if i32::try_from(whole).is_ok()),
        ColumnType::BigInt => matches!(number(), Some((_, 0))),
        ColumnType::Numeric(None) | ColumnType::Real | ColumnType::Double => number().is_some(),
        ColumnType::Numeric(Some((precision, most))) => number().is_some_and(|(mantissa, scale)| {
            let digits = (usize::from(precision - most) + scale).min(18);
            scale <= most.into() && mantissa.unsigned_abs() < POWERS_OF_TEN[digits] as u64
        }),
        ColumnType::Text(most) => {
            text().is_some_and(|text| most.is_none_or(|most| text.len() <= most as usize))
        }
        ColumnType::Date => text().is_some_and(is_date),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use quickcheck::{Gen, QuickCheck};

    use super::*;

    #[test]
    fn it_refuses_just_what_the_check_of_one_row_does() {
        const TYPES: &str = "smallint int bigint numeric numeric(3,1) numeric(2,2) numeric(30,2) real double text \
                             varchar(2) date timestamp boolean json";
        const VALUES: &str = r#"0 -0 7 1.0 0.5 0.25 0.125 -99.9 99.95 100 32767 32768 -32769 2147483648 1e2 1e400 07
            9999999999999999 99999999999999999999 "" "ab" "abc" "éé" "a\"" "2024-02-29" "2023-02-29" null true [1] nul"#;
        fn agrees(kind: usize, value: usize, form: u8) -> bool {
            let pick = |words: &'static str, at: usize| {
                words.split_whitespace().nth(at % words.split_whitespace().count()).unwrap()
            };
            let (kind, value) = (pick(TYPES, kind), pick(VALUES, value));
            let columns =
                ["k int".into(), format!("v {kind}{}", if form & 8 == 0 { "" } else { " not null" })];
            let schema = Schema::parse(columns, ["k"]).unwrap();
            let row = match form % 8 {
                0 => format!(r#"{{"k": 1, "v": {value}}}"#),
                1 => format!(r#"{{"k":1,"w":{value}}}"#),
                2 => format!(r#"{{"k":{value},"v":null}}"#),
                3 => format!(r#"{{"v":{value},"k":1}}"#),
                _ => format!(r#"{{"k":1,"v":{value}}}"#),
            };
            schema.check_batch(Batch::new().put("1", &row)) == schema.check(b"1", row.as_bytes())
        }
        QuickCheck::new()
            .rng(Gen::from_size_and_seed(100, 1))
            .tests(20_000)
            .quickcheck(agrees as fn(_, _, _) -> _);
    }

    #[test]
    fn a_large_batch_is_refused_for_its_first_misfit() {
        let (schema, mut batch) = (Schema::parse(["k int", "v text"], ["k"]).unwrap(), Batch::new());
        for key in 0..5000 {
            let text = if key == 3000 || key == 4999 { "1".into() } else { format!(r#""{key:0200}""#) };
            batch.put(key.to_string(), format!(r#"{{"k":{key},"v":{text}}}"#));
        }
        assert!(schema.check_batch(&batch).unwrap_err().to_string().contains("3000"));
    }
}
