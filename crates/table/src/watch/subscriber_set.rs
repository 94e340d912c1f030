//! The subscribers that get the same changes.

use std::sync::Arc;

use keyfold_log::Position;
use keyfold_notify::Wakeups;
use keyfold_runtime::Budget;
use slab::Slab;

use super::backfill::Backfill;
use super::member::{Charge, Member, Phase, Queued};
use super::member_feed::MemberFeed;
use super::{Changes, Origin, SubscriberId, Subscription, Token, Version, WatchOptions};

/// Small batches count against the budget together, once they come to this many bytes. The [`Charge`] goes with the
/// last of them, which is the last to leave each queue.
const LEAST_CHARGE: usize = 2 << 10;
/// They also do so once they take this many places in each queue, on average.
const LEAST_CHARGED_SLOTS: usize = 16;

/// Gives the version before the changes that are being published, if one can be spared.
pub type Bookmark<'a> = &'a mut dyn FnMut() -> Option<Arc<dyn Version>>;

/// The subscribers of one filter or one live query. They share each batch and its token.
///
/// Its owner keeps it under the same lock as the rows, and is the [`Origin`] of its members.
pub struct SubscriberSet {
    members: Slab<Enrolled>,
    latest: Token,
    /// Counts the changes of `latest`.
    moves: u64,
    /// That of the members' origin.
    budget: Option<Budget>,
    /// The bytes that have been queued since the last [`Charge`].
    uncharged: usize,
    /// The same for places in queues, behind their first.
    uncharged_slots: usize,
}

struct Enrolled {
    member: Arc<Member>,
    /// `moves` when the member was last given a token.
    told: u64,
}

impl SubscriberSet {
    /// An empty set, whose tokens have `scope`.
    pub fn new(scope: u64) -> Self {
        Self {
            members: Slab::with_capacity(1),
            latest: Token::new(Position::default(), scope),
            moves: 0,
            budget: None,
            uncharged: 0,
            uncharged_slots: 0,
        }
    }

    /// Whether it has no members.
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Adds a subscriber, whose snapshot is `current`. A token to resume from leads to a reset, unless it is
    /// that of `current`.
    pub fn join(
        &mut self,
        options: &WatchOptions,
        current: Arc<dyn Version>,
        origin: Arc<dyn Origin>,
    ) -> Subscription {
        let (member, subscription) = self.enrol(options, current.position(), origin);
        member.begin(match &options.resume {
            Some(token) if *token != self.latest => Phase::Lost,
            None if !options.changes_only => {
                Backfill::listing(current, &options.filter).map_or_else(Phase::Failed, Phase::until_ready)
            }
            _ => Phase::UpToDate(self.latest.clone()),
        });
        subscription
    }

    /// Adds a subscriber that waits until [`Member::begin`] is called.
    pub(super) fn enrol(
        &mut self,
        options: &WatchOptions,
        position: &Position,
        origin: Arc<dyn Origin>,
    ) -> (Arc<Member>, Subscription) {
        self.move_to(position);
        let member =
            Member::new(options.queue_limit, self.budget.get_or_insert_with(|| origin.budget().clone()));
        let id = SubscriberId(self.members.insert(Enrolled { member: member.clone(), told: self.moves }));
        let feed = MemberFeed::new(member.clone(), origin, id, self.latest.scope(), options);
        (member, Subscription::new(feed))
    }

    pub(super) fn scope(&self) -> u64 {
        self.latest.scope()
    }

    /// Removes a subscriber.
    pub fn leave(&mut self, id: SubscriberId) {
        self.members.remove(id.0);
    }

    /// Queues one batch, which ends at `position`, for every member. It never waits.
    pub fn publish(
        &mut self,
        changes: &Changes,
        position: &Position,
        before: Bookmark<'_>,
        wakeups: &mut Wakeups,
    ) {
        self.move_to(position);
        let bytes = changes.as_bytes().len() + size_of::<Position>();
        let charge = self.charge(bytes);
        for (_, Enrolled { member, told }) in &mut self.members {
            let queued =
                Queued { changes: changes.clone(), token: self.latest.clone(), charge: charge.clone() };
            let is_backlog = member.queue.push(queued, bytes, || member.bookmark(before), wakeups);
            self.uncharged_slots += usize::from(is_backlog);
            *told = self.moves;
        }
    }

    fn charge(&mut self, bytes: usize) -> Option<Arc<Charge>> {
        self.uncharged += bytes;
        let is_due =
            self.uncharged >= LEAST_CHARGE || self.uncharged_slots > LEAST_CHARGED_SLOTS * self.members.len();
        let budget = self.budget.as_ref().filter(|_| is_due)?;
        let slots = std::mem::take(&mut self.uncharged_slots) * size_of::<(Queued, usize)>();
        Some(Charge::new(budget, std::mem::take(&mut self.uncharged) + slots))
    }

    /// Says that the rows have changed in ways that were not published.
    pub fn interrupt(&mut self, before: Bookmark<'_>, wakeups: &mut Wakeups) {
        for (_, Enrolled { member, .. }) in &self.members {
            member.queue.cut(member.bookmark(before), wakeups);
        }
    }

    /// Call it about once a second. It tells quiet members of `position`, and notices stalled ones.
    ///
    /// Returns false if no more ticks are needed until the position moves or a subscriber joins.
    pub fn tick(&mut self, position: &Position, wakeups: &mut Wakeups) -> bool {
        self.move_to(position);
        let mut has_laggards = false;
        for (_, Enrolled { member, told }) in &mut self.members {
            has_laggards |= member.tick(position, wakeups);
            // Bare commits do not pile up behind unread ones.
            if *told != self.moves && member.queue.bytes() == 0 {
                let bare = Queued { changes: Changes::default(), token: self.latest.clone(), charge: None };
                member.queue.push(bare, 0, || None, wakeups);
                *told = self.moves;
            }
        }
        has_laggards
    }

    /// Ends every subscription, after what is queued, with the error that [`Origin::poll_current`] now gives.
    pub fn close(&mut self, wakeups: &mut Wakeups) {
        self.members.iter().for_each(|(_, enrolled)| enrolled.member.queue.close(wakeups));
    }

    fn move_to(&mut self, position: &Position) {
        if self.latest.position() != position {
            self.latest = Token::new(position.clone(), self.latest.scope());
            self.moves += 1;
        }
    }
}

impl std::fmt::Debug for SubscriberSet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SubscriberSet").field("len", &self.members.len()).finish_non_exhaustive()
    }
}
