//! What to compute for each group.

use std::fmt;
use std::sync::Arc;

use crate::percentile::Percentile;
use crate::state::AggregateState;
use crate::{Accumulator, Function, Number};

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

    /// The value that `fraction` of the numbers in `column` lie below, which is interpolated exactly between its two
    /// neighbours. A fraction beyond 0 or 1 counts as that. It holds each of a group's numbers, most in eight bytes.
    pub fn percentile(column: usize, fraction: Number<'static>) -> Self {
        let fraction = Arc::new(fraction.clamp(0.into(), 1.into()));
        Self::custom(column, move || Percentile::new(Arc::clone(&fraction)))
    }

    /// The column that this reads.
    #[inline]
    pub fn column(&self) -> Option<usize> {
        match self {
            Self::Rows => None,
            Self::Of(_, column) | Self::Custom(_, column) => Some(*column),
        }
    }

    /// The state of a group that has no rows yet.
    #[inline]
    pub(crate) fn start(&self) -> AggregateState {
        match self {
            Self::Rows => Function::Count.start(),
            Self::Of(function, _) => function.start(),
            Self::Custom(start, _) => AggregateState::Custom(start()),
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
