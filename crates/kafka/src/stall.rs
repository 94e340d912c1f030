//! Notices a catch-up that waits for an open transaction. No I/O: the follower brings offsets and the time.

use std::collections::HashMap;
use std::time::{Duration, Instant};

/// A shorter wait is not worth telling.
pub(crate) const WORTH_TELLING: Duration = Duration::from_secs(1);

/// Where each partition last had nothing more to give.
#[derive(Default)]
pub(crate) struct Stalls(HashMap<u32, End>);

struct End {
    offset: u64,
    /// When it was first seen to hold up a catch-up.
    blocking_since: Option<Instant>,
    is_told: bool,
}

impl Stalls {
    pub(crate) fn note_end(&mut self, partition: u32, offset: u64) {
        if self.0.get(&partition).is_none_or(|end| end.offset < offset) {
            self.0.insert(partition, End { offset, blocking_since: None, is_told: false });
        }
    }

    /// Whether `partition` had nothing to give at `next`.
    pub(crate) fn ends_at(&self, partition: u32, next: u64) -> bool {
        self.0.get(&partition).is_some_and(|end| end.offset == next)
    }

    /// Whether it is time to report that a catch-up waits for the record at `next`. If a partition gives nothing
    /// though it is known to have later records, an open transaction hides them. Each is reported once.
    pub(crate) fn is_due(&mut self, partition: u32, next: u64, now: Instant) -> bool {
        let Some(end) = self.0.get_mut(&partition).filter(|end| end.offset == next) else { return false };
        now - *end.blocking_since.get_or_insert(now) >= WORTH_TELLING
            && !std::mem::replace(&mut end.is_told, true)
    }
}

#[test]
fn a_long_wait_at_an_end_is_told_once() {
    let (mut stalls, start) = (Stalls::default(), Instant::now());
    stalls.note_end(0, 5);
    let asked = [(0, 5, 0), (1, 5, 9), (0, 6, 9), (0, 5, 9), (0, 5, 10)];
    let due = asked.map(|(partition, next, at)| stalls.is_due(partition, next, start + WORTH_TELLING * at));
    assert_eq!(due, [false, false, false, true, false]);
}
