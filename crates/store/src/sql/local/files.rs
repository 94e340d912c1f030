//! The files that a session's queries read.

use std::collections::BTreeMap;

use keyfold_formats::{Input, ReadOptions};
use keyfold_table::{Error, Result};
use keyfold_view::Source;
use parking_lot::Mutex;

const STANDARD_INPUT: &str = "-";

/// A pipe cannot be read again. So a file is opened once for a statement, however often that runs, and standard input
/// once for a session.
pub(super) struct OpenFiles {
    options: ReadOptions,
    by_path: Mutex<BTreeMap<String, Result<Source>>>,
}

impl OpenFiles {
    pub(super) fn new(options: ReadOptions) -> Self {
        Self { options, by_path: Mutex::default() }
    }

    pub(super) fn open(&self, path: &str) -> Result<Source> {
        let open = || Source::file(Input::path(path), &self.options);
        self.by_path.lock().entry(path.into()).or_insert_with(open).clone()
    }

    pub(super) fn refuse_standard_input(&mut self, refusal: Error) {
        self.by_path.get_mut().insert(STANDARD_INPUT.into(), Err(refusal));
    }

    pub(super) fn end_statement(&mut self) {
        self.by_path.get_mut().retain(|path, _| path == STANDARD_INPUT);
    }
}
