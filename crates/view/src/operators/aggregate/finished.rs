//! The groups of a [`Query`](crate::Query) while they wait for their reader, who may pause for as long as it likes.

use std::collections::VecDeque;

use keyfold_group::Groups;
use keyfold_runtime::{Budget, CancelToken, Reservation, Share, check_cancelled};
use keyfold_table::Result;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::gather::grouping_error;
use crate::operators::output::OutputNode;
use crate::printed::PrintedRows;
use crate::spool::Spool;
use crate::turns::AllCores;

/// Each thread prints about so much ahead of the reader. More would leave the cache, and touch fresh pages.
const MOST_AHEAD: usize = 512 << 10;
/// A spool counts as this fraction of the memory for queries, which bounds the descriptors that results hold.
const MOST_SPOOLS: usize = 256;

/// A result stays in memory if it is small, or leaves half of the memory for queries free. Any other is spooled.
pub(crate) struct FinishedGroups {
    /// Its rows are [pairs](OutputNode::write_pair), which leaves the reader's thread nothing to print.
    output: OutputNode,
    parts: VecDeque<Part>,
    spool: Option<Spool>,
    /// What counts beside the printed rows: mapped runs, or else the spool. The groups count their own heap.
    fixed_bytes: usize,
    reservation: Reservation,
}

/// Some groups that follow each other in the result.
struct Part {
    printed: VecDeque<PrintedRows>,
    rest: Option<Groups>,
}

impl FinishedGroups {
    pub(crate) fn new(
        groups: Groups,
        output: OutputNode,
        budget: &Budget,
        cores: Option<&AllCores>,
    ) -> Result<Self> {
        let (heap, mapped) = (groups.heap_bytes(), groups.mapped_bytes());
        let parts =
            groups.into_parts().into_iter().map(|part| Part { printed: VecDeque::new(), rest: Some(part) });
        let reservation = budget.reservation(Share::Queries);
        let mut result =
            Self { output, parts: parts.collect(), spool: None, fixed_bytes: mapped, reservation };
        result.print_ahead(cores)?;
        let limit = budget.limit(Share::Queries);
        let is_small =
            heap + mapped <= limit / MOST_SPOOLS || result.parts.iter().all(|part| part.rest.is_none());
        if !is_small && budget.used(Share::Queries) > limit / 2 {
            let batches = std::iter::from_fn(|| result.next_in_memory(cores).transpose());
            result.spool = Some(Spool::of(batches)?);
            result.fixed_bytes = limit / MOST_SPOOLS;
            result.reservation.resize(result.fixed_bytes);
        }
        Ok(result)
    }

    pub(crate) fn next_batch(&mut self) -> Result<Option<PrintedRows>> {
        match &mut self.spool {
            Some(spool) => spool.next_batch(),
            None => self.next_in_memory(None),
        }
    }

    fn next_in_memory(&mut self, cores: Option<&AllCores>) -> Result<Option<PrintedRows>> {
        while let Some(first) = self.parts.front_mut() {
            if let Some(rows) = first.printed.pop_front() {
                return Ok(Some(rows));
            }
            if first.rest.is_none() {
                self.parts.pop_front();
            } else {
                self.print_ahead(cores.or(AllCores::try_take().as_ref()))?;
            }
        }
        Ok(None)
    }

    /// Prints some of the next parts, side by side with `cores`.
    fn print_ahead(&mut self, cores: Option<&AllCores>) -> Result<()> {
        let threads = rayon::current_num_threads();
        let ahead = (self.reservation.budget().limit(Share::Queries) / MOST_SPOOLS / threads).min(MOST_AHEAD);
        let unprinted = self.parts.iter().filter(|part| part.rest.is_some()).take(threads).count();
        let (token, output) = (CancelToken::current().unwrap_or_default(), &self.output);
        let parts = Mutex::new(self.parts.iter_mut());
        let print_share = || {
            let mut room = Some(ahead);
            while let Some((left, part)) = room.and_then(|left| Some((left, parts.lock().next()?))) {
                part.print(output, left)?;
                room = left.checked_sub(part.printed_bytes());
            }
            Result::<()>::Ok(())
        };
        let shares = if cores.is_some() { unprinted } else { 1 };
        (0..shares).into_par_iter().try_for_each(|_| token.run(print_share))?;
        if self.parts.iter().all(|part| part.rest.is_none()) {
            self.fixed_bytes = 0;
        }
        let printed: usize = self.parts.iter().map(Part::printed_bytes).sum();
        self.reservation.resize(self.fixed_bytes + printed);
        Ok(())
    }
}

impl Part {
    fn printed_bytes(&self) -> usize {
        self.printed.iter().map(PrintedRows::heap_bytes).sum()
    }

    /// Prints until it has about `ahead` bytes, and at least one batch.
    fn print(&mut self, output: &OutputNode, ahead: usize) -> Result<()> {
        while self.rest.is_some() && self.printed_bytes() <= ahead {
            check_cancelled()?;
            let mut rows = self.printed.back().map_or_else(PrintedRows::default, PrintedRows::with_room_of);
            while let Some(groups) = self.rest.as_mut().filter(|_| !rows.is_full()) {
                let printed = groups
                    .next_with(|key, cells| rows.push_with(1, |row| output.write_pair(key, cells, row)));
                if printed.map_err(grouping_error)?.is_none() {
                    self.rest = None;
                }
            }
            self.printed.push_back(rows);
        }
        Ok(())
    }
}
