//! The files that a session's queries read.

use std::collections::BTreeMap;

use keyfold_formats::{Input, ReadOptions};
use keyfold_table::{Error, Result};
use keyfold_view::Source;
use parking_lot::Mutex;

use crate::sql::result::FileNotes;

const STANDARD_INPUT: &str = "-";

/// A pipe cannot be read again. So a file is opened once for a statement, however often that runs, and standard input
/// once for a session.
pub(super) struct OpenFiles {
    options: ReadOptions,
    /// The columns to read as text, in those files that have them.
    text: Vec<String>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Those of this statement.
    by_path: BTreeMap<String, Result<Source>>,
    /// As an earlier statement left it.
    standard_input: Option<Result<Source>>,
    /// The text columns that no file has had so far, each with the error of this statement's first file to lack it.
    unmatched: BTreeMap<String, Option<Error>>,
}

impl OpenFiles {
    pub(super) fn new(mut options: ReadOptions) -> Self {
        let text = std::mem::take(&mut options.text);
        let unmatched = text.iter().map(|name| (name.clone(), None)).collect();
        Self { options, text, state: State { unmatched, ..State::default() }.into() }
    }

    pub(super) fn open(&self, path: &str) -> Result<Source> {
        let State { by_path, standard_input, unmatched } = &mut *self.state.lock();
        let open = || {
            let earlier = standard_input.clone().filter(|_| path == STANDARD_INPUT);
            let source = earlier.unwrap_or_else(|| Source::file(Input::path(path), &self.options))?;
            for name in &self.text {
                match (source.read_as_text(name), unmatched.get_mut(name)) {
                    (Ok(true), _) => _ = unmatched.remove(name),
                    (Err(lack), Some(first @ None)) => *first = Some(lack),
                    _ => {}
                }
            }
            Ok(source)
        };
        by_path.entry(path.into()).or_insert_with(open).clone()
    }

    /// Refuses a text column that none of the files so far has, since its name may be misspelt.
    pub(super) fn check_text_columns(&self) -> Result<()> {
        self.state.lock().unmatched.values().flatten().next().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn refuse_standard_input(&mut self, refusal: Error) {
        self.state.get_mut().standard_input = Some(Err(refusal));
    }

    pub(super) fn end_statement(&mut self) -> FileNotes {
        let State { by_path, standard_input, unmatched } = self.state.get_mut();
        *standard_input = by_path.get(STANDARD_INPUT).cloned().or(standard_input.take());
        unmatched.values_mut().for_each(|lack| *lack = None);
        FileNotes(std::mem::take(by_path).into_values().flatten().collect())
    }
}
