//! Notices a catch-up that waits for an open transaction. No I/O: the follower brings offsets and the time.

use std::collections::HashMap;
use std::time::{Duration, Instant};

/// A shorter wait is not worth telling.
const WORTH_TELLING: Duration = Duration::from_secs(1);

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
        self.0.insert(partition, End { offset, blocking_since: None, is_told: false });
    }

    /// Whether to tell, now, of a catch-up that waits for the record at `next`. A partition that ends before
    /// records that it is known to have is held up by a transaction. Each is told once.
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
