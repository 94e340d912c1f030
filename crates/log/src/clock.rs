//! The wall clock, as something that tests can set.

use std::fmt;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

/// The largest step back of the clock that timestamps wait out, such as a leap second or a correction by NTP.
pub(crate) const SMALL_STEP_MS: i64 = 2000;

/// The timestamp of a record that is written at `now`, after one stamped `previous`.
///
/// It stands still for a step back of up to two seconds. It follows a larger one, since waiting that out would
/// let one write under a clock set far ahead put its time on all later ones.
pub fn next_timestamp(previous: i64, now: i64) -> i64 {
    if previous.saturating_sub(now) <= SMALL_STEP_MS { previous.max(now) } else { now }
}

/// A source of wall-clock time. The default is the system's.
#[derive(Clone)]
pub struct Clock(Arc<dyn Fn() -> i64 + Send + Sync>);

impl Clock {
    /// A clock that asks `now_ms`.
    pub fn from_fn(now_ms: impl Fn() -> i64 + Send + Sync + 'static) -> Self {
        Self(Arc::new(now_ms))
    }

    /// Milliseconds since 1970.
    pub fn now_ms(&self) -> i64 {
        (self.0)()
    }
}

impl Default for Clock {
    fn default() -> Self {
        Self::from_fn(|| SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |age| age.as_millis() as i64))
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Clock")
    }
}
