//! Choosing the first few groups of a block.

use crate::block::Block;
use crate::{Datum, KeySerde, Sort};

/// The `limit` of `candidates` that come first by `order` and then by key, in no particular order.
pub(crate) fn select<S: KeySerde>(
    serde: &S,
    block: &Block,
    candidates: impl Iterator<Item = u32>,
    order: &[Sort],
    limit: usize,
) -> Vec<u32> {
    let compare = serde.comparator_with_aggregators(order, |aggregator, left, right| {
        // A state that cannot be merged fails the grouping later, when its cell is read.
        let cell = |group| {
            let mut cell = Ok(Datum::NULL);
            block
                .read_cell(std::iter::once((block, block.group_at(group))), aggregator, &mut cell)
                .ok()
                .map(|()| cell)
        };
        cell(left).cmp(&cell(right))
    });
    let compare =
        |left: &u32, right: &u32| compare(block.bytes_of(*left as usize), block.bytes_of(*right as usize));
    let cut = |kept: &mut Vec<u32>| {
        let first_loser = (kept.len() > limit).then(|| *kept.select_nth_unstable_by(limit, compare).1);
        kept.truncate(limit);
        first_loser
    };
    let (mut kept, mut first_loser) = (Vec::new(), None);
    for group in candidates {
        if first_loser.is_none_or(|loser| compare(&group, &loser).is_lt()) {
            kept.push(group);
            if kept.len() / 2 > limit.max(32) {
                first_loser = cut(&mut kept);
            }
        }
    }
    cut(&mut kept);
    kept
}
