//! What the operators of one run share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use keyfold_rows::{Column, RowError};
use keyfold_runtime::Budget;
use keyfold_table::Error;

use crate::Origin;

/// How far a query has come. Another thread may read it while the query runs.
#[derive(Debug, Default)]
pub struct Progress {
    pub(crate) done: AtomicU64,
    pub(crate) total: AtomicU64,
    has_failed_row: AtomicBool,
    /// Whether an operator has mapped temporary files.
    pub(crate) has_spilled: AtomicBool,
}

impl Progress {
    /// About how many rows its scans have been through, and how many they have in all.
    pub fn rows(&self) -> (u64, u64) {
        (self.done.load(Relaxed), self.total.load(Relaxed))
    }

    /// Whether it met a row that it could not evaluate.
    pub fn has_failed_row(&self) -> bool {
        self.has_failed_row.load(Relaxed)
    }

    pub(crate) fn has_spilled(&self) -> bool {
        self.has_spilled.load(Relaxed)
    }
}

#[derive(Clone)]
pub(crate) struct Execution {
    pub(crate) budget: Budget,
    pub(crate) progress: Arc<Progress>,
    threads: Arc<AtomicUsize>,
}

impl Execution {
    /// A run on one thread, whose progress nobody follows.
    pub(crate) fn new(budget: &Budget) -> Self {
        Self::followed_by(budget, Arc::default())
    }

    pub(crate) fn followed_by(budget: &Budget, progress: Arc<Progress>) -> Self {
        Self { budget: budget.clone(), progress, threads: Arc::new(1.into()) }
    }

    /// How many sinks an operator gives each of its inputs. It is settled after they are opened, before the first step.
    pub(crate) fn threads(&self) -> usize {
        self.threads.load(Relaxed)
    }

    /// Settles that for all its clones.
    pub(crate) fn with_threads(self, threads: usize) -> Self {
        self.threads.store(threads, Relaxed);
        self
    }

    /// The error for a row of `columns` that cannot be evaluated.
    pub(crate) fn row_error(&self, error: &RowError, origins: &[Origin], columns: &[Column<'_>]) -> Error {
        self.progress.has_failed_row.store(true, Relaxed);
        let values = origins.iter().map(|origin| (&origin.label, columns[origin.column].value(error.row)));
        let named =
            values.filter(|(_, value)| !value.is_null()).map(|(label, value)| format!("{label} {value}"));
        match Vec::from_iter(named).join(" and ") {
            places if places.is_empty() => Error::invalid(error),
            places => Error::invalid(format!("{error}, at {places}")),
        }
    }
}
