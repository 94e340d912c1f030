//! One subscriber: a snapshot, then changes, and the way back when it falls behind.
//!
//! ```text
//!                 ┌──────────────── a gap, and a version that it holds ───────────────┐
//!                 ▼                                                                   │
//! Replaying ─► Pulling ── Ready or Commit ─► Holding ── anything else queued ─► Following
//!                 ▲                                                                   │
//!                 └──────────────── Restarting ◄── Reset ── a gap, and no version ────┘
//! ```
//!
//! A subscriber that keeps reading, however slowly, is brought from the version that it holds to the latest
//! by their difference. Only one that stalls, or that lags while memory is short, loses its versions and is reset.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};

use keyfold_log::Position;
use keyfold_notify::{Queue, Wakeups};
use keyfold_runtime::{Budget, Reservation, Share};
use parking_lot::Mutex;

use super::backfill::Backfill;
use super::{Changes, Token, Update, Version};
use crate::Error;
use crate::memory::PINNED_BYTES_PER_WRITE;
use crate::reclaim::{self, Holder, Offer, PASS_INTERVAL};

/// A subscriber that has updates, and takes none of their events for this many ticks, of about a second, has stalled.
pub(super) const PATIENCE_TICKS: u32 = 10;

/// While memory is short, a subscriber lags if a batch has waited for it this long, or it has not read for this long.
const LAG: Duration = Duration::from_millis(300);
/// While memory is short, even a subscriber that reads keeps one costly version only for this long.
const LONGEST_HOLD: Duration = Duration::from_secs(10);

/// A batch in a subscriber's queue.
pub(super) struct Queued {
    pub(super) changes: Changes,
    pub(super) token: Token,
    pub(super) charge: Option<Arc<Charge>>,
}

/// Counts queued bytes against the budget, once for all the queues that share them.
pub(super) struct Charge {
    _reservation: Reservation,
    since: Instant,
}

impl Charge {
    pub(super) fn new(budget: &Budget, bytes: usize) -> Arc<Self> {
        let mut reservation = budget.reservation(Share::Readers);
        reservation.resize(bytes);
        reclaim::start_if_exceeded(budget, Share::Readers);
        Arc::new(Self { _reservation: reservation, since: Instant::now() })
    }
}

/// The part of a subscription that its publisher shares.
pub(super) struct Member {
    pub(super) queue: Queue<Queued, Arc<dyn Version>>,
    queue_limit: usize,
    budget: Budget,
    pub(super) phase: Mutex<Phase>,
    /// Whether `phase` has, or is about to have, a version. The publisher reads it without waiting.
    pub(super) has_version: AtomicBool,
    unread_ticks: AtomicU32,
    /// The passes of the reclaimer in which it held a costly version: since it last read, and since it took that version.
    unread_passes: AtomicU32,
    held_passes: AtomicU32,
}

pub(super) enum Phase {
    /// A background task is reading the log from the subscriber's token.
    Replaying(Option<Waker>),
    /// The subscriber needs no snapshot, only to be told that it is ready.
    UpToDate(Token),
    /// The subscriber is pulling changes, and `close` ends them.
    Pulling {
        backfill: Backfill,
        close: fn(Token) -> Update,
    },
    /// It holds exactly this version.
    Holding(Arc<dyn Version>),
    /// It takes batches from the queue.
    Following,
    /// It has met a damaged checkpoint. When the table has been rebuilt, a gap in its queue says so.
    AwaitingRebuild,
    /// It must be told to reset.
    Lost,
    /// It has been told, and holds nothing.
    Restarting,
    Failed(Error),
}

impl Phase {
    pub(super) fn until_ready(backfill: Backfill) -> Self {
        Self::Pulling { backfill, close: Update::Ready }
    }

    fn version(&self) -> Option<&dyn Version> {
        match self {
            Self::Pulling { backfill: Backfill { version, .. }, .. } | Self::Holding(version) => {
                Some(&**version)
            }
            _ => None,
        }
    }
}

impl Member {
    pub(super) fn new(queue_limit: usize, budget: &Budget) -> Arc<Self> {
        let member = Arc::new(Self {
            queue: Queue::new(queue_limit),
            queue_limit,
            budget: budget.clone(),
            phase: Mutex::new(Phase::Replaying(None)),
            has_version: AtomicBool::new(true),
            unread_ticks: AtomicU32::new(0),
            unread_passes: AtomicU32::new(0),
            held_passes: AtomicU32::new(0),
        });
        reclaim::register(Arc::downgrade(&member) as Weak<Self>);
        member
    }

    #[inline]
    pub(super) fn note_read(&self) {
        self.unread_ticks.store(0, Relaxed);
        self.unread_passes.store(0, Relaxed);
    }

    /// Leaves [`Phase::Replaying`], which is where a member starts.
    pub(super) fn begin(&self, first: Phase) {
        let mut phase = self.phase.lock();
        let waiting = self.enter(&mut phase, first);
        drop(phase);
        if let Phase::Replaying(Some(waker)) = waiting {
            waker.wake();
        }
    }

    /// The version to carry on from when its queue overflows, unless it has one already or has stalled.
    pub(super) fn bookmark(
        &self,
        before: &mut dyn FnMut() -> Option<Arc<dyn Version>>,
    ) -> Option<Arc<dyn Version>> {
        let is_wanted = !self.has_version.load(Relaxed) && self.unread_ticks.load(Relaxed) < PATIENCE_TICKS;
        is_wanted.then(before).flatten()
    }

    /// Takes from a stalled subscriber the versions that are costly to keep, now that the table is at `now`.
    /// Returns true if it has updates to read, and may yet stall.
    pub(super) fn tick(&self, now: &Position, wakeups: &mut Wakeups) -> bool {
        // If it is locked, the subscriber is reading.
        let Some(mut phase) = self.phase.try_lock() else { return true };
        let (has_gap, pinned) = (self.queue.has_gap(), phase.version().map(Version::position));
        let has_unread = pinned.is_some() || has_gap || self.queue.bytes() > 0;
        if !has_unread || matches!(*phase, Phase::Replaying(_)) {
            self.unread_ticks.store(0, Relaxed);
            return matches!(*phase, Phase::Replaying(_));
        }
        if self.unread_ticks.fetch_add(1, Relaxed) < PATIENCE_TICKS {
            return true;
        }
        let is_costly = |pinned| {
            records_between(pinned, now).saturating_mul(PINNED_BYTES_PER_WRITE) > self.queue_limit as u64
        };
        if pinned.is_some_and(is_costly) {
            self.drop_version(&mut phase);
        }
        if has_gap || matches!(*phase, Phase::Lost) {
            self.queue.cut(None, wakeups);
        }
        false
    }

    fn drop_version(&self, phase: &mut Phase) {
        match phase {
            Phase::Pulling { .. } => drop(self.enter(phase, Phase::Lost)),
            // It has all of that version, and its queue may yet be enough.
            Phase::Holding(_) => drop(self.enter(phase, Phase::Following)),
            _ => {}
        }
    }

    pub(super) fn enter(&self, phase: &mut Phase, next: Phase) -> Phase {
        self.has_version.store(next.version().is_some(), Relaxed);
        self.held_passes.store(0, Relaxed);
        std::mem::replace(phase, next)
    }

    /// The bytes of its queue, if it lags.
    fn lagging_bytes(&self) -> usize {
        let oldest =
            self.queue.inspect(|queued, _| queued.filter_map(|it| Some(it.charge.as_ref()?.since)).next());
        if oldest.is_some_and(|since| since.elapsed() >= LAG) { self.queue.bytes() } else { 0 }
    }

    /// The [cost](Version::cost) of the version or the bookmark that it holds.
    fn version_cost(&self, phase: &Phase) -> (usize, u64) {
        let bookmark = self.queue.inspect(|_, bookmark| bookmark.cloned());
        let held = match phase {
            Phase::Pulling { backfill, .. } => backfill.cost(),
            _ => phase.version().map_or((0, 0), Version::cost),
        };
        held.max(bookmark.map_or((0, 0), |version| version.cost()))
    }

    fn has_held_too_long(&self) -> bool {
        let time = |passes: &AtomicU32| PASS_INTERVAL * passes.load(Relaxed);
        time(&self.unread_passes) > LAG || time(&self.held_passes) > LONGEST_HOLD
    }
}

impl Holder for Member {
    fn account(&self) -> (&Budget, Share) {
        (&self.budget, Share::Readers)
    }

    fn offer(&self) -> Offer {
        // If it is locked, the subscriber is reading, and the next pass will do.
        let Some(phase) = self.phase.try_lock() else { return Offer::default() };
        let (pinned, staleness) = self.version_cost(&phase);
        if pinned > 0 {
            self.unread_passes.fetch_add(1, Relaxed);
            self.held_passes.fetch_add(1, Relaxed);
        }
        let bytes = self.lagging_bytes().max(if self.has_held_too_long() { pinned } else { 0 });
        Offer { bytes, leaving: 0, staleness }
    }

    /// Without its queue a subscriber gets a difference, if it still has a version. Otherwise it is reset.
    fn release(&self) -> usize {
        let mut wakeups = Wakeups::default();
        let Some(mut phase) = self.phase.try_lock() else { return 0 };
        let (queued, (pinned, _)) = (self.lagging_bytes(), self.version_cost(&phase));
        let loses_version = self.has_held_too_long() && pinned > queued;
        if loses_version {
            self.drop_version(&mut phase);
        }
        if queued > 0 || (loses_version && (self.queue.has_gap() || matches!(*phase, Phase::Lost))) {
            self.queue.cut(None, &mut wakeups);
        }
        0
    }
}

fn records_between(earlier: &Position, later: &Position) -> u64 {
    let apart =
        (0..).zip(&later.offsets).map(|(partition, offset)| offset.abs_diff(earlier.offset(partition)));
    if earlier.log_id == later.log_id { apart.fold(0, u64::saturating_add) } else { u64::MAX }
}
