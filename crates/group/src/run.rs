//! Grouping columns that are in memory, on every core.

use std::sync::atomic::{AtomicUsize, Ordering};

use keyfold_runtime::check_cancelled;
use rayon::prelude::*;

use crate::grouper::check_columns;
use crate::grouping::cancellable;
use crate::{Column, Error, Grouper, Grouping, Groups, Result, RowSerde};

/// How many rows a thread takes at a time from columns in memory.
const MORSEL_ROWS: usize = 1 << 16;

impl Grouping {
    /// Groups columns of so many `rows` by `keys`, on every core. Aggregators read `inputs`.
    pub fn run(&self, rows: usize, keys: &[Column<'_>], inputs: &[Column<'_>]) -> Result<Groups> {
        check_columns(rows, keys, inputs)?;
        let threads = if rows > MORSEL_ROWS { self.threads().min(rows.div_ceil(MORSEL_ROWS)) } else { 1 };
        let mut groupers = self.groupers((0..threads).map(|_| RowSerde::new(keys.len(), usize::MAX)))?;
        let next_row = AtomicUsize::new(0);
        let work = |grouper: &mut Grouper<RowSerde>| loop {
            check_cancelled()?;
            match next_row.fetch_add(MORSEL_ROWS, Ordering::Relaxed) {
                start if start < rows => {
                    grouper.add_range(start..rows.min(start + MORSEL_ROWS), keys, inputs)?
                }
                _ => return Ok::<_, Error>(()),
            }
        };
        match &mut groupers[..] {
            [only] => work(only)?,
            several => several.par_iter_mut().try_for_each(cancellable(work))?,
        }
        self.finish(groupers)
    }
}
