//! Writes to several tables, and the conditions on them.

use std::collections::BTreeMap;

use keyfold_log::{Batch, Position};
use keyfold_table::{Condition, Part, Result};

/// A position in each of some tables, by name.
pub type Positions = BTreeMap<String, Position>;

/// Refuses names that cannot be those of one transaction or snapshot.
pub fn check_names<'a>(mut names: impl ExactSizeIterator<Item = &'a String>) -> Result<()> {
    keyfold_log::check_set_size(names.len())?;
    Ok(names.try_for_each(|name| keyfold_log::check_name(name))?)
}

/// Writes to several tables that are all stored, if all the conditions hold, or else none.
///
/// ```
/// use keyfold_store::{Commit, Store};
/// use keyfold_table::Condition;
///
/// let store = Store::in_memory();
/// let mut order = Commit::new();
/// order.require("orders", Condition::absent("7")).put("orders", "7", "open").put("lines", "7/1", "figs");
/// store.commit(&order)?;
/// assert!(store.commit(&order).is_err());
/// # Ok::<(), keyfold_table::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Commit {
    pub(crate) parts: BTreeMap<String, Part>,
}

impl Commit {
    /// One with no writes and no conditions.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a write that sets `key` in `table`.
    pub fn put(&mut self, table: &str, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> &mut Self {
        self.part(table).batch.put(key, value);
        self
    }

    /// Adds a write that deletes `key` from `table`.
    pub fn delete(&mut self, table: &str, key: impl AsRef<[u8]>) -> &mut Self {
        self.part(table).batch.delete(key);
        self
    }

    /// Adds all the writes of `batch`, for `table`.
    pub fn write(&mut self, table: &str, batch: &Batch) -> &mut Self {
        self.part(table).batch.append(batch);
        self
    }

    /// Adds a condition on `table`, which need not be written. It is about the rows as they are before the commit.
    pub fn require(&mut self, table: &str, condition: Condition) -> &mut Self {
        self.part(table).reads.rows.push(condition);
        self
    }

    fn part(&mut self, table: &str) -> &mut Part {
        self.parts.entry(table.into()).or_default()
    }

    /// Refuses it if it has too many tables, a name that no table can have, or a key or value that is too long.
    pub fn check_limits(&self) -> Result<()> {
        check_names(self.parts.keys())?;
        Ok(self.parts.values().try_for_each(|part| part.batch.check_limits())?)
    }
}
