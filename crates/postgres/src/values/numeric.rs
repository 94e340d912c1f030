//! Exact decimals. In binary they are digits in base 10,000, after a count, the weight of the first, a sign and a scale.

use std::fmt::Write;

use bytes::Buf;
use keyfold_rows::Number;

const NEGATIVE: u16 = 0x4000;
// PostgreSQL's limits on the digits before and after the point.
const MOST_WHOLE: i64 = 131_072;
const MOST_FRACTION: i64 = 16_383;
/// How many zeros an exponent may stand for. Otherwise a few bytes of a row could become megabytes.
const MOST_ZEROS: i64 = 2000;

fn fits(point: i64, exponent: i64) -> bool {
    (-MOST_ZEROS..=MOST_WHOLE).contains(&point) && (-MOST_FRACTION..=MOST_ZEROS).contains(&exponent)
}

/// Appends all the digits of `number`, which was `written` so. Not every client reads an exponent.
pub(super) fn put_text(out: &mut Vec<u8>, number: &Number<'_>, written: &[u8]) -> Option<()> {
    if memchr::memchr2(b'e', b'E', written).is_none() {
        out.extend_from_slice(written);
        return Some(());
    }
    number.with_digits(|digits| {
        let (point, exponent, mut rest) = (digits.point(), digits.exponent(), digits.iter());
        fits(point, exponent).then_some(())?;
        out.extend(digits.is_negative().then_some(b'-'));
        for power in (exponent.min(0)..point.max(1)).rev() {
            out.extend((power == -1).then_some(b'.'));
            out.push(b'0' + if power < point { rest.next().unwrap_or(0) } else { 0 });
        }
        Some(())
    })
}

pub(super) fn put_binary(out: &mut Vec<u8>, number: &Number<'_>) -> Option<()> {
    number.with_digits(|digits| {
        let (point, exponent, mut rest) = (digits.point(), digits.exponent(), digits.iter());
        fits(point, exponent).then_some(())?;
        let (first, last) = ((point - 1).div_euclid(4), exponent.div_euclid(4));
        let (count, weight) = if digits.count() == 0 { (0, 0) } else { (first - last + 1, first) };
        let sign = if digits.is_negative() { NEGATIVE } else { 0 };
        out.extend(
            [count as u16, weight as u16, sign, (-exponent).max(0) as u16]
                .map(u16::to_be_bytes)
                .as_flattened(),
        );
        for group in (last..last + count).rev() {
            let digit = |power| u16::from(if power < point { rest.next().unwrap_or(0) } else { 0 });
            let group = (4 * group..4 * group + 4).rev().map(digit).fold(0, |sum, digit| 10 * sum + digit);
            out.extend(group.to_be_bytes());
        }
        Some(())
    })
}

/// `None` for NaN and the infinities too.
pub(super) fn read_binary(bytes: &mut &[u8]) -> Option<String> {
    let (count, weight) = (bytes.try_get_u16().ok()?, bytes.try_get_i16().ok()?);
    let (sign, _scale) = (bytes.try_get_u16().ok()?, bytes.try_get_u16().ok()?);
    let mut digits = String::new();
    for _ in 0..count {
        write!(digits, "{:04}", bytes.try_get_u16().ok().filter(|&group| group < 10_000)?).ok()?;
    }
    let (digits, exponent) = (digits.trim_start_matches('0'), 4 * (i32::from(weight) + 1 - i32::from(count)));
    let text = match (sign, digits) {
        (0 | NEGATIVE, "") => return Some("0".into()),
        (0, _) => format!("{digits}e{exponent}"),
        (NEGATIVE, _) => format!("-{digits}e{exponent}"),
        _ => return None,
    };
    Number::parse(&text).map(|number| number.to_string())
}

#[cfg(test)]
mod tests {
    use quickcheck::{Gen, QuickCheck};

    use super::*;

    #[test]
    fn both_forms_keep_every_digit() {
        fn holds(mantissa: i128, exponent: i8) -> bool {
            let written = format!("{mantissa}e{exponent}");
            let (number, mut text, mut binary) = (Number::parse(&written).unwrap(), Vec::new(), Vec::new());
            put_text(&mut text, &number, written.as_bytes()).and(put_binary(&mut binary, &number)).unwrap();
            let read = read_binary(&mut &binary[..]).unwrap();
            !text.contains(&b'e')
                && [&text[..], read.as_bytes()].map(Number::parse_bytes)
                    == [(); 2].map(|()| Some(number.clone()))
        }
        QuickCheck::new()
            .rng(Gen::from_size_and_seed(100, 1))
            .tests(2000)
            .quickcheck(holds as fn(_, _) -> bool);
    }
}
