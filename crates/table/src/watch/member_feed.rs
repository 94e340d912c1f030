//! The reading side of a subscriber, which moves it through the phases of its [`Member`].

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use keyfold_notify::{Popped, Wakeups};
use keyfold_rows::Filter;
use keyfold_runtime::uncancelled;

use super::backfill::Backfill;
use super::member::{Member, PATIENCE_TICKS, Phase, Queued};
use super::{Feed, Origin, SubscriberId, Token, Update, WatchOptions};
use crate::{Error, ErrorKind, Result};

/// A subscriber that is reset more often than this with no commit between will not converge.
const MOST_RESETS: u32 = 5;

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

    /// True if `error` is damage to a checkpoint, which a rebuild repairs. Damage to the log cannot be repaired: it
    /// fails a replay, or ends the origin.
    fn is_mended_by_rebuild(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::Damaged
            && self.resets_in_a_row < MOST_RESETS
            && !matches!(*self.member.phase.lock(), Phase::Failed(_))
    }

    fn advance(&mut self, context: &mut Context<'_>) -> Poll<Result<Update>> {
        let member = &*self.member;
        member.note_read();
        let mut phase = member.phase.lock();
        let start_again = |context: &mut Context<'_>| {
            member.has_version.store(true, Relaxed);
            self.origin.poll_current(context, &|| member.queue.reopen())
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
                    // An error would end the subscription, and a reader that gives up one call may make another.
                    let chunk = match uncancelled(|| backfill.next_chunk(&self.filter, self.keys_only)) {
                        // A difference has no room for its copies of large rows, and a snapshot needs none.
                        Err(error) if error.kind() == ErrorKind::Limit => {
                            member.enter(&mut phase, Phase::Lost);
                            continue;
                        }
                        chunk => chunk?,
                    };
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
                        Poll::Ready(Popped::Item(Queued { changes, token, .. })) if changes.is_empty() => {
                            return Poll::Ready(Ok(Update::Commit(token)));
                        }
                        Poll::Ready(Popped::Item(Queued { changes, token, .. })) => {
                            self.commit = Some(token);
                            return Poll::Ready(Ok(Update::Changes(changes)));
                        }
                        // The origin says why it closed.
                        Poll::Ready(Popped::Closed) => ready!(start_again(context)).map(|_| Phase::Lost)?,
                        Poll::Ready(Popped::Gap(bookmark)) => {
                            let held = bookmark.or(held);
                            let Poll::Ready(latest) = start_again(context)? else {
                                // The gap is still there for the next poll.
                                member.enter(&mut phase, held.map_or(Phase::Following, Phase::Holding));
                                return Poll::Pending;
                            };
                            match held.filter(|held| latest.position().covers(held.position())) {
                                Some(held) => {
                                    let backfill = uncancelled(|| {
                                        Backfill::difference(held, latest, &self.filter, self.origin.budget())
                                    })?;
                                    Phase::Pulling { backfill, close: Update::Commit }
                                }
                                None => Phase::Lost,
                            }
                        }
                    }
                }
                Phase::AwaitingRebuild => match ready!(member.queue.poll_pop(context)) {
                    Popped::Item(_) => continue,
                    Popped::Gap(_) => Phase::Lost,
                    Popped::Closed => ready!(start_again(context)).map(|_| Phase::Lost)?,
                },
                Phase::Lost if self.resets_in_a_row == MOST_RESETS => Phase::Failed(too_slow()),
                Phase::Lost => {
                    self.resets_in_a_row += 1;
                    member.enter(&mut phase, Phase::Restarting);
                    return Poll::Ready(Ok(Update::Reset));
                }
                Phase::Restarting => {
                    let latest = ready!(start_again(context))?;
                    Phase::until_ready(uncancelled(|| Backfill::listing(latest, &self.filter))?)
                }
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
        self.member.note_read();
    }
}

impl Drop for MemberFeed {
    fn drop(&mut self) {
        // The origin may keep the member a little longer, so what it holds is freed here.
        let mut wakeups = Wakeups::default();
        self.member.queue.close(&mut wakeups);
        self.member.queue.reopen();
        let held = self.member.enter(&mut self.member.phase.lock(), Phase::Following);
        drop(held);
        self.origin.leave(self.id);
    }
}
