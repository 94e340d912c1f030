//! Tests a whole row and reads its columns, with one pass over its JSON.

use keyfold_rows::{Expr, Fields, Filter, Value};
use smallvec::{SmallVec, smallvec};

use super::ScanColumn;
use crate::Row;

/// Reads some columns of the rows that pass a filter, a row at a time.
#[derive(Debug)]
pub struct RowParser {
    /// Those of the columns, and then those that only the filter reads.
    fields: Fields,
    columns: Vec<ScanColumn>,
    /// The part of the filter that reads only fields, as columns at their places in `fields`.
    on_fields: Expr,
    /// The rest of it, if there is any.
    on_rows: Option<Filter>,
}

impl RowParser {
    /// A parser of `columns`.
    pub fn new(columns: &[ScanColumn], filter: &Filter) -> Self {
        let mut names = Vec::from_iter(columns.iter().filter_map(ScanColumn::as_field).map(String::from));
        let (on_rows, on_fields) = filter.split_off_fields();
        let mut on_fields = on_fields.expr().clone();
        on_fields.visit_leaves(&mut |leaf| {
            if let Expr::Field(field) = leaf {
                let place = names.iter().position(|name| name == field.name()).unwrap_or(names.len());
                names.extend((place == names.len()).then(|| field.name().into()));
                *leaf = Expr::Column(place);
            }
        });
        let on_rows = Some(on_rows).filter(|filter| !filter.is_all());
        Self { fields: Fields::new(names), columns: columns.into(), on_fields, on_rows }
    }

    /// Appends the columns of `row` to `cells` and returns true, if it passes the filter.
    #[inline]
    pub fn parse<'a>(&self, key: &'a [u8], row: Row<&'a [u8]>, cells: &mut Vec<Value<'a>>) -> bool {
        if self.on_rows.as_ref().is_some_and(|filter| !filter.matches(key, row.value)) {
            return false;
        }
        let (count, mut found) = (self.fields.names().len(), SmallVec::from_buf([None; 8]));
        if count > found.len() {
            found = smallvec![None; count];
        }
        if count > 0 {
            self.fields.extract_raw(row.value, &mut found[..count]);
        }
        let field = |place: usize| self.fields.value_in(row.value, place, found[place]);
        if self.on_fields.holds(|place| Ok(field(place))) != Ok(true) {
            return false;
        }
        let mut fields_read = 0;
        cells.extend(self.columns.iter().map(|column| match column {
            ScanColumn::Field(_) => {
                fields_read += 1;
                field(fields_read - 1)
            }
            _ => column.read(key, row.value, Some(row.map(drop))),
        }));
        true
    }
}
