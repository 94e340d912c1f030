//! The types of undeclared fields, as their rows give them.
//!
//! To learn one takes a scan of the field, which a look-up by key should not pay for after every write. So answers are
//! kept, and a caller that can check the values that it gets may take one from an earlier state of the table.

use std::collections::HashMap;

use keyfold_log::Position;
use keyfold_rows::{Column, Filter, Kinds, SqlType};
use keyfold_table::{Result, ScanColumn};
use keyfold_view::Source;
use parking_lot::Mutex;

/// It starts again once it holds this many.
const MOST_KEPT: usize = 1 << 14;

/// The id of a table's log, and a field's name.
type FieldId = (u128, String);

#[derive(Default)]
pub(crate) struct FieldTypes(Mutex<HashMap<FieldId, (Position, Option<SqlType>)>>);

impl FieldTypes {
    /// What is known of `field` in the table that is at `position`, and whether that is of just this state.
    pub(crate) fn get(&self, position: &Position, field: &str) -> Option<(Option<SqlType>, bool)> {
        self.0.lock().get(&(position.log_id, field.into())).map(|(at, ty)| (*ty, at == position))
    }

    pub(crate) fn keep(&self, position: &Position, field: &str, ty: Option<SqlType>) {
        let mut kept = self.0.lock();
        if kept.len() >= MOST_KEPT {
            kept.clear();
        }
        kept.insert((position.log_id, field.into()), (position.clone(), ty));
    }
}

/// The type of `field` in the rows of `source`. `None` if it has no value but null.
pub(crate) fn scan_type(source: &Source, field: &str) -> Result<Option<SqlType>> {
    Ok(Some(match source.kinds(field, Kinds::NONE)? {
        Kinds::NONE => return Ok(None),
        Kinds::BOOLEAN => SqlType::Boolean,
        Kinds::TEXT => SqlType::Text,
        Kinds::NUMBER if has_only_integers(source, field)? => SqlType::BigInt,
        Kinds::NUMBER => SqlType::Numeric,
        _ => SqlType::Json,
    }))
}

fn has_only_integers(source: &Source, field: &str) -> Result<bool> {
    let mut are_integers = true;
    source.scan_table(&Filter::all(), &[ScanColumn::Field(field.into())], &mut |batch| {
        let column = batch.columns[0];
        let is_integer = |row| SqlType::of(&column.value(row)).is_none_or(SqlType::is_integer);
        are_integers = are_integers
            && (matches!(column, Column::Numbers { scale: 0, .. }) || (0..batch.len).all(is_integer));
        Ok(())
    })?;
    Ok(are_integers)
}
