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
        if self.skips > 0 {
            self.skips -= 1;
            return None;
        }
        let start = Instant::now();
        while start.elapsed() < LONGEST {
            for _ in 0..POLLS_BETWEEN_CLOCKS {
                if let Some(found) = poll() {
                    self.penalty /= 2;
                    return Some(found);
                }
                std::hint::spin_loop();
            }
            // The awaited thread may be on this core. While both can run, the system moves one to an idle core.
            std::thread::yield_now();
        }
        (self.skips, self.penalty) = (self.penalty, (2 * self.penalty + 1).min(MOST_SKIPS));
        None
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
