//! The templates of `to_char`, `to_date` and `to_timestamp`, such as `YYYY-MM-DD HH24:MI`.

use std::fmt::Write;

use super::instant::{HOUR, MINUTE, SECOND, Time};
use super::iso::Date;
use super::unit::Unit;
use crate::POWERS_OF_TEN;
use crate::arguments::{Outcome, expected};

const MAX_TEMPLATE_BYTES: usize = 1000;
const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/// What a pattern stands for. A number is a count of digits or letters.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Pattern {
    Field(Unit, usize),
    ShortYear,
    Hour12,
    Fraction(usize),
    /// From 1 for Sunday.
    Weekday,
    MonthName(usize),
    WeekdayName(usize),
    Meridiem,
    Offset,
    OffsetHours,
    OffsetMinutes,
    ZoneName,
    Literal(char),
}

/// Every pattern of PostgreSQL's, before any that it starts with. Those that are `None` are refused.
const PATTERNS: &[(&str, Option<Pattern>)] = {
    use Pattern::*;
    &[
        ("YYYY", Some(Field(Unit::Year, 4))),
        ("YYY", None),
        ("YY", Some(ShortYear)),
        ("Y", None),
        ("IYYY", Some(Field(Unit::IsoYear, 4))),
        ("IDDD", None),
        ("ID", Some(Field(Unit::IsoDayOfWeek, 1))),
        ("IW", Some(Field(Unit::Week, 2))),
        ("I", None),
        ("MONTH", Some(MonthName(9))),
        ("MON", Some(MonthName(3))),
        ("MM", Some(Field(Unit::Month, 2))),
        ("MI", Some(Field(Unit::Minute, 2))),
        ("MS", Some(Fraction(3))),
        ("US", Some(Fraction(6))),
        ("FF1", Some(Fraction(1))),
        ("FF2", Some(Fraction(2))),
        ("FF3", Some(Fraction(3))),
        ("FF4", Some(Fraction(4))),
        ("FF5", Some(Fraction(5))),
        ("FF6", Some(Fraction(6))),
        ("DAY", Some(WeekdayName(9))),
        ("DY", Some(WeekdayName(3))),
        ("DDD", Some(Field(Unit::DayOfYear, 3))),
        ("DD", Some(Field(Unit::Day, 2))),
        ("D", Some(Weekday)),
        ("HH24", Some(Field(Unit::Hour, 2))),
        ("HH12", Some(Hour12)),
        ("HH", Some(Hour12)),
        ("SSSS", None),
        ("SS", Some(Field(Unit::Second, 2))),
        ("AM", Some(Meridiem)),
        ("PM", Some(Meridiem)),
        ("Q", Some(Field(Unit::Quarter, 1))),
        ("CC", Some(Field(Unit::Century, 2))),
        ("J", Some(Field(Unit::Julian, 1))),
        ("OF", Some(Offset)),
        ("TZH", Some(OffsetHours)),
        ("TZM", Some(OffsetMinutes)),
        ("TZ", Some(ZoneName)),
        ("A.M.", None),
        ("P.M.", None),
        ("A.D.", None),
        ("B.C.", None),
        ("AD", None),
        ("BC", None),
        ("RM", None),
        ("W", None),
        ("FX", None),
        ("TM", None),
    ]
};

struct Item<'t> {
    pattern: Pattern,
    /// As it is written, which decides the case of a name.
    spelling: &'t str,
    /// It has no `FM` before it.
    is_padded: bool,
}

/// A template, cut into its patterns.
pub(super) struct Template<'t>(Vec<Item<'t>>);

impl<'t> Template<'t> {
    pub(super) fn new(mut rest: &'t str) -> Outcome<Self> {
        if rest.len() > MAX_TEMPLATE_BYTES {
            return Err(format!("a template may have at most {MAX_TEMPLATE_BYTES} bytes"));
        }
        let (mut items, mut is_quoted, mut is_padded) = (Vec::new(), false, true);
        while let Some(letter) = rest.chars().next() {
            let (pattern, len) =
                match PATTERNS.iter().find(|(name, _)| !is_quoted && starts_with_pattern(rest, name)) {
                    Some((name, None)) => return Err(unsupported(name)),
                    Some((name, Some(_))) if starts_with_pattern(&rest[name.len()..], "TH") => {
                        return Err(unsupported("TH"));
                    }
                    Some((name, Some(pattern))) => (*pattern, name.len()),
                    None if !is_quoted && starts_with_pattern(rest, "FM") => {
                        (is_padded, rest) = (false, &rest[2..]);
                        continue;
                    }
                    None if letter == '"' => {
                        (is_quoted, rest) = (!is_quoted, &rest[1..]);
                        continue;
                    }
                    None => match rest.strip_prefix('\\').and_then(|after| after.chars().next()) {
                        Some(escaped) if is_quoted || escaped == '"' => {
                            (Pattern::Literal(escaped), 1 + escaped.len_utf8())
                        }
                        _ => (Pattern::Literal(letter), letter.len_utf8()),
                    },
                };
            items.push(Item { pattern, spelling: &rest[..len], is_padded });
            (is_padded, rest) = (true, &rest[len..]);
        }
        Ok(Self(items))
    }

    /// A template whose patterns can all be read.
    pub(super) fn for_reading(text: &'t str) -> Outcome<Self> {
        use Unit::{Day, Hour, Minute, Month, Second, Year};
        let template = Self::new(text)?;
        let unreadable = template.0.iter().find(|item| match item.pattern {
            Pattern::Field(unit, _) => !matches!(unit, Year | Month | Day | Hour | Minute | Second),
            pattern => matches!(pattern, Pattern::Weekday | Pattern::ZoneName),
        });
        match unreadable {
            Some(item) => Err(format!("reading the template pattern {} is not supported", item.spelling)),
            None => Ok(template),
        }
    }

    /// Spells `time`, which is in UTC if `is_zoned`.
    pub(super) fn write(&self, time: Time, is_zoned: bool) -> String {
        let mut out = String::with_capacity(32);
        for &Item { pattern, spelling, is_padded } in &self.0 {
            let number = |out: &mut String, value: i64, width: usize| {
                write!(out, "{value:00$}", if is_padded { width } else { 0 })
            };
            let name = |name: &str, width: usize| {
                let name = match spelling.as_bytes() {
                    [b'a'..=b'z', ..] => name.to_ascii_lowercase(),
                    [_, b'a'..=b'z', ..] => name.into(),
                    _ => name.to_ascii_uppercase(),
                };
                format!("{name:0$.width$}", if is_padded { width } else { 0 })
            };
            let _ = match pattern {
                Pattern::Field(unit, width) => {
                    let (mantissa, scale) = unit.of(time);
                    number(&mut out, (mantissa / 10_i128.pow(scale)) as i64, width)
                }
                Pattern::ShortYear => number(&mut out, (time.date().year % 100).into(), 2),
                Pattern::Hour12 => number(&mut out, (time.nanos / HOUR + 11) % 12 + 1, 2),
                Pattern::Fraction(width) => {
                    write!(out, "{:0width$}", time.nanos % SECOND / POWERS_OF_TEN[9 - width])
                }
                Pattern::Weekday => write!(out, "{}", (time.weekday() + 1) % 7 + 1),
                Pattern::MonthName(width) => {
                    out.write_str(&name(MONTHS[time.date().month as usize - 1], width))
                }
                Pattern::WeekdayName(width) => out.write_str(&name(WEEKDAYS[time.weekday() as usize], width)),
                Pattern::Meridiem => {
                    out.write_str(&name(if time.nanos < 12 * HOUR { "AM" } else { "PM" }, 2))
                }
                Pattern::Offset | Pattern::OffsetHours => out.write_str("+00"),
                Pattern::OffsetMinutes => out.write_str("00"),
                Pattern::ZoneName if is_zoned => out.write_str(&name("UTC", 3)),
                Pattern::ZoneName => Ok(()),
                Pattern::Literal(letter) => out.write_char(letter),
            };
        }
        out
    }

    /// The time that `text` writes, and its offset in nanoseconds.
    pub(super) fn read(&self, text: &str) -> Outcome<(Time, i64)> {
        self.read_fields(&mut Input(text))
            .ok_or_else(|| expected("a time that fits the template", &text.into()))
    }

    fn read_fields(&self, input: &mut Input<'_>) -> Option<(Time, i64)> {
        let (mut date, [mut hour, mut minute, mut second]) = (Date { year: 1, month: 1, day: 1 }, [0; 3]);
        let (mut fraction, mut is_afternoon, mut offset, mut sign) = (0, None, 0, 1);
        for item in &self.0 {
            input.0 = input.0.trim_ascii_start();
            if input.0.is_empty() {
                break;
            }
            match item.pattern {
                Pattern::Field(Unit::Year, _) => date.year = input.number(4)?,
                Pattern::Field(Unit::Month, _) => date.month = input.number(2)?,
                Pattern::Field(Unit::Day, _) => date.day = input.number(2)?,
                Pattern::Field(Unit::Hour, _) => hour = input.number(2).filter(|&hour| hour < 24)?,
                Pattern::Field(Unit::Minute, _) => minute = input.number(2).filter(|&minute| minute < 60)?,
                Pattern::Field(Unit::Second, _) => second = input.number(2).filter(|&second| second < 60)?,
                Pattern::ShortYear => date.year = 1970 + (input.number(2)? + 30) % 100,
                Pattern::Hour12 => {
                    hour = input.number(2).filter(|hour| (1..=12).contains(hour))?;
                    is_afternoon.get_or_insert(false);
                }
                Pattern::Fraction(width) => {
                    let (before, digits) = (input.0.len(), input.number(width)?);
                    fraction = i64::from(digits) * POWERS_OF_TEN[9 - (before - input.0.len())];
                }
                Pattern::MonthName(width) => date.month = input.name(&MONTHS, width)? as i32 + 1,
                Pattern::WeekdayName(width) => _ = input.name(&WEEKDAYS, width)?,
                Pattern::Meridiem => is_afternoon = Some(input.name(&["AM", "PM"], 2)? == 1),
                Pattern::Offset | Pattern::OffsetHours => {
                    sign = [1, -1][input.name(&["+", "-"], 1)?];
                    offset += 60 * input.number(2).filter(|&hours| hours < 16)?;
                    if item.pattern == Pattern::Offset && input.name(&[":"], 1).is_some() {
                        offset += input.number(2).filter(|&minutes| minutes < 60)?;
                    }
                }
                Pattern::OffsetMinutes => offset += input.number(2).filter(|&minutes| minutes < 60)?,
                Pattern::Literal(' ') => {}
                // Any separator matches any other, or nothing.
                Pattern::Literal(letter) if letter.is_ascii_punctuation() => {
                    input.0 =
                        input.0.strip_prefix(|found: char| found.is_ascii_punctuation()).unwrap_or(input.0);
                }
                Pattern::Literal(letter) => input.0 = input.0.strip_prefix(letter)?,
                Pattern::Field(..) | Pattern::Weekday | Pattern::ZoneName => return None,
            }
        }
        if let Some(is_afternoon) = is_afternoon.filter(|_| hour <= 12) {
            hour = hour % 12 + 12 * i32::from(is_afternoon);
        }
        let nanos = i64::from((hour * 60 + minute) * 60 + second) * SECOND + fraction;
        (date.is_valid() && input.0.trim_ascii().is_empty())
            .then(|| (Time { day: date.number(), nanos }, i64::from(sign * offset) * MINUTE))
    }
}

/// The text that is still to be read.
struct Input<'i>(&'i str);

impl Input<'_> {
    fn number(&mut self, most_digits: usize) -> Option<i32> {
        let (digits, rest) =
            self.0.split_at(self.0.bytes().take(most_digits).take_while(u8::is_ascii_digit).count());
        self.0 = rest;
        digits.parse().ok()
    }

    /// Which of `names`, cut to `width`, comes next.
    fn name(&mut self, names: &[&str], width: usize) -> Option<usize> {
        let mut names = names.iter().map(|name| &name[..width.min(name.len())]).enumerate();
        let (index, name) = names.find(|(_, name)| starts_with(self.0, name))?;
        self.0 = &self.0[name.len()..];
        Some(index)
    }
}

/// Whether `text` starts with ASCII `prefix`, in any case.
fn starts_with(text: &str, prefix: &str) -> bool {
    text.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

/// A pattern is all in one case, except that a name may have a capital.
fn starts_with_pattern(text: &str, pattern: &str) -> bool {
    let first_small = usize::from(matches!(pattern, "MONTH" | "MON" | "DAY" | "DY"));
    text.starts_with(pattern)
        || starts_with(text, pattern)
            && !text.as_bytes()[first_small..pattern.len()].iter().any(u8::is_ascii_uppercase)
}

fn unsupported(pattern: &str) -> String {
    format!("the template pattern {pattern} is not supported; put plain text in double quotes")
}
