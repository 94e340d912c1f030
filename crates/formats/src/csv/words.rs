//! Reads a column of short numbers with no branches, in a loop that compiles to vector code.

use keyfold_rows::parse::{Kernel, POWERS_OF_TEN, Simd, eight_digits, non_digits};

/// Stands for a cell that this path cannot read.
pub(super) const UNREAD: i64 = i64::MIN;
/// The most digits after the decimal mark.
pub(super) const MAX_SCALE: usize = 8;

const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);

/// The first 16 bytes and the length of each cell, in arrays of their own.
#[derive(Default)]
pub(super) struct Words {
    pub(super) first: Vec<u64>,
    pub(super) second: Vec<u64>,
    pub(super) lens: Vec<u32>,
}

/// Sets each of `mantissas` to its cell's number at `scale`, or to [`UNREAD`]. Gives whether any is unread.
///
/// It reads up to eight bytes before the decimal mark, sign included, and up to `scale` digits after it.
pub(super) struct ReadWords<'a> {
    pub(super) words: &'a Words,
    pub(super) mark: u8,
    pub(super) scale: usize,
    pub(super) mantissas: &'a mut [i64],
}

impl Kernel for ReadWords<'_> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self, _: S) -> bool {
        let Self { words, mark, scale, mantissas } = self;
        let rows = mantissas.len();
        let (first, second, lens) = (&words.first[..rows], &words.second[..rows], &words.lens[..rows]);
        let mut any_unread = false;
        if scale == 0 {
            for row in 0..rows {
                let bits = 8 * u64::from(lens[row]);
                let whole = Whole::new(first[row], bits);
                let is_read = whole.is_number & (whole.bits == bits);
                mantissas[row] = if is_read { whole.signed(whole.value) } else { UNREAD };
                any_unread |= !is_read;
            }
            return any_unread;
        }
        let (unit, scale_bits) = (POWERS_OF_TEN[scale] as u32, 8 * scale as u64);
        for row in 0..rows {
            let bits = 8 * u64::from(lens[row]);
            let whole = Whole::new(first[row], bits);
            let fraction_bits = bits.saturating_sub(whole.bits + 8);
            let after_mark =
                right(first[row], whole.bits + 8) | left(second[row], 56_u64.wrapping_sub(whole.bits));
            // Bytes past the cell become zero digits, which brings the fraction to the wanted scale.
            let fraction = (after_mark ^ ZEROS) & !left(!0, fraction_bits);
            let has_fraction = (right(first[row], whole.bits) & 0xff == u64::from(mark))
                & (fraction_bits.wrapping_sub(1) < scale_bits)
                & (non_digits(fraction) == 0);
            let is_read = whole.is_number & ((whole.bits == bits) | has_fraction);
            let magnitude = u64::from(whole.value as u32) * u64::from(unit)
                + eight_digits(left(fraction, 64 - scale_bits));
            mantissas[row] = if is_read { whole.signed(magnitude) } else { UNREAD };
            any_unread |= !is_read;
        }
        any_unread
    }
}

/// The sign and digits that a cell starts with.
struct Whole {
    value: u64,
    /// How much of the cell they take.
    bits: u64,
    negative: bool,
    is_number: bool,
}

impl Whole {
    #[inline(always)]
    fn new(word: u64, cell_bits: u64) -> Self {
        let negative = word & 0xff == u64::from(b'-');
        let (sign_bits, digits) = if negative { (8, (word ^ ZEROS) & !0xff) } else { (0, word ^ ZEROS) };
        let bits = (u64::from(non_digits(digits).trailing_zeros()) & !7).min(cell_bits);
        let has_leading_zero = (right(digits, sign_bits) & 0xff == 0) & (bits > sign_bits + 8);
        let is_number = (bits > sign_bits) & !has_leading_zero;
        Self { value: eight_digits(left(digits, 64 - bits)), bits, negative, is_number }
    }

    #[inline(always)]
    fn signed(&self, magnitude: u64) -> i64 {
        if self.negative { (magnitude as i64).wrapping_neg() } else { magnitude as i64 }
    }
}

#[inline(always)]
fn left(word: u64, bits: u64) -> u64 {
    if bits < 64 { word << bits } else { 0 }
}

#[inline(always)]
fn right(word: u64, bits: u64) -> u64 {
    if bits < 64 { word >> bits } else { 0 }
}

#[test]
fn words_agree_with_the_one_parser() {
    use keyfold_wire::Number;

    let mut random = fastrand::Rng::with_seed(1);
    let mut byte =
        || if random.u8(..6) == 0 { b"--...e/:\xff"[random.usize(..9)] } else { random.u8(b'0'..=b'9') };
    let cells: Vec<[u8; 18]> = (0..4000).map(|_| std::array::from_fn(|_| byte())).collect();
    let word = |at: usize| cells.iter().map(|cell| u64::from_le_bytes(cell.as_chunks().0[at])).collect();
    let words = Words { first: word(0), second: word(1), lens: (0..4000).map(|row| row % 19).collect() };
    for (cpu, scale) in keyfold_rows::parse::Cpu::all()
        .into_iter()
        .flat_map(|cpu| (0..=MAX_SCALE).map(move |scale| (cpu, scale)))
    {
        let mut mantissas = vec![0; cells.len()];
        assert!(cpu.run(ReadWords { words: &words, mark: b'.', scale, mantissas: &mut mantissas }));
        for ((cell, &len), mantissa) in cells.iter().zip(&words.lens).zip(mantissas) {
            let cell = &cell[..len as usize];
            let slowly = Number::parse_bytes(cell);
            if mantissa == UNREAD {
                let fits = slowly
                    .and_then(|number| number.as_scaled())
                    .is_some_and(|(_, own)| usize::from(own) <= scale);
                assert!(!fits || len > 8 || cell.contains(&b'e'), "{}", cell.escape_ascii());
            } else {
                assert_eq!(
                    Some(Number::from_scaled(mantissa.into(), scale as u32)),
                    slowly,
                    "{}",
                    cell.escape_ascii()
                );
            }
        }
    }
}
