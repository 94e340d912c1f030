//! The subscribers that get the same changes.

use std::sync::Arc;

use keyfold_log::Position;
use keyfold_notify::Wakeups;
use slab::Slab;

use super::backfill::Backfill;
use super::member::{Member, MemberFeed, Phase};
use super::{Changes, Origin, SubscriberId, Subscription, Token, Version, WatchOptions};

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
}

struct Enrolled {
    member: Arc<Member>,
    /// `moves` when the member was last given a token.
    told: u64,
}

impl SubscriberSet {
    /// An empty set, whose tokens have `scope`.
    pub fn new(scope: u64) -> Self {
        Self { members: Slab::with_capacity(1), latest: Token::new(Position::default(), scope), moves: 0 }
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
        let member = Arc::new(Member::new(options.queue_limit));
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
        for (_, Enrolled { member, told }) in &mut self.members {
            let bookmark = || member.wants_bookmark().then(&mut *before).flatten();
            member.queue.push((changes.clone(), self.latest.clone()), bytes, bookmark, wakeups);
            *told = self.moves;
        }
    }

    /// Says that the rows have changed in ways that were not published.
    pub fn interrupt(&mut self, before: Bookmark<'_>, wakeups: &mut Wakeups) {
        for (_, Enrolled { member, .. }) in &self.members {
            member.queue.cut(member.wants_bookmark().then(&mut *before).flatten(), wakeups);
        }
    }

    /// Call it about once a second. It tells quiet members of `position`, and notices stalled ones.
    pub fn tick(&mut self, position: &Position, wakeups: &mut Wakeups) {
        self.move_to(position);
        for (_, Enrolled { member, told }) in &mut self.members {
            member.tick(position, wakeups);
            // Bare commits do not pile up behind unread ones.
            if *told != self.moves && member.queue.bytes() == 0 {
                member.queue.push((Changes::default(), self.latest.clone()), 0, || None, wakeups);
                *told = self.moves;
            }
        }
    }

    /// Ends every subscription, after what is queued, with the error that [`Origin::current`] now gives.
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
