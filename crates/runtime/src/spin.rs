//! Polling for a moment before sleeping.
//!
//! Waking a sleeping thread takes tens of microseconds, which is more than a small commit or a live query's step.

use std::time::{Duration, Instant};

const LONGEST: Duration = Duration::from_micros(100);
const POLLS_BETWEEN_CLOCKS: usize = 16;
/// Where spinning never pays, it is tried once in this many waits.
const MOST_SKIPS: u8 = 127;

/// Spins at one place of waiting, for as long as that pays. Each failure in a row doubles the waits that it sits out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spin {
    penalty: u8,
    skips: u8,
}

impl Spin {
    /// What `poll` gives within a tenth of a millisecond. After `None`, which may come with no poll, the caller blocks.
    pub fn until<T>(&mut self, mut poll: impl FnMut() -> Option<T>) -> Option<T> {
        let deadline = self.begin()?;
        while Instant::now() < deadline {
            for _ in 0..POLLS_BETWEEN_CLOCKS {
                if let Some(found) = poll() {
                    self.end(true);
                    return Some(found);
                }
                std::hint::spin_loop();
            }
            // The awaited thread may be on this core. While both can run, the system moves one to an idle core.
            std::thread::yield_now();
        }
        self.end(false);
        None
    }

    /// For a caller with a loop of its own: until when to poll, unless this wait is to be sat out.
    pub fn begin(&mut self) -> Option<Instant> {
        let is_sat_out = self.skips > 0;
        self.skips = self.skips.saturating_sub(1);
        (!is_sat_out).then(|| Instant::now() + LONGEST)
    }

    /// Notes whether the polling that was [begun](Self::begin) has paid.
    pub fn end(&mut self, has_paid: bool) {
        match has_paid {
            true => self.penalty /= 2,
            false => (self.skips, self.penalty) = (self.penalty, (2 * self.penalty + 1).min(MOST_SKIPS)),
        }
    }
}

#[test]
fn it_seldom_spins_where_that_does_not_pay() {
    let (mut spin, mut spun) = (Spin::default(), std::collections::HashSet::new());
    for wait in 0..1000 {
        spin.until(|| {
            spun.insert(wait);
            None::<()>
        });
    }
    assert!((1..20).contains(&spun.len()));
    assert!((0..1000).any(|_| spin.until(|| Some(())).is_some()));
}
