//! Dates and timestamps in ISO 8601's extended form.

const MINUTES_IN_DAY: i32 = 24 * 60;

/// Whether `text` is a day of the calendar, as in `2024-02-29`.
pub fn is_date(text: &[u8]) -> bool {
    Date::parse(text).is_some()
}

/// Whether `text` is a date, perhaps with a time of day, and that perhaps with an offset.
pub fn is_timestamp(text: &[u8]) -> bool {
    Timestamp::parse(text).is_some()
}

#[derive(Clone, Copy, PartialEq)]
struct Date {
    year: i32,
    month: i32,
    day: i32,
}

impl Date {
    const LAST: Self = Self { year: 9999, month: 12, day: 31 };

    fn parse(text: &[u8]) -> Option<Self> {
        let [a, b, c, d, b'-', e, f, b'-', g, h] = *text else { return None };
        let year = below(100, [a, b])? * 100 + below(100, [c, d])?;
        let date = Self { year, month: below(13, [e, f])?, day: below(32, [g, h])? };
        (year > 0 && date.month > 0 && (1..=date.days_in_month()).contains(&date.day)).then_some(date)
    }

    fn days_in_month(self) -> i32 {
        match self.month {
            2 if self.year % 4 == 0 && (self.year % 100 != 0 || self.year % 400 == 0) => 29,
            2 => 28,
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        }
    }

    fn next(self) -> Self {
        match self {
            Self { day, .. } if day < self.days_in_month() => Self { day: day + 1, ..self },
            Self { year, month: 12, .. } => Self { year: year + 1, month: 1, day: 1 },
            Self { year, month, .. } => Self { year, month: month + 1, day: 1 },
        }
    }

    fn previous(self) -> Self {
        let earlier = match self {
            Self { day: 2.., .. } => return Self { day: self.day - 1, ..self },
            Self { year, month: 1, .. } => Self { year: year - 1, month: 12, ..self },
            Self { month, .. } => Self { month: month - 1, ..self },
        };
        Self { day: earlier.days_in_month(), ..earlier }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Timestamp<'a> {
    date: Date,
    /// Since midnight.
    minutes: i32,
    second: i32,
    /// The digits after the point.
    fraction: &'a [u8],
    /// Minutes east of UTC.
    offset: i32,
}

impl<'a> Timestamp<'a> {
    pub(crate) fn parse(text: &'a [u8]) -> Option<Self> {
        let (date, rest) = text.split_at_checked(10)?;
        let mut time = Self { date: Date::parse(date)?, minutes: 0, second: 0, fraction: &[], offset: 0 };
        let [b'T' | b' ', a, b, b':', c, d, ref rest @ ..] = *rest else {
            return rest.is_empty().then_some(time);
        };
        time.minutes = below(24, [a, b])? * 60 + below(60, [c, d])?;
        let mut rest = rest;
        if let [b':', a, b, ref after @ ..] = *rest {
            (time.second, rest) = (below(60, [a, b])?, after);
            if let [b'.', after @ ..] = rest {
                let digits = after.iter().take_while(|byte| byte.is_ascii_digit()).count();
                (time.fraction, rest) = (1..=9).contains(&digits).then(|| after.split_at(digits))?;
            }
        }
        let (sign, hours, minutes) = match *rest {
            [] | [b'Z'] => return Some(time),
            [sign @ (b'+' | b'-'), a, b] => (sign, [a, b], *b"00"),
            [sign @ (b'+' | b'-'), a, b, c, d] | [sign @ (b'+' | b'-'), a, b, b':', c, d] => {
                (sign, [a, b], [c, d])
            }
            _ => return None,
        };
        let offset = below(16, hours)? * 60 + below(60, minutes)?;
        Some(Self { offset: if sign == b'-' { -offset } else { offset }, ..time })
    }

    /// The same instant with no offset. Past the year 9999 the hours run on, since a fifth digit would sort first.
    pub(crate) fn in_utc(self) -> Self {
        let (date, minutes) = match self.minutes - self.offset {
            minutes @ ..0 => (self.date.previous(), minutes + MINUTES_IN_DAY),
            minutes @ MINUTES_IN_DAY.. if self.date != Date::LAST => {
                (self.date.next(), minutes - MINUTES_IN_DAY)
            }
            minutes => (self.date, minutes),
        };
        Self { date, minutes, offset: 0, ..self }
    }

    /// Appends its date and time of day, in one spelling whose bytes sort as the times do.
    pub(crate) fn write(self, out: &mut Vec<u8>) {
        let Date { year, month, day } = self.date;
        let mut text = *b"0000-00-00T00:00:00";
        let (hour, minute) = (self.minutes / 60, self.minutes % 60);
        let numbers = [year / 100, year % 100, month, day, hour, minute, self.second];
        for (at, number) in [0, 2, 5, 8, 11, 14, 17].into_iter().zip(numbers) {
            text[at] += number as u8 / 10;
            text[at + 1] += number as u8 % 10;
        }
        out.extend_from_slice(&text);
        if let Some(last) = self.fraction.iter().rposition(|&digit| digit != b'0') {
            out.push(b'.');
            out.extend_from_slice(&self.fraction[..=last]);
        }
    }
}

/// The value of two digits, if it is less than `limit`.
#[inline]
fn below(limit: i32, digits: [u8; 2]) -> Option<i32> {
    let [tens, ones] = digits.map(|digit| i32::from(digit.wrapping_sub(b'0')));
    Some(tens * 10 + ones).filter(|&number| ones < 10 && number < limit)
}
