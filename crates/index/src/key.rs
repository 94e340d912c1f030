//! Comparing and copying keys, inline: a call to `memcmp` or `memcpy` costs more than a short key does.

use std::cmp::Ordering;

#[inline(always)]
fn array<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes[at..at + N].try_into().expect("N bytes")
}

/// The eight bytes of `key` from `at` on, padded with zeros, as a number that sorts as they do.
#[inline(always)]
pub(crate) fn word(key: &[u8], at: usize) -> u64 {
    let len = key.len();
    let (from, bytes) = if len >= 8 {
        let from = at.min(len - 8);
        (from, u64::from_be_bytes(array(key, from)))
    } else if len >= 4 {
        let half = |at| u64::from(u32::from_be_bytes(array(key, at))) << (32 - 8 * at);
        (0, half(0) | half(len - 4))
    } else if len > 0 {
        let byte = |at: usize| u64::from(key[at]) << (56 - 8 * at);
        (0, byte(0) | byte(len / 2) | byte(len - 1))
    } else {
        (0, 0)
    };
    bytes.unbounded_shl(8 * (at - from) as u32)
}

/// The first half of [`word`].
#[inline(always)]
pub(crate) fn head(key: &[u8], at: usize) -> u32 {
    (word(key, at) >> 32) as u32
}

/// The first words that differ within the shorter key's length, or else the last ones, and their offset.
#[inline(always)]
fn first_difference(a: &[u8], b: &[u8]) -> (usize, u64, u64) {
    let len = a.len().min(b.len());
    let (a, b) = (&a[..len], &b[..len]);
    if len < 8 {
        return (0, word(a, 0), word(b, 0));
    }
    let mut at = 0;
    while at + 8 < len && array::<8>(a, at) == array::<8>(b, at) {
        at += 8;
    }
    let at = at.min(len - 8);
    (at, u64::from_be_bytes(array(a, at)), u64::from_be_bytes(array(b, at)))
}

/// How many bytes `a` and `b` share at the front.
#[inline(always)]
pub(crate) fn shared_len(a: &[u8], b: &[u8]) -> usize {
    let (at, a_word, b_word) = first_difference(a, b);
    (at + (a_word ^ b_word).leading_zeros() as usize / 8).min(a.len()).min(b.len())
}

/// The order of `a` and `b` as unsigned bytes.
#[inline(always)]
pub(crate) fn compare(a: &[u8], b: &[u8]) -> Ordering {
    let (_, a_word, b_word) = first_difference(a, b);
    if a_word == b_word { a.len().cmp(&b.len()) } else { a_word.cmp(&b_word) }
}

#[inline(always)]
pub(crate) fn starts_with(key: &[u8], prefix: &[u8]) -> bool {
    #[inline(always)]
    fn ends_match<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        (array::<N>(a, 0) == array(b, 0)) & (array::<N>(a, b.len() - N) == array(b, b.len() - N))
    }
    let Some(key) = key.get(..prefix.len()) else { return false };
    match prefix.len() {
        0..8 => word(key, 0) == word(prefix, 0),
        8..16 => ends_match::<8>(key, prefix),
        16..=32 => ends_match::<16>(key, prefix),
        33..=64 => ends_match::<32>(key, prefix),
        _ => key == prefix,
    }
}

/// Copies `from` to the start of `to`.
#[inline(always)]
pub(crate) fn copy<T: Byte>(to: &mut [T], from: &[u8]) {
    #[inline(always)]
    fn ends<const N: usize, T: Byte>(to: &mut [T], from: &[u8]) {
        // Both are read first, or the compiler joins the copies of all sizes into one call of `memcpy`.
        let (front, back) = (array::<N>(from, 0), array::<N>(from, from.len() - N));
        T::copy(&mut to[..N], &front);
        T::copy(&mut to[from.len() - N..][..N], &back);
    }
    let (len, to) = (from.len(), &mut to[..from.len()]);
    if len >= 16 {
        match len {
            ..=32 => ends::<16, T>(to, from),
            33..=64 => ends::<32, T>(to, from),
            _ => T::copy(to, from),
        }
    } else if len >= 8 {
        ends::<8, T>(to, from);
    } else if len >= 4 {
        ends::<4, T>(to, from);
    } else if len > 0 {
        (to[0], to[len / 2], to[len - 1]) = (T::of(from[0]), T::of(from[len / 2]), T::of(from[len - 1]));
    }
}

/// A byte that [`copy`] can write.
pub(crate) trait Byte: Sized {
    fn of(byte: u8) -> Self;
    fn copy(to: &mut [Self], from: &[u8]);
}

impl Byte for u8 {
    #[inline(always)]
    fn of(byte: u8) -> Self {
        byte
    }

    #[inline(always)]
    fn copy(to: &mut [Self], from: &[u8]) {
        to.copy_from_slice(from);
    }
}

impl Byte for std::mem::MaybeUninit<u8> {
    #[inline(always)]
    fn of(byte: u8) -> Self {
        Self::new(byte)
    }

    #[inline(always)]
    fn copy(to: &mut [Self], from: &[u8]) {
        to.write_copy_of_slice(from);
    }
}

/// Bytes whose end is rewritten again and again, such as the key that a cursor lends.
#[derive(Default)]
pub(crate) struct Buffer {
    bytes: Vec<u8>,
    len: usize,
}

impl Buffer {
    /// Keeps the first `at` bytes, and puts `tail` after them.
    #[inline(always)]
    pub(crate) fn set_tail(&mut self, at: usize, tail: &[u8]) {
        self.len = at + tail.len();
        copy(&mut self.room(at + tail.len())[at..], tail);
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, tail: &[u8]) {
        self.set_tail(self.len, tail);
    }

    /// At least `len` bytes to write in, which start with the present ones.
    #[inline(always)]
    pub(crate) fn room(&mut self, len: usize) -> &mut [u8] {
        if len > self.bytes.len() {
            self.grow(len);
        }
        &mut self.bytes
    }

    #[cold]
    fn grow(&mut self, len: usize) {
        self.bytes.resize(len + len / 4 + 32, 0);
    }
}

impl std::ops::Deref for Buffer {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_agrees_with_the_standard_library() {
        let bytes: Vec<u8> = (0..80).map(|n| n % 3 * 127).collect();
        for (a_len, b_len) in (0..80).flat_map(|a| (0..80).map(move |b| (a, b))) {
            let a = &bytes[..a_len];
            let mut copied = Buffer::default();
            copied.set_tail(0, a);
            assert_eq!(*copied, *a);
            let padded = std::array::from_fn(|at| a.get(b_len + at).copied().unwrap_or(0));
            assert_eq!(word(a, b_len), u64::from_be_bytes(padded));
            for changed in 0..=b_len {
                let mut b = bytes[..b_len].to_vec();
                b.iter_mut().skip(changed).take(1).for_each(|byte| *byte ^= 2);
                assert_eq!(compare(a, &b), a.cmp(&b));
                assert_eq!(starts_with(a, &b), a.starts_with(&b));
                assert_eq!(shared_len(a, &b), changed.min(a_len));
            }
        }
    }
}
