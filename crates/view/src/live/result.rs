//! A running plan that is given a table's changes.

use std::sync::Arc;

use keyfold_runtime::Budget;
use keyfold_table::{Changes, Result};

use crate::execution::Execution;
use crate::open::open;
use crate::operator::{Arrival, Operator, Sink, StepOutcome, state_meter};
use crate::operators::{ChangePrinter, OutputNode};
use crate::{Query, Source};

/// Turns changes to rows into changes to a query's result. It does no I/O, and has no thread and no budget;
/// [`LiveGroups`](super::LiveGroups) connects one to a table.
///
/// It holds every group in memory, and for `min`, `max` and `distinct` each group's distinct values.
///
/// ```
/// use keyfold_table::Change;
/// use keyfold_view::{LiveResult, Query};
///
/// let mut totals = LiveResult::new(&Query::new("city", "sum:qty")?)?;
/// totals.apply(&[Change::insert(b"1", br#"{"city":"Oslo","qty":2}"#)].into_iter().collect());
/// let changes = totals.commit();
/// assert!(changes.iter().eq([Change::insert(br#"["Oslo"]"#, br#"{"city":"Oslo","sum_qty":2}"#)]));
/// # Ok::<(), keyfold_table::Error>(())
/// ```
pub struct LiveResult {
    root: Box<dyn Operator>,
    printer: ChangePrinter,
}

impl LiveResult {
    /// The result over no rows, of which the first [`commit`](Self::commit) tells.
    pub fn new(query: &Query) -> Result<Self> {
        Self::within(query, &Budget::new(usize::MAX))
    }

    pub(super) fn within(query: &Query, budget: &Budget) -> Result<Self> {
        let root = open(query.plan(Source::changes())?, &Execution::new(budget))?;
        Ok(Self { root, printer: ChangePrinter::new(Arc::new(query.output()), state_meter(budget)) })
    }

    /// Takes in changes to the rows that pass the query's filter. Each must have its old and new values.
    pub fn apply(&mut self, changes: &Changes) {
        self.take_in(Arrival::Changes(changes));
    }

    /// Forgets every row. The next commit tells how the rows that are applied meanwhile differ from them.
    pub fn forget_rows(&mut self) {
        self.take_in(Arrival::Reset);
    }

    /// Ends a batch, and gives one change for each result row that is not as it was. A key is the JSON array
    /// of a group's values, and a value its row.
    pub fn commit(&mut self) -> Changes {
        self.take_in(Arrival::Commit);
        self.take_changes()
    }

    fn take_in(&mut self, mut arrival: Arrival<'_>) {
        while self.step(arrival, true).expect("the groups fit in memory") == StepOutcome::Busy {
            arrival = Arrival::Nothing;
        }
    }

    /// Takes one step. The changes that come of it are kept if they are `wanted`.
    #[inline]
    pub(super) fn step(&mut self, arrival: Arrival<'_>, wanted: bool) -> Result<StepOutcome> {
        self.root.step(arrival, &mut [&mut |batch| if wanted { self.printer.add(batch) } else { Ok(()) }])
    }

    pub(super) fn take_changes(&mut self) -> Changes {
        self.printer.finish()
    }

    /// See [`Operator::replay`].
    pub(super) fn replay(&self, budget: &Budget, sink: Sink<'_>) -> Result<()> {
        self.root.replay(budget, sink)
    }

    pub(super) fn output(&self) -> Arc<OutputNode> {
        Arc::clone(&self.printer.output)
    }
}

impl std::fmt::Debug for LiveResult {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LiveResult").finish_non_exhaustive()
    }
}
