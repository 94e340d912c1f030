//! When a table's rows expire, under a `ttl` that may have been changed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use keyfold_log::{Clock, next_timestamp};

/// The horizon at which no row has expired.
pub(crate) const NO_HORIZON: i64 = i64::MIN;

/// The longest that a `ttl` still applies after it was lengthened.
const LONGEST_NOTICE: Duration = Duration::from_millis(250);

/// Which rows have expired at any instant. Times are in milliseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Expiry {
    /// Rows that go unwritten for this long expire.
    pub ttl: Option<Duration>,
    /// Rows up to this timestamp expired under an earlier `ttl`, and stay expired.
    pub floor: Option<i64>,
    /// A shorter `ttl` that still applies until a time, by which every process has heard of the change.
    pub outgoing: Option<(Duration, i64)>,
}

impl Expiry {
    /// That of a table whose `ttl` has never changed.
    pub fn after(ttl: Option<Duration>) -> Self {
        Self { ttl, ..Self::default() }
    }

    /// The timestamp up to which rows have expired at `now`, if any can have.
    #[inline]
    pub fn horizon(&self, now: i64) -> Option<i64> {
        let before =
            |time: i64, ttl: Duration| time.saturating_sub(ttl.as_millis().try_into().unwrap_or(i64::MAX));
        let outgoing = self.outgoing.map(|(ttl, until)| before(now.min(until), ttl));
        // A floor in the future comes from a wrong clock, and would hide every new row.
        let floor = self.floor.filter(|floor| *floor < now);
        self.ttl.map(|ttl| before(now, ttl)).max(outgoing).max(floor)
    }

    /// For how many milliseconds `ttl` still applies after it was lengthened. The first half is for making the change,
    /// and a reader looks for changes at least once in the second.
    pub fn notice_ms(ttl: Duration) -> i64 {
        LONGEST_NOTICE.min(ttl / 10).as_millis() as i64
    }

    /// For how many milliseconds a reader may go by this without looking for a change, if time matters to it.
    #[inline]
    fn lease_ms(&self) -> Option<i64> {
        self.outgoing.map(|(ttl, _)| ttl).or(self.ttl).map(|ttl| Self::notice_ms(ttl) / 2)
    }

    /// Whether more rows expire as time passes.
    pub(crate) fn advances(&self) -> bool {
        self.ttl.is_some() || self.outgoing.is_some()
    }
}

/// A table's [`Expiry`], and the horizon that it gives by the clock.
pub(crate) struct Horizon {
    clock: Clock,
    /// False until the table first has a `ttl`, so that other tables' reads skip the rest.
    is_in_use: AtomicBool,
    /// The expiry, and the last horizon under it.
    current: ArcSwap<(Expiry, AtomicI64)>,
    highest: AtomicI64,
    /// When the last look for a change of expiry began.
    refreshed_at: AtomicI64,
}

impl Horizon {
    pub(crate) fn new(clock: Clock, expiry: Expiry) -> Self {
        Self {
            clock,
            is_in_use: (expiry != Expiry::default()).into(),
            current: ArcSwap::from_pointee((expiry, NO_HORIZON.into())),
            highest: NO_HORIZON.into(),
            refreshed_at: i64::MIN.into(),
        }
    }

    /// Whether any row can have expired.
    #[inline]
    pub(crate) fn is_in_use(&self) -> bool {
        self.is_in_use.load(Ordering::Acquire)
    }

    pub(crate) fn expiry(&self) -> Expiry {
        if self.is_in_use() { self.current.load().0 } else { Expiry::default() }
    }

    /// Returns true if that is a change.
    pub(crate) fn set_expiry(&self, expiry: Expiry) -> bool {
        let is_change = expiry != self.expiry();
        if is_change {
            self.current.store((expiry, NO_HORIZON.into()).into());
            self.is_in_use.store(true, Ordering::Release);
        }
        is_change
    }

    /// The timestamp up to which rows have expired by now. Like timestamps, it waits out a small step back of the
    /// clock and follows a large one, or else new rows would stay hidden.
    ///
    /// No row is hidden by a `ttl` that was lengthened in time to save it. So if the expiry may be out of date, this
    /// first calls `refresh`, which returns false if it was interrupted. A failure counts as a look, or else every read
    /// would repeat it.
    #[inline]
    pub(crate) fn now(&self, refresh: impl FnOnce() -> bool) -> i64 {
        if !self.is_in_use() {
            return NO_HORIZON;
        }
        let mut current = self.current.load();
        // Before the clock, or another thread's later horizon would look like a step back of it.
        let mut last = current.1.load(Ordering::Acquire);
        let mut now = self.clock.now_ms();
        let age = now.saturating_sub(self.refreshed_at.load(Ordering::Acquire));
        let is_stale = current.0.lease_ms().is_some_and(|lease| !(0..lease).contains(&age));
        if is_stale && refresh() {
            self.refreshed_at.store(now, Ordering::Release);
        }
        let newest = self.current.load();
        if !Arc::ptr_eq(&current, &newest) {
            (current, last) = (newest, NO_HORIZON);
            // The change may be later than `now`, and its floor would then pass for the work of a wrong clock.
            let changed_at = current.0.floor.map_or(now, |floor| floor.saturating_add(1));
            now = now.max(changed_at.min(self.clock.now_ms()));
        }
        let (expiry, latest) = &**current;
        let next = next_timestamp(last, expiry.horizon(now).unwrap_or(NO_HORIZON));
        if next != last {
            self.highest.fetch_max(next, Ordering::AcqRel);
            // If another thread got in first, its value is as good.
            let _ = latest.compare_exchange(last, next, Ordering::AcqRel, Ordering::Acquire);
        }
        next
    }

    /// No row with a later timestamp has been shown as expired by this process.
    pub(crate) fn highest(&self) -> i64 {
        self.highest.load(Ordering::Acquire)
    }
}

#[test]
fn a_ttl_that_ends_while_a_reader_looks_for_changes_revives_no_row() {
    let time = Arc::new(AtomicI64::new(1000));
    let clock = Clock::from_fn({
        let time = Arc::clone(&time);
        move || time.load(Ordering::SeqCst)
    });
    let horizon = Horizon::new(clock, Expiry::after(Some(Duration::from_millis(1))));
    let slow_look = || {
        time.store(1050, Ordering::SeqCst);
        horizon.set_expiry(Expiry { floor: Some(1020), ..Expiry::default() })
    };
    assert_eq!(horizon.now(slow_look), 1020);
}
