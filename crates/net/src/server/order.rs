//! Holds back a connection's request until the earlier ones that it must follow have finished.
//!
//! Each table has a queue of its own, so a slow request for one delays no other.

use std::collections::VecDeque;
use std::sync::Arc;

use keyfold_store::Effect;

/// The least weight of a request that is not a write.
pub(super) const JOB_WEIGHT: usize = 128 << 10;

const EFFECTS: [Effect; 5] = [Effect::Read, Effect::Upkeep, Effect::Write, Effect::Replace, Effect::Define];

/// A read does not wait for writes: if it did, a client that mixes the two could share no syncs. The table's group
/// commit keeps writes in order among themselves.
fn conflict(one: Effect, other: Effect) -> bool {
    match (one, other) {
        (Effect::Define, _) | (_, Effect::Define) => true,
        (Effect::Replace, other) | (other, Effect::Replace) => other.changes_rows(),
        _ => false,
    }
}

/// A request's place in the order, to be given back when it has finished.
#[derive(Clone, Debug)]
pub(super) struct Ticket {
    pub(super) table: Arc<str>,
    pub(super) effect: Effect,
    /// What it counts against its connection's limit.
    pub(super) weight: usize,
}

impl Ticket {
    /// For a request that is about no table, and so follows nothing.
    pub(super) fn for_store(len: usize) -> Self {
        Self { table: "".into(), effect: Effect::Read, weight: JOB_WEIGHT + len }
    }
}

/// The unfinished requests of one connection. `T` is what it takes to start one.
pub(super) struct Order<T>(foldhash::HashMap<Arc<str>, TableOrder<T>>);

struct TableOrder<T> {
    weight: usize,
    running: Counts,
    /// Counts `waiting` too.
    unfinished: Counts,
    waiting: VecDeque<(Effect, T)>,
}

/// How many requests there are of each effect.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Counts([usize; EFFECTS.len()]);

impl Counts {
    fn of(&mut self, effect: Effect) -> &mut usize {
        &mut self.0[effect as usize]
    }

    fn blocks(&self, effect: Effect) -> bool {
        EFFECTS.iter().any(|&other| self.0[other as usize] > 0 && conflict(other, effect))
    }
}

impl<T> Default for Order<T> {
    fn default() -> Self {
        Self(foldhash::HashMap::default())
    }
}

impl<T> Order<T> {
    /// Whether a read of `table` would have to wait.
    #[inline]
    pub(super) fn blocks_reads(&self, table: &str) -> bool {
        self.0.get(table).is_some_and(|queue| queue.unfinished.blocks(Effect::Read))
    }

    /// The weight of the unfinished requests for `table`.
    pub(super) fn weight(&self, table: &str) -> usize {
        self.0.get(table).map_or(0, |queue| queue.weight)
    }

    /// The same for each table that has any.
    pub(super) fn weights(&self) -> impl Iterator<Item = (&str, usize)> {
        self.0.iter().map(|(table, queue)| (&**table, queue.weight))
    }

    /// Gives `request` back if it may start now.
    pub(super) fn admit(&mut self, Ticket { table, effect, weight }: Ticket, request: T) -> Option<T> {
        let queue = self.0.entry(table).or_insert_with(|| TableOrder {
            weight: 0,
            running: Counts::default(),
            unfinished: Counts::default(),
            waiting: VecDeque::new(),
        });
        let must_wait = queue.unfinished.blocks(effect);
        *queue.unfinished.of(effect) += 1;
        queue.weight += weight;
        if must_wait {
            queue.waiting.push_back((effect, request));
            return None;
        }
        *queue.running.of(effect) += 1;
        Some(request)
    }

    /// Ends a request that was started, and gives those that may start now, in the order sent.
    pub(super) fn finish(&mut self, Ticket { table, effect, weight }: &Ticket) -> Vec<T> {
        let Some(queue) = self.0.get_mut(table) else { return Vec::new() };
        *queue.running.of(*effect) -= 1;
        *queue.unfinished.of(*effect) -= 1;
        queue.weight -= weight;
        let mut started = Vec::new();
        if queue.unfinished == Counts::default() {
            self.0.remove(table);
        } else if *queue.running.of(*effect) == 0 {
            let mut earlier = queue.running;
            for (effect, request) in std::mem::take(&mut queue.waiting) {
                if earlier.blocks(effect) {
                    queue.waiting.push_back((effect, request));
                } else {
                    *queue.running.of(effect) += 1;
                    started.push(request);
                }
                *earlier.of(effect) += 1;
            }
        }
        started
    }
}

#[cfg(test)]
mod tests {
    use quickcheck::{Gen, QuickCheck};

    use super::*;

    /// Each step admits a request, or finishes one that is running.
    fn runs_just_what_no_earlier_request_blocks(steps: Vec<(bool, u8)>) -> bool {
        let (mut order, mut unfinished, mut running) = (Order::default(), Vec::new(), Vec::new());
        for (number, (admits, choice)) in steps.into_iter().enumerate() {
            let choice = usize::from(choice);
            if admits || running.is_empty() {
                let ticket = Ticket {
                    table: ["a", "b"][choice / 5 % 2].into(),
                    effect: EFFECTS[choice % 5],
                    weight: 1,
                };
                unfinished.push((number, ticket.clone()));
                running.extend(order.admit(ticket, number));
            } else {
                let done = running.remove(choice % running.len());
                let (_, ticket) = unfinished.remove(unfinished.iter().position(|it| it.0 == done).unwrap());
                let started = order.finish(&ticket);
                assert!(started.is_sorted());
                running.extend(started);
            }
            let is_free = |(number, ticket): &&(usize, Ticket)| {
                !unfinished.iter().any(|(earlier, other)| {
                    earlier < number && other.table == ticket.table && conflict(other.effect, ticket.effect)
                })
            };
            running.sort_unstable();
            assert_eq!(running, Vec::from_iter(unfinished.iter().filter(is_free).map(|it| it.0)));
        }
        order.0.is_empty() == unfinished.is_empty()
    }

    #[test]
    fn a_request_runs_as_soon_as_no_earlier_one_conflicts_with_it() {
        let property = runs_just_what_no_earlier_request_blocks as fn(_) -> bool;
        QuickCheck::new().rng(Gen::from_size_and_seed(60, 1)).tests(300).quickcheck(property);
    }
}
