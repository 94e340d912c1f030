//! Takes memory back, from those that hold most, while a share of a budget is short.
//!
//! One task does this for the whole process. It sleeps while every budget is kept.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

use keyfold_runtime::{Budget, Next, Pool, Queue, Share, Step, Task};
use parking_lot::Mutex;

/// The time between passes over the holders.
pub(crate) const PASS_INTERVAL: Duration = Duration::from_millis(100);

/// Something that holds memory which it could do without.
pub(crate) trait Holder: Send + Sync {
    /// What that memory counts against.
    fn account(&self) -> (&Budget, Share);

    /// What it could give up. This is called once in each pass, while its share is short.
    fn offer(&self) -> Offer;

    /// Gives up what it offered. Returns how many of those bytes will be freed only later.
    fn release(&self) -> usize;
}

#[derive(Default)]
pub(crate) struct Offer {
    /// What [`Holder::release`] would free.
    pub(crate) bytes: usize,
    /// What will soon be freed anyway.
    pub(crate) leaving: usize,
    /// Among equal offers, the highest goes first.
    pub(crate) staleness: u64,
}

struct Reclaimer {
    holders: Mutex<Vec<Weak<dyn Holder>>>,
    task: Task,
    /// Whether a pass is due, so that the task needs no waking.
    is_active: AtomicBool,
    next_pass: Mutex<Instant>,
}

static RECLAIMER: LazyLock<Arc<Reclaimer>> = LazyLock::new(|| {
    Arc::new_cyclic(|own: &Weak<Reclaimer>| Reclaimer {
        holders: Mutex::default(),
        task: Task::new(&Queue::new(Pool::steps()), own.clone()),
        is_active: false.into(),
        next_pass: Mutex::new(Instant::now()),
    })
});

/// Includes `holder` in every pass for as long as it lives.
pub(crate) fn register(holder: Weak<dyn Holder>) {
    let mut holders = RECLAIMER.holders.lock();
    if holders.len() == holders.capacity() {
        holders.retain(|holder| holder.strong_count() > 0);
        let alive = holders.len();
        holders.reserve(alive);
    }
    holders.push(holder);
}

/// Call it after adding to `share`.
#[inline]
pub(crate) fn start_if_exceeded(budget: &Budget, share: Share) {
    if budget.is_exceeded(share) {
        reclaim_memory();
    }
}

/// Has tables and lagging subscribers make room for whatever a [`Budget`] has just refused. It does not wait for them.
pub fn reclaim_memory() {
    if !RECLAIMER.is_active.swap(true, Ordering::AcqRel) {
        RECLAIMER.task.wake();
    }
}

impl Step for Reclaimer {
    fn step(&self) -> Next {
        let (mut next_pass, now) = (self.next_pass.lock(), Instant::now());
        if now >= *next_pass {
            *next_pass = now + PASS_INTERVAL;
            self.is_active.swap(false, Ordering::AcqRel);
            let mut holders: Vec<_> = self.holders.lock().iter().filter_map(Weak::upgrade).collect();
            holders.retain(|holder| {
                let (budget, share) = holder.account();
                budget.is_short(share)
            });
            if holders.is_empty() {
                return Next::WhenWoken;
            }
            self.is_active.store(true, Ordering::Release);
            reclaim(&holders);
        }
        Next::At(*next_pass)
    }
}

fn reclaim(holders: &[Arc<dyn Holder>]) {
    let mut offers: Vec<_> = holders.iter().map(|holder| (holder.offer(), holder)).collect();
    offers.sort_by_key(|(offer, _)| Reverse((offer.bytes, offer.staleness)));
    while let Some((_, first)) = offers.first() {
        let account @ (budget, share) = first.account();
        let alike: Vec<_> = offers.extract_if(.., |(_, holder)| holder.account() == account).collect();
        let mut leaving: usize = alike.iter().map(|(offer, _)| offer.leaving).sum();
        for (offer, holder) in alike {
            if offer.bytes == 0 || budget.shortfall(share) <= leaving {
                break;
            }
            leaving += holder.release();
        }
    }
}
