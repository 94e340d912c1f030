//! How a table is opened.

use std::sync::Arc;

use keyfold_runtime::Budget;

use crate::{IndexDefinition, Mapper};

/// How a process folds a table. None of it is stored in the log.
#[derive(Clone)]
pub struct TableOptions {
    /// Whether the table follows other writers from the start. Without it the table moves only when it is
    /// written, watched or asked to catch up, which suits a program that reads once and exits.
    pub follow: bool,
    /// The bytes of recent changes that are kept in memory before they go to a checkpoint. They go sooner when
    /// the budget is short.
    pub memory: usize,
    /// The memory that this table shares with the others that are opened with the same budget.
    pub budget: Budget,
    /// Fold only these partitions.
    pub partitions: Option<Vec<u32>>,
    /// Turns records into rows.
    pub mapper: Option<Arc<dyn Mapper>>,
    /// The indexes that it keeps from the start. See [`LiveTable::set_indexes`](crate::LiveTable::set_indexes).
    pub indexes: Vec<IndexDefinition>,
}

impl Default for TableOptions {
    fn default() -> Self {
        Self {
            follow: true,
            memory: 64 << 20,
            budget: Budget::default(),
            partitions: None,
            mapper: None,
            indexes: Vec::new(),
        }
    }
}

impl std::fmt::Debug for TableOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TableOptions")
            .field("follow", &self.follow)
            .field("memory", &self.memory)
            .field("budget", &self.budget.total())
            .field("partitions", &self.partitions)
            .field("mapper", &self.mapper.as_ref().map(|mapper| mapper.identity()))
            .field("indexes", &self.indexes)
            .finish()
    }
}
