//! What every running operator does: it turns changes to its input into changes to its output.

use std::any::Any;
use std::sync::Arc;

use keyfold_message::Message;
use keyfold_runtime::{Budget, CancelToken, MemoryMeter, Share};
use keyfold_table::{Changes, Error, ErrorKind, Result, RuntimeFilter};
use rayon::prelude::*;
use smallvec::SmallVec;

use crate::batch::WeightedBatch;
use crate::key_filter::KeyFilter;
use crate::printed::PrintedRows;

/// Takes the batches of an operator.
pub(crate) type Sink<'a> = &'a mut (dyn FnMut(&WeightedBatch<'_>) -> Result<()> + Send);

/// What the table has sent to a live query. Each operator hands it down to its input.
#[derive(Clone, Copy)]
pub(crate) enum Arrival<'a> {
    Nothing,
    Changes(&'a Changes),
    Reset,
    Commit,
}

/// Where an operator stands after a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StepOutcome {
    /// It has more to do, and must be given [`Arrival::Nothing`] until it is done.
    Busy,
    /// It needs another arrival.
    Idle,
    /// All that it has given is void, and it starts again from no rows.
    Reset,
    /// What it has given adds up to its result on one state of the source. A query that is run once ends here.
    Commit,
}

/// A node of a running plan. It owns the operators that it reads.
pub(crate) trait Operator: Any + Send {
    /// Does some work, and gives `sinks` any batches that come of it. Only an operator with
    /// [`bulk_threads`](Self::bulk_threads) is given several, and it feeds each from one thread.
    fn step(&mut self, arrival: Arrival<'_>, sinks: &mut [Sink<'_>]) -> Result<StepOutcome>;

    /// How many threads it can keep busy, if it only adds rows, in typed columns, and commits once.
    fn bulk_threads(&self) -> Option<usize> {
        None
    }

    /// Says, before the first step, that rows whose `column` is not among `keys` are of no use. It may still give them.
    fn narrow(&mut self, _column: usize, _keys: &Arc<KeyFilter>) {}

    /// The same for rows whose `column` is past the cutoff of a top N.
    fn cut_off(&mut self, _column: usize, _cutoff: &Arc<dyn RuntimeFilter>) {}

    /// The most bytes that it has held, and how many it has spilled.
    fn state_bytes(&self) -> (usize, usize) {
        (0, 0)
    }

    /// Gives `sink` all its rows as of the last commit. It must not be [busy](StepOutcome::Busy) with the next.
    /// Any room that it needs for that counts against `budget`.
    fn replay(&self, _budget: &Budget, _sink: Sink<'_>) -> Result<()> {
        Err(Error::new(ErrorKind::Unsupported, "this operator keeps no rows"))
    }

    /// What the user should be told, once it has given its first rows.
    fn notes(&self) -> Result<Vec<Message>> {
        Ok(Vec::new())
    }

    /// Why the source holds all of `field` as text, if one value made it so.
    fn why_text(&self, _field: &str) -> Option<Message> {
        None
    }
}

/// Steps `input` with a sink for each of `workers`.
pub(crate) fn step_into<W: Send>(
    input: &mut dyn Operator,
    workers: &mut [W],
    take: impl Fn(&mut W, &WeightedBatch<'_>) -> Result<()> + Sync,
) -> Result<StepOutcome> {
    let take = &take;
    step_with(
        input,
        Arrival::Nothing,
        workers.iter_mut().map(|worker| move |batch: &WeightedBatch<'_>| take(worker, batch)),
    )
}

/// Steps `input`, with each of `takers` as a sink.
pub(crate) fn step_with<F: FnMut(&WeightedBatch<'_>) -> Result<()> + Send>(
    input: &mut dyn Operator,
    arrival: Arrival<'_>,
    takers: impl Iterator<Item = F>,
) -> Result<StepOutcome> {
    let mut takers: SmallVec<[F; 4]> = takers.collect();
    let mut sinks: SmallVec<[Sink<'_>; 4]> = takers.iter_mut().map(|taker| taker as Sink<'_>).collect();
    input.step(arrival, &mut sinks)
}

/// Does `work` for each of `shares`: on rayon's threads if `is_parallel` and there are several, or else on this one.
pub(crate) fn map_shares<S: Send, T: Send>(
    shares: impl IntoIterator<Item = S>,
    is_parallel: bool,
    work: impl Fn(S) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let shares = Vec::from_iter(shares);
    if !is_parallel || shares.len() < 2 {
        return shares.into_iter().map(work).collect();
    }
    let token = CancelToken::current().unwrap_or_default();
    shares.into_par_iter().map(|share| token.run(|| work(share))).collect()
}

/// Gives `sink` any `rows` that there are, and empties them.
#[inline]
pub(crate) fn flush(rows: &mut PrintedRows, width: usize, sink: Sink<'_>) -> Result<()> {
    if rows.len() > 0 {
        sink(&WeightedBatch::of_printed(rows, width))?;
        rows.clear();
    }
    Ok(())
}

/// Counts what an operator keeps for a live query.
pub(crate) fn state_meter(budget: &Budget) -> MemoryMeter {
    MemoryMeter::new(budget.live_reservation(), "the live query")
}

/// Counts a copy of a live result, which a subscriber is to read.
pub(crate) fn copy_meter(budget: &Budget) -> MemoryMeter {
    MemoryMeter::new(budget.reservation(Share::Readers), "a copy of the live query's result")
}
