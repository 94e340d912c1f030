//! Batches of texts that fit in a word or two, turned into those words with no branch on any row.

use crate::cpu::vectorized;
use crate::dictionary::padded;

/// The least and the greatest length among `spans`.
pub(crate) fn lengths(spans: &[[u32; 2]]) -> (u32, u32) {
    vectorized(
        #[inline(always)]
        move || {
            let lengths = spans.iter().map(|&[start, end]| end.wrapping_sub(start));
            lengths.fold((u32::MAX, 0), |(least, greatest), len| (least.min(len), greatest.max(len)))
        },
    )
}

/// Fills `words` with the eight bytes of each text that follow its first `skipped`.
#[inline(always)]
pub(crate) fn load(bytes: &[u8], spans: &[[u32; 2]], skipped: usize, words: &mut [u64]) {
    #[cold]
    fn near_the_end(bytes: &[u8], start: usize, end: usize) -> [u8; 8] {
        padded(&bytes[start..end], end - start)
    }
    for (span, word) in spans.iter().zip(words) {
        let start = span[0] as usize + skipped;
        let whole = bytes.get(start..start + 8).and_then(|word| word.try_into().ok());
        *word = u64::from_le_bytes(whole.unwrap_or_else(|| near_the_end(bytes, start, span[1] as usize)));
    }
}

/// Like [`load`], for texts that end within seven of those bytes. What follows a text is cleared, and the top
/// byte is the count that is left.
#[inline(always)]
pub(crate) fn load_last(bytes: &[u8], spans: &[[u32; 2]], skipped: usize, words: &mut [u64]) {
    load(bytes, spans, skipped, words);
    vectorized(
        #[inline(always)]
        move || {
            for (&[start, end], word) in spans.iter().zip(words) {
                *word = cut(*word, (end - start) as usize - skipped);
            }
        },
    );
}

/// The first `len` bytes of `word`, which are at most seven, and then `len` as the top byte.
#[inline(always)]
pub(crate) fn cut(word: u64, len: usize) -> u64 {
    word & !(u64::MAX << (8 * len)) | (len as u64) << 56
}
