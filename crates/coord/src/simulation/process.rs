//! One simulated run of a member's program.

use std::sync::Arc;
use std::time::Duration;

use keyfold_log::Fence;

use crate::Change;
use crate::machine::{Call, Machine};
use crate::port::{Caller, Tail};
use crate::view::Now;

/// What is wrong between a process and the store.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Link {
    pub call_delay: Duration,
    pub reply_delay: Duration,
    pub read_delay: Duration,
    pub refuses_calls: bool,
    /// Calls take effect, and fail.
    pub loses_replies: bool,
    pub fails_reads: bool,
}

pub(super) struct Process {
    pub machine: Machine,
    pub caller: Caller,
    pub tail: Tail,
    pub link: Link,
    pub is_alive: bool,
    pub paused_until: Duration,
    /// How fast its monotonic clock runs, in thousandths.
    pub speed: u32,
    pub wall_offset_ms: i64,
    pub timer: Option<Duration>,
    pub wanted_ticket: u64,
    /// Whether a read is under way, and whether another must follow it.
    pub is_reading: bool,
    pub has_news: bool,
    /// The call that it has made and the store has not yet carried out.
    pub call: Option<Call>,
    /// Its latest fence, and which of all the acquisitions gave it.
    pub fence: Option<(u64, Arc<dyn Fence>)>,
    /// When the first append under that fence landed.
    pub claimed_at: Option<Duration>,
    /// The latest catch-up that the store was asked for, and when.
    pub asked: (u64, Duration),
    /// The moments that its latest catch-up covers, and the one that it last acquired on.
    pub proven_at: Duration,
    pub checked_at: Duration,
    /// The end of the latest pause or delay that it was dealt.
    pub delayed_until: Duration,
    pub changes: Vec<(Duration, Change)>,
}

impl Process {
    pub(super) fn new((machine, caller, tail): (Machine, Caller, Tail), speed: u32) -> Self {
        Self {
            machine,
            caller,
            tail,
            link: Link::default(),
            is_alive: true,
            paused_until: Duration::ZERO,
            speed,
            wall_offset_ms: 0,
            timer: None,
            wanted_ticket: 0,
            is_reading: false,
            has_news: false,
            call: None,
            fence: None,
            claimed_at: None,
            asked: (0, Duration::ZERO),
            proven_at: Duration::ZERO,
            checked_at: Duration::ZERO,
            delayed_until: Duration::ZERO,
            changes: Vec::new(),
        }
    }

    /// What its clocks show at the true time `at`.
    pub(super) fn clocks(&self, at: Duration) -> Now {
        Now { monotonic: at * self.speed / 1000, wall_ms: at.as_millis() as i64 + self.wall_offset_ms }
    }

    /// A true time at which its monotonic clock has just reached `monotonic`.
    pub(super) fn true_time(&self, monotonic: Duration) -> Duration {
        monotonic * 1000 / self.speed + Duration::from_micros(1)
    }

    /// The term that it would say that it leads, if asked at `at`.
    pub(super) fn term(&self, at: Duration) -> Option<u64> {
        self.machine.term(self.clocks(at).monotonic).filter(|_| self.is_alive).map(|(term, _)| term)
    }

    /// Whether the last thing that it announced was that it leads.
    pub(super) fn has_announced_a_term(&self) -> bool {
        matches!(self.changes.last(), Some((_, Change::Leading { .. })))
    }
}
