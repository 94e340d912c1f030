//! The memory and the threads that a join may use.

use keyfold_runtime::{Budget, Reservation, Share};
use keyfold_table::Result;

use crate::operator::map_shares;

/// A join may hold so much however full the budget is, so that it always gets on.
const LEAST_BYTES: usize = 32 << 10;

/// Makes `memory` `bytes`, if that is at most half of what there is to spare. The other operators of the plan need
/// the rest, and the last eighth of the share is left for other queries to start in.
pub(super) fn try_hold(memory: &mut Reservation, bytes: usize) -> bool {
    let budget = memory.budget();
    let spare =
        (budget.free(Share::Queries) + memory.bytes()).saturating_sub(budget.limit(Share::Queries) / 8);
    bytes <= spare / 2 && memory.try_resize(bytes, "the query").is_ok()
}

/// The same, but a little is never refused.
pub(super) fn try_hold_rows(memory: &mut Reservation, bytes: usize) -> bool {
    if bytes <= LEAST_BYTES {
        memory.resize(bytes);
    }
    bytes <= memory.bytes() || try_hold(memory, bytes)
}

/// Counts `bytes` that it cannot do without.
pub(super) fn hold(budget: &Budget, bytes: usize) -> Reservation {
    let mut memory = budget.reservation(Share::Queries);
    memory.resize(bytes);
    memory
}

/// Does `work` on each of `shares`, side by side if there are several.
pub(super) fn side_by_side<T: Send>(
    shares: impl Iterator<Item = T>,
    work: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    map_shares(shares, true, work).map(drop)
}
