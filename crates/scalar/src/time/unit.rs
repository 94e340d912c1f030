//! The units and fields of time, as EXTRACT, `date_trunc` and intervals name them.

use super::instant::{DAY, HOUR, MICROSECOND, MILLISECOND, MINUTE, SECOND, Time};
use super::iso::Date;
use crate::arguments::{Outcome, expected};

/// The Julian day of 1970-01-01.
const JULIAN_EPOCH: i32 = 2_440_588;

/// A unit of time, or another field that can be extracted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Unit {
    Millennium,
    Century,
    Decade,
    Year,
    Quarter,
    Month,
    Week,
    Day,
    Hour,
    Minute,
    Second,
    Millisecond,
    Microsecond,
    Epoch,
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    IsoYear,
    Julian,
}

/// How long a unit is.
#[derive(Clone, Copy, Debug)]
pub(super) enum Length {
    Months(i32),
    Days(i32),
    Nanos(i64),
}

impl Unit {
    pub(super) fn parse(name: &str) -> Outcome<Self> {
        let mut lower = [0; 16];
        let lower = lower.get_mut(..name.len()).unwrap_or_default();
        lower.iter_mut().zip(name.bytes()).for_each(|(lower, byte)| *lower = byte.to_ascii_lowercase());
        Ok(match &*lower {
            b"millennium" | b"millenniums" | b"millennia" | b"mil" | b"mils" => Self::Millennium,
            b"century" | b"centuries" | b"cent" | b"c" => Self::Century,
            b"decade" | b"decades" | b"dec" | b"decs" => Self::Decade,
            b"year" | b"years" | b"yr" | b"yrs" | b"y" => Self::Year,
            b"quarter" | b"quarters" | b"qtr" => Self::Quarter,
            b"month" | b"months" | b"mon" | b"mons" => Self::Month,
            b"week" | b"weeks" | b"w" => Self::Week,
            b"day" | b"days" | b"d" => Self::Day,
            b"hour" | b"hours" | b"hr" | b"hrs" | b"h" => Self::Hour,
            b"minute" | b"minutes" | b"min" | b"mins" | b"m" => Self::Minute,
            b"second" | b"seconds" | b"sec" | b"secs" | b"s" => Self::Second,
            b"millisecond" | b"milliseconds" | b"msec" | b"msecs" | b"ms" => Self::Millisecond,
            b"microsecond" | b"microseconds" | b"usec" | b"usecs" | b"us" => Self::Microsecond,
            b"epoch" => Self::Epoch,
            b"dow" => Self::DayOfWeek,
            b"isodow" => Self::IsoDayOfWeek,
            b"doy" => Self::DayOfYear,
            b"isoyear" => Self::IsoYear,
            b"julian" => Self::Julian,
            _ => return Err(expected("a field of time such as year, day or epoch", &name.into())),
        })
    }

    /// A unit that has a length.
    pub(super) fn parse_length(name: &str) -> Outcome<Length> {
        let length = Self::parse(name).ok().and_then(Self::length);
        length.ok_or_else(|| expected("a unit of time such as year, day or second", &name.into()))
    }

    pub(super) fn length(self) -> Option<Length> {
        Some(match self {
            Self::Millennium => Length::Months(12_000),
            Self::Century => Length::Months(1200),
            Self::Decade => Length::Months(120),
            Self::Year => Length::Months(12),
            Self::Quarter => Length::Months(3),
            Self::Month => Length::Months(1),
            Self::Week => Length::Days(7),
            Self::Day => Length::Days(1),
            Self::Hour => Length::Nanos(HOUR),
            Self::Minute => Length::Nanos(MINUTE),
            Self::Second => Length::Nanos(SECOND),
            Self::Millisecond => Length::Nanos(MILLISECOND),
            Self::Microsecond => Length::Nanos(MICROSECOND),
            _ => return None,
        })
    }

    /// This field of `time`, as a mantissa and a scale.
    #[inline]
    pub(super) fn of(self, time: Time) -> (i128, u32) {
        let whole = match self {
            Self::Millennium => (time.date().year + 999) / 1000,
            Self::Century => (time.date().year + 99) / 100,
            Self::Decade => time.date().year / 10,
            Self::Year => time.date().year,
            Self::Quarter => (time.date().month + 2) / 3,
            Self::Month => time.date().month,
            Self::Week => (time.thursday().day_of_year() + 6) / 7,
            Self::Day => time.date().day,
            Self::Hour => (time.nanos / HOUR) as i32,
            Self::Minute => (time.nanos % HOUR / MINUTE) as i32,
            Self::DayOfWeek => (time.weekday() + 1) % 7,
            Self::IsoDayOfWeek => time.weekday() + 1,
            Self::DayOfYear => time.day_of_year(),
            Self::IsoYear => time.thursday().date().year,
            Self::Second => return ((time.nanos % MINUTE).into(), 9),
            Self::Millisecond => return ((time.nanos % MINUTE).into(), 6),
            Self::Microsecond => return ((time.nanos % MINUTE).into(), 3),
            Self::Epoch => return (time.since_epoch(), 9),
            Self::Julian => {
                let nanos = time.since_epoch() + i128::from(JULIAN_EPOCH) * i128::from(DAY);
                return (nanos * 10_i128.pow(12) / i128::from(DAY), 12);
            }
        };
        (whole.into(), 0)
    }
}

impl Length {
    /// The start of the unit of this length that `time` is in.
    #[inline]
    pub(super) fn truncate(self, time: Time) -> Time {
        match self {
            Self::Months(length) => {
                // Centuries and millennia start in a year that ends in 1.
                let (date, first) = (time.date(), if length >= 1200 { 12 } else { 0 });
                let months = date.year * 12 + date.month - 1;
                let months = months - (months - first).rem_euclid(length);
                Time::midnight(Date { year: months.div_euclid(12), month: months.rem_euclid(12) + 1, day: 1 })
            }
            Self::Days(length) => Time { day: time.day - time.weekday() % length, nanos: 0 },
            Self::Nanos(length) => Time { nanos: time.nanos - time.nanos % length, ..time },
        }
    }
}
