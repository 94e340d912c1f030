//! A point in time as numbers, for arithmetic.

use keyfold_wire::Value;

use super::iso::{Date, Timestamp, UTC_OFFSET};
use crate::arguments::{Arguments, Outcome, expected};
use crate::{POWERS_OF_TEN, Type};

// Lengths of time, in nanoseconds.
pub(super) const MICROSECOND: i64 = 1000;
pub(super) const MILLISECOND: i64 = 1000 * MICROSECOND;
pub(super) const SECOND: i64 = 1000 * MILLISECOND;
pub(super) const MINUTE: i64 = 60 * SECOND;
pub(super) const HOUR: i64 = 60 * MINUTE;
pub(super) const DAY: i64 = 24 * HOUR;

pub(super) const OUT_OF_RANGE: &str = "a date or timestamp must be in the years 1 to 9999";

/// A date and a time of day. It may stray a little outside the years that can be written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Time {
    /// Since 1970-01-01.
    pub(super) day: i32,
    /// Since midnight.
    pub(super) nanos: i64,
}

impl Time {
    /// About 27,000 years, so that no arithmetic on a day overflows.
    const MAX_DAY: i32 = 10_000_000;

    pub(super) fn midnight(date: Date) -> Self {
        Self { day: date.number(), nanos: 0 }
    }

    /// The date and time as ISO 8601 `text` writes them, and its offset in nanoseconds.
    #[inline(always)]
    pub(super) fn parse_written(text: &[u8]) -> Option<(Self, i64)> {
        let Timestamp { date, minutes, second, fraction, offset } = Timestamp::parse(text)?;
        let digits = fraction.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
        let nanos = i64::from(minutes * 60 + second) * SECOND + digits * POWERS_OF_TEN[9 - fraction.len()];
        Some((Self { day: date.number(), nanos }, i64::from(offset) * MINUTE))
    }

    /// The instant that ISO 8601 `text` names, in UTC.
    #[inline(always)]
    pub(super) fn parse(text: &[u8]) -> Option<Self> {
        let (time, offset) = Self::parse_written(text)?;
        if offset == 0 { Some(time) } else { time.plus(0, (-offset).into()) }
    }

    pub(super) fn since_epoch(self) -> i128 {
        i128::from(self.day) * i128::from(DAY) + i128::from(self.nanos)
    }

    pub(super) fn from_epoch(nanos: i128) -> Option<Self> {
        Self { day: 0, nanos: 0 }.plus(0, nanos)
    }

    #[inline]
    pub(super) fn plus(self, days: i64, nanos: i128) -> Option<Self> {
        let nanos = nanos.checked_add(self.nanos.into())?;
        let (carried, nanos) = match i64::try_from(nanos) {
            Ok(nanos) => (nanos.div_euclid(DAY), nanos.rem_euclid(DAY)),
            Err(_) => (nanos.div_euclid(DAY.into()).try_into().ok()?, nanos.rem_euclid(DAY.into()) as i64),
        };
        let day = i32::try_from(days.checked_add(carried)?.checked_add(self.day.into())?).ok()?;
        (-Self::MAX_DAY..Self::MAX_DAY).contains(&day).then_some(Self { day, nanos })
    }

    /// The same day of another month, or its last day if it is too short.
    #[inline]
    pub(super) fn plus_months(self, months: i32) -> Option<Self> {
        if months == 0 {
            return Some(self);
        }
        let date = self.date();
        let months = (date.year * 12 + date.month - 1)
            .checked_add(months)
            .filter(|months| (0..240_000).contains(months))?;
        let date = Date { year: months / 12, month: months % 12 + 1, ..date };
        Some(Self { day: Date { day: date.day.min(date.days_in_month()), ..date }.number(), ..self })
    }

    #[inline]
    pub(super) fn date(self) -> Date {
        Date::from_number(self.day)
    }

    /// From 0 for Monday.
    pub(super) fn weekday(self) -> i32 {
        (self.day + 3).rem_euclid(7)
    }

    /// From 1.
    pub(super) fn day_of_year(self) -> i32 {
        self.day - Date { month: 1, day: 1, ..self.date() }.number() + 1
    }

    /// The Thursday of its week, which decides the week's year and number in ISO 8601.
    pub(super) fn thursday(self) -> Self {
        Self { day: self.day - self.weekday() + 3, ..self }
    }

    /// Appends it in the form of `ty`, unless its year cannot be written.
    #[inline(always)]
    pub(super) fn write(self, ty: Type, out: &mut Vec<u8>) -> Option<()> {
        let (date, start) = (self.date(), out.len());
        if !(1..=9999).contains(&date.year) {
            return None;
        }
        let (seconds, fraction) = ((self.nanos / SECOND) as i32, self.nanos % SECOND);
        let time = Timestamp { date, minutes: seconds / 60, second: seconds % 60, fraction: &[], offset: 0 };
        if fraction == 0 {
            time.write(out);
        } else {
            let digits: [u8; 9] =
                std::array::from_fn(|at| b'0' + (fraction / POWERS_OF_TEN[8 - at] % 10) as u8);
            Timestamp { fraction: &digits, ..time }.write(out);
        }
        if ty == Type::TimestampTz {
            out.extend_from_slice(UTC_OFFSET);
        }
        if ty == Type::Date {
            out.truncate(start + "2024-02-29".len());
        }
        Some(())
    }
}

impl Arguments<'_> {
    /// A date or a timestamp, in UTC.
    #[inline]
    pub(super) fn time(self, index: usize) -> Outcome<Time> {
        let time = self.values[index].as_str().and_then(|text| Time::parse(text.as_bytes()));
        time.ok_or_else(|| not_a_time(&self.values[index]))
    }

    /// `time` as the type that the overload gives. `None` is a time that is out of range.
    pub(super) fn time_result(self, time: Option<Time>) -> Outcome<Value<'static>> {
        time_value(time, self.result)
    }
}

pub(super) fn time_value(time: Option<Time>, ty: Type) -> Outcome<Value<'static>> {
    let mut text = Vec::with_capacity(40);
    time.and_then(|time| time.write(ty, &mut text)).ok_or(OUT_OF_RANGE)?;
    Ok(String::from_utf8(text).unwrap_or_default().into())
}

pub(super) fn not_a_time(value: &Value<'_>) -> String {
    expected("a date or timestamp such as 2024-02-29 or 2024-02-29T13:05:00", value)
}
