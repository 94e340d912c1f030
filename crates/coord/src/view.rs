//! What one member has read of its role, and when by its own clock.

use std::time::Duration;

use keyfold_log::Step;

use crate::{Entry, Name, RoleInfo, RoleState, RoleStateBuilder};

/// The time. Only `monotonic` decides anything; `wall_ms` is written into records for others to read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub monotonic: Duration,
    pub wall_ms: i64,
}

/// What one poll of the role's partition gave.
pub(crate) struct Reading {
    pub entries: Vec<Entry>,
    pub skipped: u64,
    /// An error ends no batch, so it counts as [`Step::More`].
    pub step: Step,
    /// The catch-up that [`Step::CaughtUp`] proves.
    pub ticket: u64,
}

/// A role's state as of the last whole batch.
pub(crate) struct View {
    fold: RoleStateBuilder,
    pub state: RoleState,
    /// Identifies the latest write to the lease.
    pub lease_offset: Option<u64>,
    /// When that write was first seen, which is never before it was sent.
    unchanged_since: Duration,
    /// Whether it came while we followed, rather than from history.
    seen_live: bool,
    /// The latest catch-up that is proven, unless the log has been reset since.
    proven: Option<u64>,
    skipped: u64,
}

impl View {
    pub(crate) fn new(role: Name) -> Self {
        let fold = RoleStateBuilder::new(role);
        Self {
            state: fold.build(),
            fold,
            lease_offset: None,
            unchanged_since: Duration::ZERO,
            seen_live: false,
            proven: None,
            skipped: 0,
        }
    }

    pub(crate) fn read(&mut self, reading: Reading, now: Duration) {
        for entry in reading.entries {
            self.fold.apply(entry);
        }
        self.skipped += reading.skipped;
        match reading.step {
            Step::More | Step::Idle => {}
            Step::Commit if !self.is_synced() => {}
            Step::Commit => self.settle(now),
            Step::CaughtUp => {
                self.settle(now);
                self.proven = Some(reading.ticket);
            }
            Step::Reset(_) => *self = Self::new(self.state.role.clone()),
        }
    }

    fn settle(&mut self, now: Duration) {
        self.fold.forget_departed();
        self.state = self.fold.build();
        if !self.is_synced() || self.lease_offset != self.fold.lease_offset() {
            self.lease_offset = self.fold.lease_offset();
            self.unchanged_since = now;
            self.seen_live = self.is_synced();
        }
    }

    /// Whether the whole history has been read. Until then the state says nothing.
    pub(crate) fn is_synced(&self) -> bool {
        self.proven.is_some()
    }

    pub(crate) fn has_proven(&self, ticket: u64) -> bool {
        self.proven >= Some(ticket)
    }

    /// When the lease will have stood unchanged for the whole length that its holder gave it, so that the
    /// holder has stopped leading whatever its wall clock says. With no lease, when that was first seen.
    pub(crate) fn free_at(&self) -> Duration {
        let length = self.state.lease().map_or(0, |lease| lease.remaining_ms(lease.granted_at));
        self.unchanged_since.saturating_add(Duration::from_millis(length))
    }

    /// Whether the holder seems to be alive. A hint, never a reason to challenge.
    pub(crate) fn seems_held(&self, now: Now) -> bool {
        let is_recent = self.state.lease().is_some_and(|lease| self.seen_live || lease.is_live(now.wall_ms));
        is_recent && now.monotonic < self.free_at()
    }

    pub(crate) fn describe(&self, wall_ms: i64) -> RoleInfo {
        RoleInfo::new(&self.state, self.skipped, wall_ms)
    }
}
