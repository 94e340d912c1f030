//! What to compute for each group.

use std::fmt;
use std::sync::Arc;

use keyfold_wire::{DecodeError, Reader};

use crate::{Cell, Datum};

/// A built-in function of a column. Each skips nulls; over no values, counts are 0 and the rest null.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    /// How many values there are.
    Count,
    /// The exact sum; with a binary float among the values, the float nearest to it.
    Sum,
    /// The float nearest to the exact mean.
    Avg,
    /// The lowest value, of any type.
    Min,
    /// The highest value, of any type.
    Max,
    /// How many different values there are.
    Distinct,
}

impl Function {
    /// Every function.
    pub const ALL: [Self; 6] = [Self::Count, Self::Sum, Self::Avg, Self::Min, Self::Max, Self::Distinct];

    /// The name in queries and results.
    pub fn name(self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::Sum => "sum",
            Self::Avg => "avg",
            Self::Min => "min",
            Self::Max => "max",
            Self::Distinct => "distinct",
        }
    }
}

/// One cell of each group's result. Columns are numbered as the rows or batches give them.
#[derive(Clone)]
pub enum Aggregator {
    /// How many rows there are.
    Rows,
    /// A function of a column.
    Of(Function, usize),
    /// Your own function of a column; see [`Aggregator::custom`].
    Custom(Arc<dyn Fn() -> Box<dyn Accumulator> + Send + Sync>, usize),
}

impl Aggregator {
    /// Feeds `column` to an accumulator that `start` makes for each group.
    pub fn custom<A: Accumulator + 'static>(
        column: usize,
        start: impl Fn() -> A + Send + Sync + 'static,
    ) -> Self {
        Self::Custom(Arc::new(move || Box::new(start())), column)
    }

    /// The column that this reads.
    #[inline]
    pub fn column(&self) -> Option<usize> {
        match self {
            Self::Rows => None,
            Self::Of(_, column) | Self::Custom(_, column) => Some(*column),
        }
    }

    /// Closures cannot be compared, so custom aggregators of one column pass for the same.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Rows, Self::Rows) => true,
            (Self::Of(own, _), Self::Of(theirs, _)) => own == theirs && self.column() == other.column(),
            (Self::Custom(_, own), Self::Custom(_, theirs)) => own == theirs,
            _ => false,
        }
    }
}

impl fmt::Debug for Aggregator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rows => formatter.write_str("count"),
            Self::Of(function, column) => write!(formatter, "{}({column})", function.name()),
            Self::Custom(_, column) => write!(formatter, "custom({column})"),
        }
    }
}

/// One group's state for an aggregator of your own. It is never given a null.
///
/// Threads and spills split a group's values among several accumulators, and merge those in any
/// order. The result must not depend on that.
pub trait Accumulator: Send + Sync {
    /// Takes in a value.
    fn add(&mut self, value: &Datum<'_>);

    /// Undoes an earlier [`add`](Self::add) of an equal value. Only [`GroupState`](crate::GroupState)
    /// calls this.
    fn retract(&mut self, value: &Datum<'_>);

    /// Appends the state.
    fn encode(&self, out: &mut Vec<u8>);

    /// Takes in what another accumulator of this aggregator encoded.
    fn merge(&mut self, encoded: &mut Reader<'_>) -> Result<(), DecodeError>;

    /// The result so far.
    fn result(&self) -> Cell<'static>;

    /// What it holds on the heap, which counts against the memory budget.
    fn heap_bytes(&self) -> usize {
        0
    }
}
