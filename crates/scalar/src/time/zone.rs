//! Time zones, from the copy of the IANA database that is compiled in.

use std::cell::RefCell;
use std::sync::LazyLock;

use jiff::tz::{AmbiguousOffset, TimeZone, TimeZoneDatabase};

use super::instant::{SECOND, Time};
use crate::arguments::{Outcome, expected};

/// Never the machine's own, even if another crate enables that.
static BUNDLED: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

/// The rules of one zone. Its offsets are in nanoseconds east of UTC.
pub(super) struct Zone(TimeZone);

impl Zone {
    /// The zone with this name, in any case.
    pub(super) fn named(name: &str) -> Outcome<Self> {
        thread_local! {
            /// Spares each row the database's lock.
            static LAST: RefCell<(String, TimeZone)> = RefCell::new(("UTC".into(), TimeZone::UTC));
        }
        LAST.with_borrow_mut(|last| {
            if last.0 != name {
                let zone = BUNDLED.get(name).ok().filter(|zone| !zone.is_unknown());
                let zone =
                    zone.ok_or_else(|| expected("a time zone such as UTC or Europe/Oslo", &name.into()))?;
                *last = (name.into(), zone);
            }
            Ok(Self(last.1.clone()))
        })
    }

    pub(super) fn offset_at(&self, instant: Time) -> i64 {
        i64::from(self.0.to_offset(to_jiff(instant)).seconds()) * SECOND
    }

    /// The offset of a time on the zone's clocks. As in PostgreSQL, a time that they skip has the offset from before
    /// the change, and one that they repeat has the offset from after it.
    pub(super) fn offset_of_local(&self, local: Time) -> i64 {
        let offset = match self.0.to_ambiguous_timestamp(TimeZone::UTC.to_datetime(to_jiff(local))).offset() {
            AmbiguousOffset::Unambiguous { offset }
            | AmbiguousOffset::Gap { before: offset, .. }
            | AmbiguousOffset::Fold { after: offset, .. } => offset,
        };
        i64::from(offset.seconds()) * SECOND
    }
}

/// jiff's instants end a day before the year 9999 does.
fn to_jiff(time: Time) -> jiff::Timestamp {
    jiff::Timestamp::from_second(i64::from(time.day) * 86_400 + time.nanos / SECOND)
        .unwrap_or(jiff::Timestamp::MAX)
}
