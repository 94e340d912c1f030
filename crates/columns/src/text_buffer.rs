//! Writes short pieces of text quickly, into room whose size is known.

use keyfold_rows::parse::POWERS_OF_TEN;

use crate::parts::PADDING;

/// The digits of each number below 10,000, one in each byte.
static FOUR_DIGITS: [u32; 10_000] = {
    let (mut table, mut number) = ([0; 10_000], 0);
    while number < 10_000 {
        table[number as usize] =
            (number / 1000) | (number / 100 % 10) << 8 | (number / 10 % 10) << 16 | (number % 10) << 24;
        number += 1;
    }
    table
};

/// Each write stores a fixed number of bytes, and then counts only those that it meant. What does not fit is dropped,
/// since only a forged file states a wrong size.
pub(crate) struct TextBuffer<'a> {
    room: &'a mut [u8],
    len: usize,
}

impl TextBuffer<'_> {
    /// Appends to `out` what `write` gives, which is at most `len` bytes.
    #[inline(always)]
    pub(crate) fn append(out: &mut Vec<u8>, len: usize, write: impl FnOnce(&mut TextBuffer<'_>)) {
        let start = out.len();
        out.resize(start + len + PADDING, 0);
        let mut buffer = TextBuffer { room: out, len: start };
        write(&mut buffer);
        let end = buffer.len.min(start + len);
        out.truncate(end);
    }

    /// The length of the vector so far.
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Whether it has been given all that it has room for.
    #[inline(always)]
    pub(crate) fn is_full(&self) -> bool {
        self.len + PADDING >= self.room.len()
    }

    /// Writes the first `len` of `bytes`.
    #[inline(always)]
    pub(crate) fn put_wide<const N: usize>(&mut self, bytes: &[u8; N], len: usize) {
        if let Some(room) = self.room.get_mut(self.len..self.len.wrapping_add(N)) {
            room.copy_from_slice(bytes);
            self.len += len.min(N);
        }
    }

    /// Lends `write` room, of which it says how much it has used.
    #[inline(always)]
    pub(crate) fn put_with(&mut self, write: impl FnOnce(&mut [u8; PADDING]) -> usize) {
        if let Some(room) = self.room.get_mut(self.len..).and_then(<[u8]>::first_chunk_mut) {
            self.len += write(room).min(PADDING);
        }
    }

    /// Writes the first `len` of `bytes`, however many. It is quickest if `bytes` are padded.
    #[inline(always)]
    pub(crate) fn put(&mut self, bytes: &[u8], len: usize) {
        match bytes.first_chunk::<PADDING>() {
            Some(chunk) if len <= PADDING => self.put_wide(chunk, len),
            _ if let (Some(bytes), Some(room)) = (bytes.get(..len), self.room[self.len..].get_mut(..len)) => {
                room.copy_from_slice(bytes);
                self.len += len;
            }
            _ => {}
        }
    }

    /// Writes `mantissa / 10^scale`, with `scale` digits after the point.
    #[inline(always)]
    pub(crate) fn put_decimal(&mut self, mantissa: i64, scale: usize) {
        self.put_wide(b"-", usize::from(mantissa < 0));
        let (magnitude, scale) = (mantissa.unsigned_abs(), scale.min(18));
        if scale == 0 {
            return self.put_digits(magnitude, 1);
        }
        let unit = POWERS_OF_TEN[scale] as u64;
        self.put_digits(magnitude / unit, 1);
        self.put_wide(b".", 1);
        self.put_digits(magnitude % unit, scale);
    }

    /// Writes `number`, with leading zeros up to `least` digits.
    #[inline(always)]
    fn put_digits(&mut self, mut number: u64, mut least: usize) {
        const EIGHT: u64 = 100_000_000;
        if number >= EIGHT || least > 8 {
            for (unit, below) in [(EIGHT * EIGHT, 16), (EIGHT, 8)] {
                if number >= unit || least > below {
                    self.put_eight_digits(number / unit, least.saturating_sub(below).max(1));
                    (number, least) = (number % unit, below);
                }
            }
        }
        self.put_eight_digits(number, least);
    }

    /// No branch depends on the number's length.
    #[inline(always)]
    fn put_eight_digits(&mut self, number: u64, least: usize) {
        let [high, low] = [(number as u32 / 10_000).min(9999), number as u32 % 10_000]
            .map(|half| FOUR_DIGITS[half as usize]);
        let digits = u64::from(high) | u64::from(low) << 32;
        let zeros = (digits.trailing_zeros() as usize / 8).min(8 - least);
        self.put_wide(&((digits | u64::from_le_bytes([b'0'; 8])) >> (8 * zeros)).to_le_bytes(), 8 - zeros);
    }
}

#[test]
fn digits_are_those_that_rust_prints() {
    let mut random = fastrand::Rng::with_seed(1);
    let edges = POWERS_OF_TEN.iter().flat_map(|&power| [power as u64 - 1, power as u64]);
    for number in (0..20_000).chain(edges).chain((0..20_000).map(|_| random.u64(..) >> random.u32(..64))) {
        for least in [1, 2, 8, 9, 16, 18] {
            let mut out = Vec::new();
            TextBuffer::append(&mut out, 20, |out| out.put_digits(number, least));
            assert_eq!(out, format!("{number:0least$}").as_bytes());
        }
    }
}
