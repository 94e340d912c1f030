//! The list of built-in aggregates.
//!
//! To add one, implement [`Accumulator`](crate::Accumulator) and give it a line here, such as
//! `BoolAnd, "bool_and", Custom(Box::new(BoolAnd::default()));`. Parsing, help, error messages, spill and live
//! queries all follow from that line.

use crate::Datum;
use crate::state::AggregateState::{self, *};

/// Each line has a variant, its name in queries, and the state of a group with no rows.
macro_rules! functions {
    ($($(#[$doc:meta])* $variant:ident, $name:literal, $start:expr;)*) => {
        /// A built-in function of a column. Each skips nulls; over no values, counts are 0 and the rest null.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Function {
            $($(#[$doc])* $variant,)*
        }

        impl Function {
            /// Every function.
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            /// The name in queries and results.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            #[inline]
            pub(crate) fn start(self) -> AggregateState {
                match self {
                    $(Self::$variant => $start,)*
                }
            }
        }
    };
}

functions! {
    /// How many values there are.
    Count, "count", Count(0);
    /// The exact sum; with a binary float among the values, the float nearest to it.
    Sum, "sum", Sum(Default::default());
    /// The float nearest to the exact mean.
    Avg, "avg", Avg(Default::default());
    /// The lowest value, of any type.
    Min, "min", Best { highest: false, best: Datum::NULL };
    /// The highest value, of any type.
    Max, "max", Best { highest: true, best: Datum::NULL };
    /// How many different values there are.
    Distinct, "distinct", Distinct(Default::default());
}

impl Function {
    /// Whether it adds its values up, so that one which is not [summable](crate::check_summable) spoils its cell.
    pub fn is_summing(self) -> bool {
        matches!(self.start(), Sum(_) | Avg(_))
    }
}
