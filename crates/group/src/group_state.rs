//! One group that rows enter and leave.

use keyfold_runtime::{MemoryMeter, OverBudget};

use crate::datum::allocated;
use crate::state::AggregateState;
use crate::{Aggregator, Cell, Datum};

/// One group's aggregates, to which rows can be added and from which they can be retracted.
///
/// Its cells are always those of a grouper given the rows that are left.
///
/// ```
/// use keyfold_group::{Aggregator, Function, GroupState};
///
/// let aggregators = [Aggregator::Of(Function::Sum, 0), Aggregator::Of(Function::Max, 0)];
/// let mut group = GroupState::new(&aggregators);
/// for float in [1e17, 1.5, 2.25] {
///     group.add(&aggregators, &[float.into()]);
/// }
/// group.retract(&aggregators, &[1e17.into()]);
/// assert_eq!(group.cells().collect::<Vec<_>>(), [Ok(3.75.into()), Ok(2.25.into())]);
/// ```
pub struct GroupState {
    rows: i64,
    states: Box<[AggregateState]>,
}

impl GroupState {
    /// A group with no rows. Every later call must be given the same `aggregators`.
    pub fn new(aggregators: &[Aggregator]) -> Self {
        Self {
            rows: 0,
            states: aggregators.iter().map(|aggregator| aggregator.start().retractable()).collect(),
        }
    }

    /// Adds a row. A column that it lacks is null.
    #[inline]
    pub fn add(&mut self, aggregators: &[Aggregator], row: &[Datum<'_>]) {
        self.update(aggregators, row, true, &mut MemoryMeter::unlimited()).expect("there is no limit");
    }

    /// Takes away a row that was added.
    #[inline]
    pub fn retract(&mut self, aggregators: &[Aggregator], row: &[Datum<'_>]) {
        self.update(aggregators, row, false, &mut MemoryMeter::unlimited()).expect("there is no limit");
    }

    /// Adds a row if it `enters`, or else takes it away, and tells `meter` how [`heap_bytes`](Self::heap_bytes)
    /// changes. A list or table of values grows only if the meter has room. After a refusal, drop the group.
    #[inline]
    pub fn update(
        &mut self,
        aggregators: &[Aggregator],
        row: &[Datum<'_>],
        enters: bool,
        meter: &mut MemoryMeter,
    ) -> Result<(), OverBudget> {
        let weight = if enters { 1 } else { -1 };
        self.rows += weight;
        for (state, aggregator) in self.states.iter_mut().zip(aggregators) {
            let datum = match aggregator.column().map(|column| row.get(column)) {
                None => &Datum::NULL,
                Some(Some(datum)) if !datum.is_null() => datum,
                Some(_) => continue,
            };
            match state {
                AggregateState::Count(count) => *count += weight,
                AggregateState::Sum(sum) | AggregateState::Avg(sum) => {
                    let before = sum.heap_bytes();
                    sum.update(datum, weight);
                    meter.recount(before, sum.heap_bytes())?;
                }
                _ => {
                    let before = state.heap_bytes();
                    meter.make_room(state.growth(datum))?;
                    state.update(datum, weight);
                    meter.recount(before, state.heap_bytes())?;
                }
            }
        }
        Ok(())
    }

    /// What it holds on the heap.
    pub fn heap_bytes(&self) -> usize {
        allocated(size_of_val(&*self.states))
            + self.states.iter().map(AggregateState::heap_bytes).sum::<usize>()
    }

    /// Starts loading the accumulators, ahead of an update.
    #[inline]
    pub fn prefetch(&self) {
        keyfold_index::prefetch(self.states.as_ptr().cast(), size_of_val(&*self.states));
    }

    /// Starts loading the values behind `min` and `max`. Call it a little after [`prefetch`](Self::prefetch).
    #[inline]
    pub fn prefetch_values(&self) {
        for state in &self.states {
            if let AggregateState::Ranked(extreme) = state {
                extreme.prefetch();
            }
        }
    }

    /// Whether every row has been retracted.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// The result of each aggregator.
    #[inline]
    pub fn cells(&self) -> impl ExactSizeIterator<Item = Cell<'static>> {
        self.states.iter().map(AggregateState::result)
    }
}

impl std::fmt::Debug for GroupState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.cells()).finish()
    }
}
