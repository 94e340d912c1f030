//! What a run remembers of its blocks' contents.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use keyfold_rows::Kinds;

/// Top-level fields, each with the kinds of value that it may have.
pub type FieldKinds = BTreeMap<String, Kinds>;

pub(crate) struct Summaries {
    pub(crate) fields: Box<[OnceLock<Option<Arc<FieldKinds>>>]>,
    /// The latest list, which the next block most likely shares.
    pub(crate) latest: Mutex<Arc<FieldKinds>>,
    pub(crate) has_only_text_keys: OnceLock<bool>,
}

impl Summaries {
    pub(crate) fn new(blocks: usize) -> Self {
        let (latest, has_only_text_keys) = Default::default();
        Self { fields: (0..blocks).map(|_| OnceLock::new()).collect(), latest, has_only_text_keys }
    }
}
