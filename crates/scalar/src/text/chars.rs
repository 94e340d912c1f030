//! Counting, case and length, in the characters of UTF-8.

use crate::arguments::Outcome;

/// The longest text that a function may make by joining or repeating.
const MAX_TEXT_BYTES: usize = 16 << 20;

/// Call this before text grows to `len` bytes.
pub(super) fn check_len(len: usize) -> Outcome<()> {
    match len {
        ..=MAX_TEXT_BYTES => Ok(()),
        _ => Err(format!("a function may make at most {} MiB of text", MAX_TEXT_BYTES >> 20)),
    }
}

/// Appends `more`, within the limit on length.
pub(super) fn append(text: &mut String, more: &str) -> Outcome<()> {
    check_len(text.len() + more.len())?;
    text.push_str(more);
    Ok(())
}

#[inline]
pub(super) fn starts_char(byte: u8) -> bool {
    byte as i8 >= -0x40
}

#[inline]
pub(super) fn count(text: &[u8]) -> usize {
    text.iter().filter(|&&byte| starts_char(byte)).count()
}

/// The bytes in the first `chars` characters, or in all if there are fewer.
#[inline]
pub(super) fn offset(text: &[u8], chars: usize) -> usize {
    if chars >= text.len() || text[..chars].is_ascii() {
        return chars.min(text.len());
    }
    (0..text.len()).filter(|&at| starts_char(text[at])).nth(chars).unwrap_or(text.len())
}

/// One character always gives one, as in PostgreSQL.
pub(super) fn lower(letter: char) -> char {
    letter.to_lowercase().next().unwrap_or(letter)
}

/// Likewise, so `ß` stays as it is.
pub(super) fn upper(letter: char) -> char {
    let mut upper = letter.to_uppercase();
    if upper.len() == 1 { upper.next().unwrap_or(letter) } else { letter }
}

/// Appends `text` in lower case.
#[inline]
pub(super) fn write_lower(text: &[u8], out: &mut Vec<u8>) {
    if text.is_ascii() {
        out.extend(text.iter().map(u8::to_ascii_lowercase));
    } else {
        out.extend_from_slice(String::from_iter(String::from_utf8_lossy(text).chars().map(lower)).as_bytes());
    }
}
