//! What to compute, in which order, and within how much memory.

use std::path::PathBuf;

use keyfold_runtime::{Budget, CancelToken};

use crate::allowance::{MIN_GROUPER_MEMORY, spare};
use crate::{Aggregator, Sort, SortColumn};

/// The memory budget, unless another is set.
pub const DEFAULT_MEMORY: usize = 1 << 30;

/// A GROUP BY, ready to be run on rows or on columns. By default the groups come in the order of their
/// keys.
#[derive(Clone, Debug)]
pub struct Grouping {
    pub(crate) aggregators: Vec<Aggregator>,
    /// `None` if any order will do.
    pub(crate) order: Option<Vec<Sort>>,
    pub(crate) limit: Option<usize>,
    pub(crate) memory: usize,
    pub(crate) budget: Option<Budget>,
    pub(crate) directory: PathBuf,
    pub(crate) may_overdraw: bool,
    is_parallel: bool,
}

impl Grouping {
    /// Computes `aggregators` for each group.
    pub fn new(aggregators: impl IntoIterator<Item = Aggregator>) -> Self {
        let (aggregators, directory) = (aggregators.into_iter().collect(), std::env::temp_dir());
        Self {
            aggregators,
            order: Some(Vec::new()),
            limit: None,
            memory: DEFAULT_MEMORY,
            budget: None,
            directory,
            may_overdraw: false,
            is_parallel: true,
        }
    }

    /// Orders the groups by `order`, and then by key.
    #[must_use]
    pub fn order_by(self, order: impl IntoIterator<Item = Sort>) -> Self {
        Self { order: Some(order.into_iter().collect()), ..self }
    }

    /// Lets the groups come in any order, unless there is a limit.
    #[must_use]
    pub fn unordered(self) -> Self {
        Self { order: None, ..self }
    }

    /// Gives only the first `groups`. If the order names no aggregator, memory follows this limit.
    #[must_use]
    pub fn limit(self, groups: usize) -> Self {
        Self { limit: Some(groups), ..self }
    }

    /// Spills to temporary files rather than hold more than about so many `bytes`, over all threads.
    #[must_use]
    pub fn memory(self, bytes: usize) -> Self {
        Self { memory: bytes, ..self }
    }

    /// Reserves memory from a `budget` that other queries share, as the groups grow and until the result is dropped.
    /// It spills when no more is granted, and is refused only if too little is left to start.
    #[must_use]
    pub fn budget(self, budget: Budget) -> Self {
        Self { budget: Some(budget), ..self }
    }

    /// Never refuses to start: a grouper takes the least that it needs even if the [budget](Self::budget) is spent.
    /// That suits one stage of a larger query, whose other stages may hold the rest.
    #[must_use]
    pub fn overdraw(self) -> Self {
        Self { may_overdraw: true, ..self }
    }

    /// With `false`, it works on the caller's thread alone, and so never waits for rayon's pool.
    #[must_use]
    pub fn parallel(self, is_parallel: bool) -> Self {
        Self { is_parallel, ..self }
    }

    /// Spills into `directory`, not the system's temporary one. The files have no names.
    #[must_use]
    pub fn spill_directory(self, directory: impl Into<PathBuf>) -> Self {
        Self { directory: directory.into(), ..self }
    }

    /// How many groupers to run side by side: one for each core, if the budget allows.
    pub fn threads(&self) -> usize {
        let memory = self.budget.as_ref().map_or(self.memory, |budget| self.memory.min(spare(budget) / 2));
        if self.is_parallel {
            rayon::current_num_threads().min(memory / MIN_GROUPER_MEMORY).max(1)
        } else {
            1
        }
    }

    /// For rayon's `with_min_len`. Work that is not split stays on the caller's thread.
    pub(crate) fn min_job_len(&self) -> usize {
        if self.is_parallel { 1 } else { usize::MAX }
    }

    pub(crate) fn terms(&self) -> &[Sort] {
        self.order.as_deref().unwrap_or_default()
    }

    /// The limit, if a group's place is known before all of its rows are.
    pub(crate) fn early_limit(&self) -> Option<usize> {
        self.limit.filter(|_| self.terms().iter().all(|sort| matches!(sort.column, SortColumn::Key(_))))
    }
}

/// Makes `job` run under this thread's [`CancelToken`], on whichever thread it is called.
pub(crate) fn cancellable<A, T>(job: impl Fn(A) -> T + Sync + Send) -> impl Fn(A) -> T + Sync + Send {
    let token = CancelToken::current().unwrap_or_default();
    move |argument| token.run(|| job(argument))
}
