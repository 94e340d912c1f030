//! The result of a query that is run once.

use std::collections::VecDeque;

use keyfold_message::Message;
use keyfold_table::{Error, ErrorKind, Pair, Result, RowSource, Rows};
use rayon::prelude::*;

use crate::plan::Plan;

/// So much of each part is printed ahead of the reader.
const PAGE_BYTES: usize = 2 << 20;

/// The result of a query.
#[derive(Debug)]
pub struct Groups {
    /// One for each group. The key is the JSON array of the group's values, and the value a JSON
    /// object of every column. If a sum met what is not a number, an error follows the last row.
    pub rows: Rows,
    /// What the user should be told, such as a field that no row has.
    pub notes: Vec<Message>,
}

/// A query that has been run, before it is printed.
pub(crate) struct Outcome {
    pub(crate) plan: Plan,
    pub(crate) groups: keyfold_group::Groups,
    /// The error to end with.
    pub(crate) complaint: Option<Error>,
    pub(crate) notes: Vec<Message>,
}

impl Outcome {
    pub(crate) fn into_json(self) -> Groups {
        let Self { plan, groups, complaint, notes } = self;
        let pages = groups.into_parts().into_iter().map(|part| Page { rest: Some(part), ..Page::default() });
        Groups { rows: Rows::new(Printer { plan, pages: pages.collect(), complaint }), notes }
    }
}

/// Prints the next few parts of a result side by side, and lends their rows in order.
struct Printer {
    plan: Plan,
    pages: VecDeque<Page>,
    complaint: Option<Error>,
}

/// The rows of one part that have been printed and not yet read.
#[derive(Default)]
struct Page {
    text: Vec<u8>,
    /// Where each row starts in the text, where its key ends, and where it ends.
    rows: VecDeque<[usize; 3]>,
    rest: Option<keyfold_group::Groups>,
}

impl Page {
    fn fill(&mut self, plan: &Plan) -> Result<()> {
        let Self { text, rows, rest } = self;
        if rows.is_empty() {
            text.clear();
        }
        while text.len() < PAGE_BYTES
            && let Some(groups) = rest
        {
            let printed = groups.next_with(|key, cells| {
                let start = text.len();
                plan.write_key(text, key);
                let middle = text.len();
                plan.write_row(text, key, cells);
                rows.push_back([start, middle, text.len()]);
            });
            if printed.map_err(failure)?.is_none() {
                *rest = None;
            }
        }
        Ok(())
    }
}

impl RowSource for Printer {
    fn next_row(&mut self) -> Result<Option<Pair<'_>>> {
        while let Some(first) = self.pages.front_mut() {
            if let Some([start, middle, end]) = first.rows.pop_front() {
                let text = &self.pages[0].text;
                return Ok(Some((&text[start..middle], &text[middle..end])));
            }
            if first.rest.is_none() {
                self.pages.pop_front();
                continue;
            }
            let wave = self.pages.make_contiguous().par_iter_mut().take(rayon::current_num_threads());
            if let Err(error) = wave.try_for_each(|page| page.fill(&self.plan)) {
                self.pages.clear();
                self.complaint = Some(error);
            }
        }
        self.complaint.take().map_or(Ok(None), Err)
    }
}

pub(crate) fn failure(error: keyfold_group::Error) -> Error {
    let is_spill = matches!(error, keyfold_group::Error::Spill(_));
    Error::new(if is_spill { ErrorKind::Io } else { ErrorKind::Invalid }, error)
}
