//! Filters that are known only once a query runs, such as the keys that a join can match.

use std::fmt::Debug;
use std::sync::Arc;

use keyfold_rows::{Column, Value};

/// A filter that lets more than this share of rows through costs more than it saves.
const USELESS: f64 = 0.9;
/// It is judged on about so many rows, the latest.
const WINDOW_ROWS: f64 = 16_384.0;
/// A useless one is tried again after so many blocks, since the rows may be clustered.
const RESTING_BLOCKS: u32 = 24;

/// The values of one column that are of use to whoever reads a scan.
pub trait RuntimeFilter: Debug + Send + Sync {
    /// Adds to `kept` those of `rows` whose value may be of use. `column` has a value for each of them.
    fn select(&self, column: Column<'_>, rows: &[usize], kept: &mut Vec<usize>);

    /// False only if neither null nor any value from the first of `bounds` to the second is of use.
    fn may_hold_within(&self, bounds: &[Value<'_>; 2]) -> bool;
}

/// A filter, and how well it has done on one thread.
#[derive(Debug)]
pub(super) struct ColumnFilter {
    pub(super) column: usize,
    pub(super) filter: Arc<dyn RuntimeFilter>,
    tried: f64,
    kept: f64,
    resting: u32,
    passed: Vec<usize>,
}

impl ColumnFilter {
    pub(super) fn new(column: usize, filter: Arc<dyn RuntimeFilter>) -> Self {
        Self { column, filter, tried: 0.0, kept: 0.0, resting: 0, passed: Vec::new() }
    }

    /// The share of rows that it has let through. One that is untried seems the best, so that it gets its turn.
    pub(super) fn pass_rate(&self) -> f64 {
        self.kept / self.tried.max(1.0)
    }

    /// Whether to try it on the next block.
    pub(super) fn is_due(&mut self) -> bool {
        let is_due = self.resting == 0;
        self.resting = self.resting.saturating_sub(1);
        is_due
    }

    /// Keeps those of `rows` that pass. `column` has a value for each of them.
    pub(super) fn apply(&mut self, column: Column<'_>, rows: &mut Vec<usize>) {
        let Self { passed, tried, kept, .. } = self;
        passed.clear();
        self.filter.select(column, rows, passed);
        let fading = (WINDOW_ROWS / tried.max(1.0)).min(1.0);
        (*tried, *kept) = (*tried * fading + rows.len() as f64, *kept * fading + passed.len() as f64);
        if *tried >= WINDOW_ROWS && *kept > *tried * USELESS {
            self.resting = RESTING_BLOCKS;
        }
        std::mem::swap(rows, passed);
    }
}
