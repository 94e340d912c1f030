//! Intervals: months, days and nanoseconds, each kept apart as in PostgreSQL.
//!
//! As a value, an interval is its length in hexadecimal, which makes it sort, and then its parts in ISO 8601:
//! `80000000004e94914f0000P1D`. For its length, a month has 30 days and a day has 24 hours.

use std::fmt::{self, Write};

use keyfold_wire::{Number, Value};

use super::instant::{DAY, HOUR, MICROSECOND, MINUTE, SECOND, Time};
use super::unit::{Length, Unit};
use crate::arguments::{Arguments, Outcome, expected};
use crate::number::{Rounding, divide_rounding, parse_number, times_ratio};

/// The hexadecimal digits of a value's length.
pub(super) const LENGTH_DIGITS: usize = 22;
/// The number 1, in the fixed point that parts with fractions are given in.
const ONE: i128 = 10_i128.pow(18);
/// PostgreSQL's, which is about 292,000 years.
const MAX_NANOS: u128 = i64::MAX as u128 * 1000;
const OUT_OF_RANGE: &str = "the interval is out of range";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Interval {
    pub(super) months: i32,
    pub(super) days: i32,
    pub(super) nanos: i128,
}

impl Interval {
    fn new(months: i128, days: i128, nanos: i128) -> Option<Self> {
        let interval = Self { months: months.try_into().ok()?, days: days.try_into().ok()?, nanos };
        (nanos.unsigned_abs() <= MAX_NANOS && interval.months > i32::MIN && interval.days > i32::MIN)
            .then_some(interval)
    }

    /// From months, days and seconds in fixed point. A fraction of a month becomes days, and one of a day becomes time.
    fn from_fixed([months, days, seconds]: [i128; 3]) -> Option<Self> {
        let to_six_places = |fixed| nearest_multiple(fixed, ONE / 1_000_000);
        let spilled_days = to_six_places(months % ONE * 30);
        let spilled = to_six_places((days % ONE + spilled_days % ONE) * 86_400);
        let days = days / ONE + spilled_days / ONE + spilled / (86_400 * ONE);
        let seconds = seconds.checked_add(spilled % (86_400 * ONE))?;
        Self::new(months / ONE, days, divide_rounding(seconds, ONE / i128::from(SECOND), Rounding::Nearest))
    }

    /// From months, days and seconds.
    pub(super) fn from_parts(parts: [&Number<'_>; 3]) -> Option<Self> {
        Self::from_fixed([fixed(parts[0])?, fixed(parts[1])?, fixed(parts[2])?])
    }

    /// The time from `earlier` to `later`, in days and less than a day.
    pub(super) fn between(later: Time, earlier: Time) -> Option<Self> {
        let nanos = later.since_epoch() - earlier.since_epoch();
        Self::new(0, nanos / i128::from(DAY), nanos % i128::from(DAY))
    }

    /// In nanoseconds.
    pub(super) fn length(self) -> i128 {
        (i128::from(self.months) * 30 + i128::from(self.days)) * i128::from(DAY) + self.nanos
    }

    pub(super) fn negated(self) -> Self {
        Self { months: -self.months, days: -self.days, nanos: -self.nanos }
    }

    pub(super) fn plus(self, other: Self) -> Option<Self> {
        let sum = |a: i32, b: i32| i128::from(a) + i128::from(b);
        Self::new(sum(self.months, other.months), sum(self.days, other.days), self.nanos + other.nanos)
    }

    /// It times a ratio, to the microsecond unless it was finer.
    pub(super) fn scaled(self, times: &Number<'_>, over: &Number<'_>) -> Outcome<Option<Self>> {
        let scale = |fixed| times_ratio(fixed, times, over)?.ok_or_else(|| OUT_OF_RANGE.to_owned());
        let (months, days) = (scale(i128::from(self.months) * ONE)?, scale(i128::from(self.days) * ONE)?);
        let scaled = Self::from_fixed([months, days, scale(self.nanos * (ONE / i128::from(SECOND)))?]);
        let grain = if self.nanos % i128::from(MICROSECOND) == 0 { MICROSECOND.into() } else { 1 };
        Ok(scaled.map(|scaled| Self { nanos: nearest_multiple(scaled.nanos, grain), ..scaled }))
    }

    #[inline]
    pub(super) fn after(self, time: Time) -> Option<Time> {
        time.plus_months(self.months)?.plus(self.days.into(), self.nanos)
    }

    /// Without what is shorter than `unit`.
    pub(super) fn truncated(self, unit: Length) -> Self {
        match unit {
            Length::Months(length) => Self { months: self.months / length * length, days: 0, nanos: 0 },
            Length::Days(length) => Self { days: self.days / length * length, nanos: 0, ..self },
            Length::Nanos(length) => Self { nanos: self.nanos - self.nanos % i128::from(length), ..self },
        }
    }

    /// One of its fields, as a mantissa and a scale.
    pub(super) fn field(self, unit: Unit) -> Option<(i128, u32)> {
        let (months, [day, hour, minute]) = (i128::from(self.months), [DAY, HOUR, MINUTE].map(i128::from));
        Some(match unit {
            Unit::Millennium => (months / 12_000, 0),
            Unit::Century => (months / 1200, 0),
            Unit::Decade => (months / 120, 0),
            Unit::Year => (months / 12, 0),
            Unit::Quarter => (months % 12 / 3 + if months < 0 { -1 } else { 1 }, 0),
            Unit::Month => (months % 12, 0),
            Unit::Week => ((self.days / 7).into(), 0),
            Unit::Day => (self.days.into(), 0),
            Unit::Hour => (self.nanos / hour, 0),
            Unit::Minute => (self.nanos % hour / minute, 0),
            Unit::Second => (self.nanos % minute, 9),
            Unit::Millisecond => (self.nanos % minute, 6),
            Unit::Microsecond => (self.nanos % minute, 3),
            // Here a year has 365.25 days.
            Unit::Epoch => (self.length() + months / 12 * (day * 21 / 4), 9),
            _ => return None,
        })
    }

    /// Reads ISO 8601, or words such as `1 day 02:30 ago`. A last number with no unit is of `default`.
    pub(super) fn parse(text: &str, default: Length) -> Option<Self> {
        let text = text.trim_ascii();
        text.strip_prefix('P').map_or_else(|| Self::parse_words(text, default), Self::parse_iso)
    }

    fn parse_iso(text: &str) -> Option<Self> {
        let (date, time) = text.split_once('T').unwrap_or((text, ""));
        let date_units = [('Y', Unit::Year), ('M', Unit::Month), ('W', Unit::Week), ('D', Unit::Day)];
        let time_units = [('H', Unit::Hour), ('M', Unit::Minute), ('S', Unit::Second)];
        let mut sum = Self::default();
        for (mut rest, units) in [(date, &date_units[..]), (time, &time_units)] {
            for &(letter, unit) in units {
                if let Some((amount, after)) = rest.split_once(letter) {
                    (sum, rest) = (sum.plus(Self::of(amount, unit.length()?)?)?, after);
                }
            }
            rest.is_empty().then_some(())?;
        }
        (date.len() + time.len() > 0).then_some(sum)
    }

    fn parse_words(text: &str, default: Length) -> Option<Self> {
        fn split(text: &str, is_part: fn(char) -> bool) -> (&str, &str) {
            let (part, rest) = text.split_at(text.find(|letter| !is_part(letter)).unwrap_or(text.len()));
            (part, rest.trim_start_matches([' ', '\t', '\n', ',']))
        }
        let (mut rest, mut sum) =
            (text.strip_prefix('@').unwrap_or(text).trim_ascii_start(), Self::default());
        loop {
            let (amount, after) = split(rest, |letter| matches!(letter, '0'..='9' | '.' | ':' | '+' | '-'));
            let (unit, after_unit) = split(after, |letter| letter.is_ascii_alphabetic());
            let (part, after) = match unit {
                _ if amount.contains(':') => (Self::parse_clock(amount)?, after),
                "" if after.is_empty() => (Self::of(amount, default)?, after),
                "" if after.split(' ').next()?.contains(':') => (Self::of(amount, Length::Days(1))?, after),
                _ => (Self::of(amount, Unit::parse_length(unit).ok()?)?, after_unit),
            };
            (sum, rest) = (sum.plus(part)?, after);
            if rest.is_empty() || rest.eq_ignore_ascii_case("ago") {
                return Some(if rest.is_empty() { sum } else { sum.negated() });
            }
        }
    }

    /// Reads hours and minutes, and perhaps seconds.
    fn parse_clock(text: &str) -> Option<Self> {
        let mut parts = text.strip_prefix(['+', '-']).unwrap_or(text).splitn(3, ':');
        let (hours, minutes) = (parts.next()?.parse::<u32>().ok()?, parts.next()?.parse::<u8>().ok()?);
        let seconds = Self::of(parts.next().unwrap_or("0"), Length::Nanos(SECOND))?.nanos;
        let nanos = (i128::from(hours) * 60 + i128::from(minutes)) * i128::from(MINUTE) + seconds;
        (minutes < 60 && (0..MINUTE.into()).contains(&seconds)).then_some(())?;
        Self::new(0, 0, if text.starts_with('-') { -nanos } else { nanos })
    }

    fn of(amount: &str, unit: Length) -> Option<Self> {
        let amount = fixed(&parse_number(amount)?)?;
        Self::from_fixed(match unit {
            Length::Months(1) => [amount, 0, 0],
            Length::Months(length) => [nearest_multiple(amount * i128::from(length), ONE), 0, 0],
            Length::Days(length) => [0, amount * i128::from(length), 0],
            Length::Nanos(length @ SECOND..) => [0, 0, amount * i128::from(length / SECOND)],
            Length::Nanos(length) => [0, 0, amount / i128::from(SECOND / length)],
        })
    }

    /// The interval that `value` holds.
    pub(super) fn from_value(value: &Value<'_>) -> Option<Self> {
        Self::parse_iso(value.as_str()?.get(LENGTH_DIGITS..)?.strip_prefix('P')?)
    }
}

/// The months, days and nanoseconds of an interval that is written in ISO 8601 or in words.
pub fn parse_interval(text: &str) -> Option<(i32, i32, i128)> {
    Interval::parse(text, Length::Nanos(SECOND)).map(|it| (it.months, it.days, it.nanos))
}

/// `number` in fixed point, if that leaves room to multiply it by the length of any unit.
fn fixed(number: &Number<'_>) -> Option<i128> {
    let fixed = match number.as_scaled() {
        Some((mantissa, scale)) => i128::from(mantissa) * 10_i128.pow(18 - u32::from(scale)),
        None => times_ratio(ONE, number, &1.into()).ok()??,
    };
    (fixed.unsigned_abs() < 10_u128.pow(34)).then_some(fixed)
}

fn nearest_multiple(units: i128, unit: i128) -> i128 {
    divide_rounding(units, unit, Rounding::Nearest) * unit
}

/// Prints ISO 8601.
impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::default() {
            return f.write_str("PT0S");
        }
        let write = |f: &mut fmt::Formatter<'_>, units: [(Unit, char); 3]| {
            let parts = units.into_iter().filter_map(|(unit, letter)| Some((self.field(unit)?, letter)));
            parts.filter(|((mantissa, _), _)| *mantissa != 0).try_for_each(|((mantissa, scale), letter)| {
                write!(f, "{}{letter}", Number::from_scaled(mantissa, scale))
            })
        };
        f.write_char('P')?;
        write(f, [(Unit::Year, 'Y'), (Unit::Month, 'M'), (Unit::Day, 'D')])?;
        if self.nanos != 0 {
            f.write_char('T')?;
        }
        write(f, [(Unit::Hour, 'H'), (Unit::Minute, 'M'), (Unit::Second, 'S')])
    }
}

/// `interval` as a value. `None` is an interval that is out of range.
pub(super) fn interval_value(interval: Option<Interval>) -> Outcome<Value<'static>> {
    let interval = interval.ok_or(OUT_OF_RANGE)?;
    let length = interval.length() + (1 << (4 * LENGTH_DIGITS - 1));
    Ok(format!("{length:0LENGTH_DIGITS$x}{interval}").into())
}

pub(super) fn not_an_interval(value: &Value<'_>) -> String {
    expected("an interval such as '1 day 2 hours' or 'P1DT2H'", value)
}

impl Arguments<'_> {
    pub(super) fn interval(self, index: usize) -> Outcome<Interval> {
        Interval::from_value(&self.values[index]).ok_or_else(|| not_an_interval(&self.values[index]))
    }
}
