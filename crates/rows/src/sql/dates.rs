//! Tells from a sample how a field that has no declared type writes its dates.
//!
//! To SQL `15/01/2024` is text, so `day > '2024-01-01'` and `max(day)` would answer wrongly and in silence.

use keyfold_scalar::is_date;
use keyfold_wire::Value;

use super::error::brief;

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// How a date is written. The later ones are fit for less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DateSpelling {
    /// `2024-01-15`
    Iso,
    /// `2024/01/15`, which sorts among its like.
    Sortable,
    /// `15/01/2024`, `1.15.2024`, `15.01.24` or `15 Jan 2024`
    Unsortable,
}

/// What one value seems to be.
enum Reading {
    Date(DateSpelling),
    /// Such as `1.10.12`, which may as well be a version.
    Doubtful,
}

impl Reading {
    /// `None` if `text` is no date. A time may follow one.
    fn of(text: &str) -> Option<Self> {
        use DateSpelling::*;
        if starts_with_iso_date(text) {
            return Some(Self::Date(Iso));
        }
        let mut parts = text.split(['/', '.', '-', ',', ' ']).filter(|part| !part.is_empty());
        let date @ [first, second, third] = [parts.next()?, parts.next()?, parts.next()?];
        let time = parts.next();
        if time.is_some_and(|time| !time.contains(':')) {
            return None;
        }
        let is_within =
            |part: &str, least, most| part.parse().is_ok_and(|n: u16| (least..=most).contains(&n));
        let is_name = |part: &str| {
            part.get(..3).is_some_and(|start| MONTHS.iter().any(|month| month.eq_ignore_ascii_case(start)))
        };
        let is_day_and_month =
            |day: &str, month: &str| is_within(day, 1, 31) && (is_within(month, 1, 12) || is_name(month));
        if is_within(first, 1900, 2199) && is_day_and_month(third, second) {
            return Some(Self::Date(if second.len() == 2 && third.len() == 2 {
                Sortable
            } else {
                Unsortable
            }));
        }
        let has_short_year = third.len() == 2 && is_within(third, 0, 99);
        if !(has_short_year || is_within(third, 1900, 2199))
            || !(is_day_and_month(first, second) || is_day_and_month(second, first))
        {
            return None;
        }
        if !has_short_year || time.is_some() || text.contains('/') || is_name(first) || is_name(second) {
            return Some(Self::Date(Unsortable));
        }
        // A version has no leading zeros, and mostly starts with a small number. Dots put the day first.
        let is_padded = date.iter().all(|part| part.len() == 2);
        let is_telling = date.iter().any(|part| part.starts_with('0')) || !is_within(first, 1, 12);
        (text.contains('-') || text.contains('.') && is_day_and_month(first, second))
            .then_some(if is_padded && is_telling { Self::Date(Unsortable) } else { Self::Doubtful })
    }
}

/// Whether `value` is text that starts with a date in ISO 8601.
pub fn is_iso_time(value: &Value<'_>) -> bool {
    value.as_str().is_some_and(starts_with_iso_date)
}

fn starts_with_iso_date(text: &str) -> bool {
    text.as_bytes().get(..10).is_some_and(is_date)
}

/// What some values of a field say of its dates.
#[derive(Clone, Debug, Default)]
pub struct DateSample {
    /// The least fit spelling, and a date that has it.
    worst: Option<(DateSpelling, String)>,
    has_others: bool,
    has_iso_dates: bool,
    has_iso_times: bool,
}

impl DateSample {
    /// Gives a function that takes in values, and says whether it wants more. It wants `most` that are not missing,
    /// and looks for them among 16 times as many.
    pub fn taking(&mut self, most: usize) -> impl FnMut(&Value<'_>) -> bool {
        const ROWS_PER_VALUE: usize = 16;
        let (mut values, mut rows) = (0, 0);
        move |value| {
            rows += 1;
            match value.as_str() {
                Some(text) if is_missing(text) => {}
                Some(text) => {
                    self.add(text);
                    values += 1;
                }
                None if value.is_null() => {}
                None => self.has_others = true,
            }
            !self.is_settled() && values < most && rows < most * ROWS_PER_VALUE
        }
    }

    /// Whether further values are of no use, as after one in a field of names or numbers.
    pub fn is_settled(&self) -> bool {
        self.has_others && !self.has_plain_dates()
    }

    fn add(&mut self, text: &str) {
        match Reading::of(text) {
            Some(Reading::Date(spelling)) => {
                self.has_iso_dates |= is_date(text.as_bytes());
                self.has_iso_times |= spelling == DateSpelling::Iso && !is_date(text.as_bytes());
                if self.worst.as_ref().is_none_or(|(known, _)| *known < spelling) {
                    self.worst = Some((spelling, text.into()));
                }
            }
            Some(Reading::Doubtful) => {}
            None => self.has_others = true,
        }
    }

    /// The least fit spelling, if the values are all dates.
    pub fn spelling(&self) -> Option<DateSpelling> {
        self.worst.as_ref().filter(|_| !self.has_others).map(|(spelling, _)| *spelling)
    }

    /// Whether it has ISO dates, and none with a time of day.
    pub fn has_plain_dates(&self) -> bool {
        self.has_iso_dates && !self.has_iso_times
    }

    /// Why the column `name` cannot be used where dates must be at least so `fit`, if it cannot.
    pub fn refusal(&self, name: &str, fit: DateSpelling) -> Option<String> {
        let (_, date) = self.worst.as_ref().filter(|_| self.spelling() > Some(fit))?;
        let (column, date) = (Value::from(name), Value::from(brief(date)));
        Some(format!(
            "the column {column} has dates such as {date}, which are not ISO 8601 and would be compared as text. Read \
             them with their template, as in to_date({column}, 'DD/MM/YYYY'), or write {column}::text to compare the text"
        ))
    }
}

/// Whether it is one of the usual ways to write that there is no value.
fn is_missing(text: &str) -> bool {
    matches!(text.trim_ascii(), "" | "NA" | "N/A" | "NULL" | "null" | "\\N")
}

#[test]
fn dates_are_told_from_other_text() {
    use DateSpelling::*;
    let spelling = |column: &str| {
        let mut sample = DateSample::default();
        _ = column.split('|').map(Value::from).collect::<Vec<_>>().iter().all(sample.taking(9));
        sample.spelling()
    };
    let cases: [(_, &[&str]); 6] = [
        (Some(Iso), &["2024-01-15", "2024-01-15 10:00 UTC"]),
        (Some(Sortable), &["2024/01/15", "2024.01.15 10:00"]),
        (
            Some(Unsortable),
            &["15/01/2024", "1/15/24 9:30 AM", "15.01.2024", "2024-1-5", "5-Jan-24", "May 5, 2024"],
        ),
        (Some(Unsortable), &["31.12.23", "01.02.24", "12-01-23", "1.2.24 9:30", "1.10.12|N/A|31.12.23"]),
        (None, &["1.2.10", "10.0.0.1", "13/13/2024", "555-12-2024", "1 2 2024 x", "é é é", "May", ""]),
        (None, &["1.10.12|2.3.14|10.11.12", "20.10.12|20.10.7", "10.30.00", "31 12 23"]),
    ];
    for (expected, columns) in cases {
        columns.iter().for_each(|column| assert_eq!(spelling(column), expected, "{column}"));
    }
}
