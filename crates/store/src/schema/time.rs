//! Recognises dates and timestamps in ISO 8601's extended form.

/// Whether `text` is a day of the calendar, as in `2024-02-29`.
pub(super) fn is_date(text: &[u8]) -> bool {
    let [a, b, c, d, b'-', e, f, b'-', g, h] = *text else { return false };
    let (Some(year @ 1..), Some(month), Some(day)) =
        (number(&[a, b, c, d]), number(&[e, f]), number(&[g, h]))
    else {
        return false;
    };
    let days = match month {
        2 if year % 4 == 0 && (year % 100 != 0 || year % 400 == 0) => 29,
        2 => 28,
        4 | 6 | 9 | 11 => 30,
        1..=12 => 31,
        _ => 0,
    };
    (1..=days).contains(&day)
}

/// Whether `text` is a date, perhaps with a time of day, and that perhaps with an offset.
pub(super) fn is_timestamp(text: &[u8]) -> bool {
    match text.split_at_checked(10) {
        Some((date, [])) => is_date(date),
        Some((date, [b'T' | b' ', rest @ ..])) => {
            let time_len = rest.iter().position(|byte| b"Z+-".contains(byte)).unwrap_or(rest.len());
            is_date(date) && is_time(&rest[..time_len]) && is_offset(&rest[time_len..])
        }
        _ => false,
    }
}

fn is_time(text: &[u8]) -> bool {
    let [a, b, b':', c, d, ref rest @ ..] = *text else { return false };
    let has_seconds = match *rest {
        [] => true,
        [b':', e, f] => is_below(60, [e, f]),
        [b':', e, f, b'.', ref fraction @ ..] => {
            is_below(60, [e, f]) && (1..=9).contains(&fraction.len()) && number(fraction).is_some()
        }
        _ => false,
    };
    is_below(24, [a, b]) && is_below(60, [c, d]) && has_seconds
}

fn is_offset(text: &[u8]) -> bool {
    match *text {
        [] | [b'Z'] => true,
        [b'+' | b'-', a, b] => is_below(16, [a, b]),
        [b'+' | b'-', a, b, c, d] | [b'+' | b'-', a, b, b':', c, d] => {
            is_below(16, [a, b]) && is_below(60, [c, d])
        }
        _ => false,
    }
}

fn is_below(limit: u32, digits: [u8; 2]) -> bool {
    number(&digits).is_some_and(|number| number < limit)
}

/// The value of at most nine digits.
fn number(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0, |number, &digit| Some(number * 10 + char::from(digit).to_digit(10)?))
}
