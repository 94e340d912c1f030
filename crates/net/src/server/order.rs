//! Holds back a connection's request until the earlier ones that it must follow have finished.
//!
//! Each table has a queue of its own, so a slow request for one delays no other.

use std::collections::VecDeque;
use std::sync::Arc;

use keyfold_store::Effect;
use smallvec::SmallVec;

/// The least weight of a request that is not a write.
pub(super) const JOB_WEIGHT: usize = 128 << 10;

/// The effects, each at its own number, and then commits again.
///
/// The store keeps commits in order only among those on the very same tables, which can then share a sync. So a
/// table's commits alternate between two classes, which changes whenever the other tables of the commit do.
const CLASSES: [Effect; 7] = {
    use Effect::*;
    [Read, Upkeep, Write, Replace, Define, Commit, Commit]
};
const COMMITS: [Class; 2] = [Effect::Commit as Class, CLASSES.len() - 1];

/// An index into [`CLASSES`].
type Class = usize;

/// A read does not wait for writes: if it did, a client that mixes the two could share no syncs. The table's group
/// commit keeps writes in order among themselves.
fn conflict(one: Class, other: Class) -> bool {
    match (CLASSES[one], CLASSES[other]) {
        (Effect::Define, _) | (_, Effect::Define) => true,
        (Effect::Commit, Effect::Commit) => one != other,
        (Effect::Replace | Effect::Commit, other) | (other, Effect::Replace | Effect::Commit) => {
            other.changes_rows()
        }
        _ => false,
    }
}

/// A request's place in the order, to be given back when it has finished.
#[derive(Clone, Debug)]
pub(super) struct Ticket {
    pub(super) table: Arc<str>,
    pub(super) effect: Effect,
    class: Class,
    /// What it counts against its connection's limit.
    pub(super) weight: usize,
}

/// A request's tickets, one for each of its tables. There is at least one, and each has the request's whole weight.
pub(super) type Tickets = SmallVec<[Ticket; 1]>;

impl From<Ticket> for Tickets {
    fn from(ticket: Ticket) -> Self {
        [ticket].into()
    }
}

impl Ticket {
    pub(super) fn new(table: &Arc<str>, effect: Effect, weight: usize) -> Self {
        Self { table: Arc::clone(table), effect, class: effect as Class, weight }
    }

    /// For long work that changes no row, such as building an index, so that no write waits for it.
    pub(super) fn beside_writes(self) -> Self {
        Self { class: Effect::Upkeep as Class, ..self }
    }

    /// For a request that is about no table, and so follows nothing.
    pub(super) fn for_store(len: usize) -> Self {
        Self::new(&"".into(), Effect::Read, JOB_WEIGHT + len)
    }
}

/// The unfinished requests of one connection. `T` is what it takes to start one.
pub(super) struct Order<T>(foldhash::HashMap<Arc<str>, TableOrder<T>>);

struct TableOrder<T> {
    weight: usize,
    running: Counts,
    /// Counts `waiting` too.
    unfinished: Counts,
    waiting: VecDeque<(Class, T)>,
    /// The tables and the class of the last commit.
    last_commit: Option<(Arc<[Arc<str>]>, Class)>,
}

/// How many requests there are of each class.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Counts([usize; CLASSES.len()]);

impl Counts {
    fn of(&mut self, class: Class) -> &mut usize {
        &mut self.0[class]
    }

    fn blocks(&self, class: Class) -> bool {
        (0..CLASSES.len()).any(|other| self.0[other] > 0 && conflict(other, class))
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
        self.0.get(table).is_some_and(|queue| queue.unfinished.blocks(Effect::Read as Class))
    }

    /// The weight of the unfinished requests for `table`.
    pub(super) fn weight(&self, table: &str) -> usize {
        self.0.get(table).map_or(0, |queue| queue.weight)
    }

    /// The same for each table that has any.
    pub(super) fn weights(&self) -> impl Iterator<Item = (&str, usize)> {
        self.0.iter().map(|(table, queue)| (&**table, queue.weight))
    }

    /// The requests for `table` that have not started.
    pub(super) fn waiting(&mut self, table: &str) -> impl Iterator<Item = &mut T> {
        self.0.get_mut(table).into_iter().flat_map(|queue| &mut queue.waiting).map(|(_, request)| request)
    }

    fn queue(&mut self, table: Arc<str>) -> &mut TableOrder<T> {
        self.0.entry(table).or_insert_with(|| TableOrder {
            weight: 0,
            running: Counts::default(),
            unfinished: Counts::default(),
            waiting: VecDeque::new(),
            last_commit: None,
        })
    }

    /// The tickets of a commit on `tables`, which must all be admitted next.
    pub(super) fn tickets_for_commit(&mut self, tables: &Arc<[Arc<str>]>, weight: usize) -> Tickets {
        let ticket = |table: &Arc<str>| {
            let last = &mut self.queue(Arc::clone(table)).last_commit;
            let class = match last {
                Some((same, class)) if same == tables => *class,
                Some((_, class)) if *class == COMMITS[0] => COMMITS[1],
                _ => COMMITS[0],
            };
            *last = Some((Arc::clone(tables), class));
            Ticket { class, ..Ticket::new(table, Effect::Commit, weight) }
        };
        tables.iter().map(ticket).collect()
    }

    /// Gives `request` back if it may start now.
    pub(super) fn admit(&mut self, Ticket { table, class, weight, .. }: Ticket, request: T) -> Option<T> {
        let queue = self.queue(table);
        let must_wait = queue.unfinished.blocks(class);
        *queue.unfinished.of(class) += 1;
        queue.weight += weight;
        if must_wait {
            queue.waiting.push_back((class, request));
            return None;
        }
        *queue.running.of(class) += 1;
        Some(request)
    }

    /// Ends a request that was started, and gives those that may start now, in the order sent.
    pub(super) fn finish(&mut self, Ticket { table, class, weight, .. }: &Ticket) -> Vec<T> {
        let Some(queue) = self.0.get_mut(table) else { return Vec::new() };
        *queue.running.of(*class) -= 1;
        *queue.unfinished.of(*class) -= 1;
        queue.weight -= weight;
        let mut started = Vec::new();
        if queue.unfinished == Counts::default() {
            self.0.remove(table);
        } else if *queue.running.of(*class) == 0 {
            let mut earlier = queue.running;
            for (class, request) in std::mem::take(&mut queue.waiting) {
                if earlier.blocks(class) {
                    queue.waiting.push_back((class, request));
                } else {
                    *queue.running.of(class) += 1;
                    started.push(request);
                }
                *earlier.of(class) += 1;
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
                let (table, class) = (["a", "b"][choice / CLASSES.len() % 2].into(), choice % CLASSES.len());
                let ticket = Ticket { table, effect: CLASSES[class], class, weight: 1 };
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
                    earlier < number && other.table == ticket.table && conflict(other.class, ticket.class)
                })
            };
            running.sort_unstable();
            assert_eq!(running, Vec::from_iter(unfinished.iter().filter(is_free).map(|it| it.0)));
        }
        assert!((0..).zip(&CLASSES[..COMMITS[1]]).all(|(class, &effect)| effect as Class == class));
        order.0.is_empty() == unfinished.is_empty()
    }

    #[test]
    fn a_request_runs_as_soon_as_no_earlier_one_conflicts_with_it() {
        let property = runs_just_what_no_earlier_request_blocks as fn(_) -> bool;
        QuickCheck::new().rng(Gen::from_size_and_seed(60, 1)).tests(300).quickcheck(property);
    }
}
