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
//! by their difference. Only one that stalls loses its versions, and is reset.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::task::{Context, Poll, Waker, ready};

use keyfold_log::Position;
use keyfold_notify::{Popped, Queue, Wakeups};
use keyfold_rows::Filter;
use parking_lot::Mutex;

use super::backfill::Backfill;
use super::{Changes, Feed, Origin, SubscriberId, Token, Update, Version, WatchOptions};
use crate::{Error, ErrorKind, Result};

/// A subscriber that has updates, and takes none of their events for this many ticks, of about a second, has stalled.
const PATIENCE_TICKS: u32 = 10;
/// A subscriber that is reset more often than this with no commit between will not converge.
const MOST_RESETS: u32 = 5;
/// What one write may cost while an older version is held: the page that it copies.
const PINNED_BYTES_PER_RECORD: u64 = 4096;

/// The part of a subscription that its publisher shares.
pub(super) struct Member {
    pub(super) queue: Queue<(Changes, Token), Arc<dyn Version>>,
    queue_limit: usize,
    phase: Mutex<Phase>,
    /// Whether `phase` has, or is about to have, a version. The publisher reads it without waiting.
    has_version: AtomicBool,
    unread_ticks: AtomicU32,
}

pub(super) enum Phase {
    /// Another thread is reading the log from the subscriber's token.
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
    /// It has met a damaged checkpoint, and waits for the gap that ends the rebuild.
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
    pub(super) fn new(queue_limit: usize) -> Self {
        Self {
            queue: Queue::new(queue_limit),
            queue_limit,
            phase: Mutex::new(Phase::Replaying(None)),
            has_version: AtomicBool::new(true),
            unread_ticks: AtomicU32::new(0),
        }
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

    /// Whether it should be given a version to carry on from when its queue overflows.
    pub(super) fn wants_bookmark(&self) -> bool {
        !self.has_version.load(Relaxed) && self.unread_ticks.load(Relaxed) < PATIENCE_TICKS
    }

    /// Takes from a stalled subscriber the versions that are costly to keep, now that the table is at `now`.
    pub(super) fn tick(&self, now: &Position, wakeups: &mut Wakeups) {
        // If it is locked, the subscriber is reading.
        let Some(mut phase) = self.phase.try_lock() else { return };
        let (has_gap, pinned) = (self.queue.has_gap(), phase.version().map(Version::position));
        let has_unread = pinned.is_some() || has_gap || self.queue.bytes() > 0;
        if !has_unread || matches!(*phase, Phase::Replaying(_)) {
            return self.unread_ticks.store(0, Relaxed);
        }
        if self.unread_ticks.fetch_add(1, Relaxed) < PATIENCE_TICKS {
            return;
        }
        let is_costly = |pinned| {
            records_between(pinned, now).saturating_mul(PINNED_BYTES_PER_RECORD) > self.queue_limit as u64
        };
        match pinned {
            Some(pinned) if is_costly(pinned) => match *phase {
                Phase::Pulling { .. } => drop(self.enter(&mut phase, Phase::Lost)),
                // It has all of that version, and its queue may yet be enough.
                _ => drop(self.enter(&mut phase, Phase::Following)),
            },
            _ => {}
        }
        if has_gap || matches!(*phase, Phase::Lost) {
            self.queue.cut(None, wakeups);
        }
    }

    fn enter(&self, phase: &mut Phase, next: Phase) -> Phase {
        self.has_version.store(next.version().is_some(), Relaxed);
        std::mem::replace(phase, next)
    }
}

fn records_between(earlier: &Position, later: &Position) -> u64 {
    let apart =
        (0..).zip(&later.offsets).map(|(partition, offset)| offset.abs_diff(earlier.offset(partition)));
    if earlier.log_id == later.log_id { apart.fold(0, u64::saturating_add) } else { u64::MAX }
}

/// The subscriber's own part.
pub(super) struct MemberFeed {
    member: Arc<Member>,
    origin: Arc<dyn Origin>,
    id: SubscriberId,
    filter: Filter,
    keys_only: bool,
    scope: u64,
    /// Closes the changes that were given last.
    commit: Option<Token>,
    resets_in_a_row: u32,
}

impl MemberFeed {
    pub(super) fn new(
        member: Arc<Member>,
        origin: Arc<dyn Origin>,
        id: SubscriberId,
        scope: u64,
        options: &WatchOptions,
    ) -> Self {
        let (filter, keys_only) = (options.filter.clone(), options.keys_only);
        Self { member, origin, id, filter, keys_only, scope, commit: None, resets_in_a_row: 0 }
    }

    /// Damage that is met in a version is in a checkpoint. Damage to the log fails a replay, or ends the origin.
    fn is_mended_by_rebuild(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::Damaged
            && self.resets_in_a_row < MOST_RESETS
            && !matches!(*self.member.phase.lock(), Phase::Failed(_))
    }

    fn advance(&mut self, context: &mut Context<'_>) -> Poll<Result<Update>> {
        let member = &*self.member;
        member.unread_ticks.store(0, Relaxed);
        let mut phase = member.phase.lock();
        let start_again = || {
            member.has_version.store(true, Relaxed);
            self.origin.current(&|| member.queue.reopen())
        };
        loop {
            let next = match &mut *phase {
                Phase::Replaying(waker) => {
                    *waker = Some(context.waker().clone());
                    return Poll::Pending;
                }
                Phase::UpToDate(token) => {
                    let update = Update::Ready(token.clone());
                    member.enter(&mut phase, Phase::Following);
                    return Poll::Ready(Ok(update));
                }
                Phase::Pulling { backfill, close } => {
                    let chunk = backfill.next_chunk(&self.filter, self.keys_only)?;
                    if !chunk.is_empty() {
                        return Poll::Ready(Ok(Update::Changes(chunk)));
                    }
                    if !backfill.is_done() {
                        context.waker().wake_by_ref();
                        return Poll::Pending;
                    }
                    let version = backfill.version.clone();
                    let update = close(Token::new(version.position().clone(), self.scope));
                    member.enter(&mut phase, Phase::Holding(version));
                    return Poll::Ready(Ok(update));
                }
                Phase::Holding(_) | Phase::Following => {
                    let popped = member.queue.poll_pop(context);
                    let held = match member.enter(&mut phase, Phase::Following) {
                        Phase::Holding(version) => Some(version),
                        _ => None,
                    };
                    match popped {
                        Poll::Pending => {
                            self.resets_in_a_row = 0;
                            return Poll::Pending;
                        }
                        Poll::Ready(Popped::Item((changes, token))) if changes.is_empty() => {
                            return Poll::Ready(Ok(Update::Commit(token)));
                        }
                        Poll::Ready(Popped::Item((changes, token))) => {
                            self.commit = Some(token);
                            return Poll::Ready(Ok(Update::Changes(changes)));
                        }
                        // The origin says why it closed.
                        Poll::Ready(Popped::Closed) => start_again().map(|_| Phase::Lost)?,
                        Poll::Ready(Popped::Gap(bookmark)) => match (bookmark.or(held), start_again()?) {
                            (Some(held), latest) if latest.position().covers(held.position()) => {
                                let backfill = Backfill::difference(&*held, latest, &self.filter)?;
                                Phase::Pulling { backfill, close: Update::Commit }
                            }
                            _ => Phase::Lost,
                        },
                    }
                }
                Phase::AwaitingRebuild => match ready!(member.queue.poll_pop(context)) {
                    Popped::Item(_) => continue,
                    Popped::Gap(_) => Phase::Lost,
                    Popped::Closed => start_again().map(|_| Phase::Lost)?,
                },
                Phase::Lost if self.resets_in_a_row == MOST_RESETS => Phase::Failed(too_slow()),
                Phase::Lost => {
                    self.resets_in_a_row += 1;
                    member.enter(&mut phase, Phase::Restarting);
                    return Poll::Ready(Ok(Update::Reset));
                }
                Phase::Restarting => Phase::until_ready(Backfill::listing(start_again()?, &self.filter)?),
                Phase::Failed(error) => return Poll::Ready(Err(error.clone())),
            };
            member.enter(&mut phase, next);
        }
    }
}

fn too_slow() -> Error {
    let message = format!(
        "the subscriber is too slow: it was reset {MOST_RESETS} times without catching up; \
         read at least every {PATIENCE_TICKS} seconds, or narrow the filter"
    );
    Error::new(ErrorKind::TooSlow, message)
}

impl Feed for MemberFeed {
    fn poll_update(&mut self, context: &mut Context<'_>) -> Poll<Result<Update>> {
        let polled = match self.commit.take() {
            Some(token) => Poll::Ready(Ok(Update::Commit(token))),
            None => self.advance(context),
        };
        match &polled {
            Poll::Ready(Ok(Update::Commit(_))) => self.resets_in_a_row = 0,
            Poll::Ready(Err(error)) if self.is_mended_by_rebuild(error) => {
                let next = if self.origin.is_rebuilding() { Phase::AwaitingRebuild } else { Phase::Lost };
                self.member.enter(&mut self.member.phase.lock(), next);
                return self.advance(context);
            }
            _ => {}
        }
        polled
    }

    fn keep_alive(&mut self) {
        self.member.unread_ticks.store(0, Relaxed);
    }
}

impl Drop for MemberFeed {
    fn drop(&mut self) {
        self.origin.leave(self.id);
    }
}
