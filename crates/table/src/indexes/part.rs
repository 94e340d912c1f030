//! The entries that one layer has in one index.

use std::sync::Arc;

use keyfold_index::{Layers, Map, Run};

use super::{IndexDefinition, StaleRanges};

/// One layer's entries, in a map or in a run. Clones share them.
#[derive(Clone)]
pub(crate) struct IndexPart {
    pub(super) entries: Layers,
    pub(super) stale: Arc<StaleRanges>,
}

impl IndexPart {
    pub(crate) fn of_map(entries: Map, stale: Arc<StaleRanges>) -> Self {
        Self { entries: Layers::new([entries], []), stale }
    }
}

/// The part of a run. It is known by its fields, since those alone decide its entries.
#[derive(Clone)]
pub(crate) struct IndexRun {
    pub(crate) fields: Arc<[String]>,
    pub(crate) part: IndexPart,
}

impl IndexRun {
    pub(crate) fn new(fields: &[String], run: Run) -> Self {
        Self {
            fields: fields.into(),
            part: IndexPart { entries: Layers::new([], [run]), stale: Arc::default() },
        }
    }

    pub(crate) fn file(&self) -> &Run {
        &self.part.entries.runs()[0]
    }

    pub(crate) fn is_of(&self, index: &IndexDefinition) -> bool {
        *self.fields == *index.fields()
    }
}

/// An index that has a part for every layer of a snapshot, newest first.
pub(crate) struct ReadyIndex {
    pub(crate) definition: IndexDefinition,
    pub(crate) parts: Vec<IndexPart>,
}
