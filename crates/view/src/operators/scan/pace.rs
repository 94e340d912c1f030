//! How long each step of a scan goes on.

use std::time::{Duration, Instant};

/// The first is short, so that first rows come soon and a limit wastes little. Later ones must outweigh waking threads.
const FIRST_STEP: Duration = Duration::from_millis(1);
const LONGEST_STEP: Duration = Duration::from_millis(20);

/// The length of the last step.
#[derive(Default)]
pub(super) struct StepPace(Duration);

impl StepPace {
    pub(super) fn next_deadline(&mut self) -> Instant {
        self.0 = (2 * self.0).clamp(FIRST_STEP, LONGEST_STEP);
        Instant::now() + self.0
    }
}
