//! The fast path for short numbers: eight digits at a time, in one integer.

use keyfold_scalar::POWERS_OF_TEN;

const ONES: u64 = u64::MAX / 255;

/// The eight bytes at `at`, with zeros past the end of `text`.
#[inline(always)]
fn word_at(text: &[u8], at: usize) -> Option<u64> {
    match text.get(at..at + 8) {
        Some(bytes) => Some(u64::from_le_bytes(*bytes.first_chunk()?)),
        None => Some(u64::from_le_bytes(*text.last_chunk()?).unbounded_shr(8 * (at + 8 - text.len()) as u32)),
    }
}

/// The value and count of the digits that `word` starts with, of which there are at most `most`.
#[inline(always)]
fn leading_digits(word: u64, most: usize) -> (u64, usize) {
    let word = word ^ (ONES * u64::from(b'0'));
    let count = (non_digits(word).trailing_zeros() as usize / 8).min(most);
    (eight_digits(word.unbounded_shl(64 - 8 * count as u32)), count)
}

/// Sets the top bit of the first byte that is above 9, and perhaps of later bytes.
#[inline(always)]
pub fn non_digits(word: u64) -> u64 {
    (word.wrapping_add(ONES * 0x76) | word) & (ONES * 0x80)
}

/// The number whose digits are the bytes of `word`, the lowest byte first.
#[inline(always)]
pub fn eight_digits(word: u64) -> u64 {
    let pairs = (word.wrapping_mul(2561) >> 8) & 0x00ff_00ff_00ff_00ff;
    let quads = (pairs.wrapping_mul(6_553_601) >> 16) & 0x0000_ffff_0000_ffff;
    quads.wrapping_mul(42_949_672_960_001) >> 32
}

/// The value and count of up to 16 digits from `start`.
#[inline(always)]
fn digits(text: &[u8], start: usize, end: usize) -> Option<(u64, usize)> {
    let (high, count) = leading_digits(word_at(text, start)?, end - start);
    if count < 8 || end - start == 8 {
        return Some((high, count));
    }
    let (low, more) = leading_digits(word_at(text, start + 8)?, end - start - 8);
    Some((high * POWERS_OF_TEN[more] as u64 + low, 8 + more))
}

/// The mantissa and scale of `text[start..end]`, whose decimal mark is `mark`.
///
/// It agrees with `Number::parse` where it gives an answer, and gives none for an exponent or many digits.
#[inline(always)]
pub fn short_number(text: &[u8], start: usize, end: usize, mark: u8) -> Option<(i64, usize)> {
    let negative = *text.get(start..end)?.first()? == b'-';
    let start = start + usize::from(negative);
    let (mut mantissa, whole) = digits(text, start, end)?;
    if whole == 0 || (whole > 1) & (text[start] == b'0') {
        return None;
    }
    let (point, mut scale) = (start + whole, 0);
    if point < end {
        let (fraction, count) = digits(text, point + 1, end)?;
        if (text[point] != mark) | (count == 0) | (point + 1 + count != end) | (whole + count > 18) {
            return None;
        }
        (mantissa, scale) = (mantissa * POWERS_OF_TEN[count] as u64 + fraction, count);
    }
    Some(((mantissa as i64 ^ -i64::from(negative)) + i64::from(negative), scale))
}

#[test]
fn short_numbers_agree_with_the_one_parser() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..50_000 {
        let mut byte =
            || if random.u8(..12) == 0 { b"-.e/:\xff"[random.usize(..6)] } else { random.u8(b'0'..=b'9') };
        let text: Vec<u8> = (0..24).map(|_| byte()).collect();
        let start = random.usize(..=24);
        let cell = &text[start..random.usize(start..=24)];
        let slowly = keyfold_wire::Number::parse_bytes(cell);
        match short_number(&text, start, start + cell.len(), b'.') {
            Some((mantissa, scale)) => {
                assert_eq!(slowly, Some(keyfold_wire::Number::from_scaled(mantissa.into(), scale as u32)));
            }
            None => assert!(
                slowly.is_none() || cell.len() > 16 || cell.contains(&b'e'),
                "{}",
                cell.escape_ascii()
            ),
        }
    }
}
