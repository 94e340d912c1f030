//! The value past which a top N has no use for rows. It hands that down to its scan, which then decodes little else.

use keyfold_rows::{Column, Value};
use keyfold_table::RuntimeFilter;
use parking_lot::Mutex;

use crate::OrderTerm;
use crate::operators::sorting::{Abbreviation, abbreviate};

/// All the threads of a top N share one, and move it forward as they find better rows.
#[derive(Debug)]
pub(crate) struct Cutoff {
    term: OrderTerm,
    last: Mutex<Abbreviation>,
}

impl Cutoff {
    /// One for the first `term` of an order.
    pub(crate) fn new(term: OrderTerm) -> Self {
        Self { term: OrderTerm { column: 0, ..term }, last: Abbreviation::LAST.into() }
    }

    /// Says that N rows are not after `bound`.
    pub(crate) fn advance(&self, bound: Abbreviation) {
        let mut last = self.last.lock();
        *last = bound.min(*last);
    }
}

impl RuntimeFilter for Cutoff {
    fn select(&self, column: Column<'_>, rows: &[usize], kept: &mut Vec<usize>) {
        let (last, mut abbreviations) = (*self.last.lock(), Vec::new());
        abbreviate(self.term, &[column], rows.len(), &mut abbreviations);
        kept.extend(
            rows.iter().zip(abbreviations).filter(|(_, own)| !own.is_after(last)).map(|(row, _)| row),
        );
    }

    /// Bounds say nothing of nulls, which may come first.
    fn may_hold_within(&self, _: &[Value<'_>; 2]) -> bool {
        true
    }
}
