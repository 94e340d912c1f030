//! Where a scan's rows come from, and what a planner may ask of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use keyfold_formats::{Input, ReadOptions};
use keyfold_rows::{Filter, Kinds};
use keyfold_table::{Result, Snapshot};

/// Writes that are not yet committed. `None` deletes a row.
pub type PendingWrites = BTreeMap<bytes::Bytes, Option<bytes::Bytes>>;

/// A table at one state, or a file. Clones share what has been learnt of it.
#[derive(Clone, Debug)]
pub struct Source {}

/// What a sample says of the rows that pass a filter.
#[derive(Clone, Debug)]
pub struct Estimate {
    /// How many rows there are, whether they pass or not.
    pub total: f64,
    /// How many pass. It is at least 1.
    pub rows: f64,
}

impl Source {
    /// The rows of `snapshot`, if there is one, as `writes` would leave them.
    pub fn table(_name: &str, _snapshot: Option<Snapshot>, _writes: Arc<PendingWrites>) -> Self {
        todo!()
    }

    /// The records of a CSV or JSON file, as an import would store them.
    pub fn file(_input: Input, _options: &ReadOptions) -> Result<Self> {
        todo!()
    }

    /// The name of the table or the file.
    pub fn name(&self) -> &str {
        todo!()
    }

    /// Whether it is a file.
    pub fn is_file(&self) -> bool {
        todo!()
    }

    /// Whether it has no rows.
    pub fn is_empty(&self) -> Result<bool> {
        todo!()
    }

    /// Whether any row has a top-level field of just this name. It is quick if one of the first rows has.
    pub fn has_field(&self, _name: &str) -> Result<bool> {
        todo!()
    }

    /// The top-level fields that any row has: those of the first row in their order, and then the others by name.
    pub fn fields(&self) -> Result<Vec<String>> {
        todo!()
    }

    /// Kinds of value that `field` has. They are all of them, unless one is `wanted`.
    pub fn kinds(&self, _field: &str, _wanted: Kinds) -> Result<Kinds> {
        todo!()
    }

    /// About how many rows pass `filter`.
    pub fn estimate(&self, _filter: &Filter) -> Result<Estimate> {
        todo!()
    }

    /// About how many different values `field` has in all the rows. It is at least 1.
    pub fn distinct(&self, _field: &str) -> Result<f64> {
        todo!()
    }
}
