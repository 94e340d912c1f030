//! Dates and timestamps in ISO 8601's extended form.

const MINUTES_IN_DAY: i32 = 24 * 60;
/// A plus sorts before the point and the digits of a longer fraction.
pub(super) const UTC_OFFSET: &[u8] = b"+00:00";

const TWO_DIGITS: [[u8; 2]; 128] = {
    let (mut table, mut number) = ([[0; 2]; 128], 0);
    while number < 100 {
        table[number as usize] = [b'0' + number / 10, b'0' + number % 10];
        number += 1;
    }
    table
};

/// Whether `text` is a day of the calendar, as in `2024-02-29`.
pub fn is_date(text: &[u8]) -> bool {
    Date::parse(text).is_some()
}

/// Whether `text` is a date, perhaps with a time of day, and that perhaps with an offset.
pub fn is_timestamp(text: &[u8]) -> bool {
    Timestamp::parse(text).is_some()
}

/// A day of the Gregorian calendar.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Date {
    pub(crate) year: i32,
    pub(crate) month: i32,
    pub(crate) day: i32,
}

impl Date {
    const LAST: Self = Self { year: 9999, month: 12, day: 31 };
    /// From 0000-03-01 to 1970-01-01. A year that starts in March has its leap day last.
    const DAYS_TO_EPOCH: i32 = 719_468;
    const DAYS_IN_400_YEARS: i32 = 146_097;

    #[inline(always)]
    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        let [a, b, c, d, b'-', e, f, b'-', g, h] = *text else { return None };
        let digits = u64::from_le_bytes([a, b, c, d, e, f, g, h]) ^ u64::from_le_bytes([b'0'; 8]);
        // A byte above 9 has a high bit, or gains one from adding 6.
        if (digits | digits.wrapping_add(u64::from_le_bytes([6; 8]))) & u64::from_le_bytes([0xf0; 8]) != 0 {
            return None;
        }
        let [century, _, year, _, month, _, day, _] =
            (digits * 10 + (digits >> 8)).to_le_bytes().map(i32::from);
        let date = Self { year: century * 100 + year, month, day };
        date.is_valid().then_some(date)
    }

    #[inline(always)]
    pub(crate) fn is_valid(self) -> bool {
        // By month. Only a leap day takes a branch that is hard to predict.
        const USUAL_DAYS: [i32; 16] = [0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 0, 0, 0];
        (1..=Self::LAST.year).contains(&self.year)
            && (1..=12).contains(&self.month)
            && self.day > 0
            && (self.day <= USUAL_DAYS[self.month as usize % 16] || self.day <= self.days_in_month())
    }

    pub(crate) fn days_in_month(self) -> i32 {
        match self.month {
            2 if self.year % 4 == 0 && (self.year % 100 != 0 || self.year % 400 == 0) => 29,
            2 => 28,
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        }
    }

    /// Days since 1970-01-01.
    #[inline]
    pub(crate) fn number(self) -> i32 {
        let (year, month) = (self.year - i32::from(self.month < 3), (self.month + 9) % 12);
        let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
        year * 365 + leap_days + (153 * month + 2) / 5 + self.day - 1 - Self::DAYS_TO_EPOCH
    }

    /// The date whose [`number`](Self::number) this is.
    #[inline]
    pub(crate) fn from_number(number: i32) -> Self {
        let quarter_days = 4 * (number + Self::DAYS_TO_EPOCH) + 3;
        let century = quarter_days.div_euclid(Self::DAYS_IN_400_YEARS);
        let quarter_days = quarter_days.rem_euclid(Self::DAYS_IN_400_YEARS) | 3;
        let (year, day_of_year) = (century * 100 + quarter_days / 1461, quarter_days % 1461 / 4);
        let month = (5 * day_of_year + 2) / 153;
        let day = day_of_year - (153 * month + 2) / 5 + 1;
        Self { year: year + i32::from(month >= 10), month: (month + 2) % 12 + 1, day }
    }
}

/// A date, a time of day and an offset, as they are written.
#[derive(Clone, Copy, Debug)]
pub struct Timestamp<'a> {
    pub(super) date: Date,
    /// Since midnight.
    pub(super) minutes: i32,
    pub(super) second: i32,
    /// The digits after the point.
    pub(super) fraction: &'a [u8],
    /// Minutes east of UTC.
    pub(super) offset: i32,
}

impl<'a> Timestamp<'a> {
    /// Reads a date, perhaps with a time of day, and that perhaps with an offset.
    #[inline(always)]
    pub fn parse(text: &'a [u8]) -> Option<Self> {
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
    fn in_utc(self) -> Self {
        let (date, minutes) = match self.minutes - self.offset {
            minutes @ ..0 => (Date::from_number(self.date.number() - 1), minutes + MINUTES_IN_DAY),
            minutes @ MINUTES_IN_DAY.. if self.date != Date::LAST => {
                (Date::from_number(self.date.number() + 1), minutes - MINUTES_IN_DAY)
            }
            minutes => (self.date, minutes),
        };
        Self { date, minutes, offset: 0, ..self }
    }

    /// Appends the instant in UTC, in one spelling that sorts.
    #[inline]
    pub fn write_in_utc(self, out: &mut Vec<u8>) {
        self.in_utc().write(out);
        out.extend_from_slice(UTC_OFFSET);
    }

    /// Appends its date and time of day, in one spelling whose bytes sort as the times do.
    #[inline(always)]
    pub fn write(self, out: &mut Vec<u8>) {
        let Date { year, month, day } = self.date;
        // They are written in place, since copying bytes that were just stored stalls the processor.
        out.extend_from_slice(b"0000-00-00T00:00:00");
        let text: &mut [u8; 19] = out.last_chunk_mut().expect("it was just extended");
        let (hour, minute) = (self.minutes / 60, self.minutes % 60);
        let mut put =
            |at: usize, number: i32| text[at..at + 2].copy_from_slice(&TWO_DIGITS[number as usize % 128]);
        put(0, year / 100);
        put(2, year % 100);
        put(5, month);
        put(8, day);
        put(11, hour);
        put(14, minute);
        put(17, self.second);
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

#[test]
fn day_numbers_follow_the_calendar() {
    assert_eq!(Date { year: 1970, month: 1, day: 1 }.number(), 0);
    let mut date = Date { year: 0, month: 1, day: 1 };
    for number in date.number()..=(Date { year: 2400, ..Date::LAST }).number() {
        assert_eq!((date.number(), Date::from_number(number)), (number, date));
        date = match date {
            Date { day, .. } if day < date.days_in_month() => Date { day: day + 1, ..date },
            Date { year, month, .. } => Date { year: year + month / 12, month: month % 12 + 1, day: 1 },
        };
    }
}
