//! The order of result rows, for readers that get them as events.

use keyfold_rows::Fields;
use keyfold_table::Result;
use keyfold_wire::Value;

use crate::operators::SortKeys;
use crate::{Query, Source};

/// Tells where a row of a live result belongs, since events come in no particular order.
#[derive(Debug)]
pub struct RowOrder {
    keys: SortKeys,
    columns: Fields,
}

impl RowOrder {
    /// The order that `query` asks for.
    pub fn new(query: &Query) -> Result<Self> {
        let keys = SortKeys::of(&query.plan(Source::changes())?).expect("a query orders its groups");
        Ok(Self { keys, columns: Fields::new(query.columns()) })
    }

    /// Bytes that sort as the result row `row` does.
    pub fn sort_key(&self, row: &[u8]) -> Vec<u8> {
        let mut values = vec![Value::Null; self.columns.names().len()];
        self.columns.extract(row, &mut values);
        let mut sort_key = Vec::new();
        self.keys.put(values.into_iter(), &mut sort_key);
        sort_key
    }
}
