//! Unpacking and comparing integers, with AVX2 where the processor has it.
//!
//! Unsafe because that must be checked for.
#![allow(unsafe_code)]

/// Integers of `width` bits each, and the line that they are added to.
#[derive(Clone, Copy)]
pub(super) struct Packed<'a> {
    /// Followed by [`PADDING`](crate::parts::PADDING).
    pub(super) bytes: &'a [u8],
    pub(super) width: usize,
    pub(super) base: i64,
    pub(super) slope: i64,
}

/// Fills `out` eight at a time, and says whether it could.
pub(super) fn unpack(packed: Packed<'_>, out: &mut [[i64; 8]]) -> bool {
    #[cfg(target_arch = "x86_64")]
    if (1..=avx2::WIDEST).contains(&packed.width) && is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has the feature.
        unsafe { avx2::unpack(packed, out) };
        return true;
    }
    unpack_portable(packed, out)
}

fn unpack_portable(packed: Packed<'_>, out: &mut [[i64; 8]]) -> bool {
    macro_rules! by_width {
        ($($width:literal)*) => {
            match packed.width {
                $($width if packed.slope == 0 => unpack_level::<$width>(packed, out),)*
                _ => return false,
            }
        };
    }
    by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32);
    true
}

/// With the width a constant, eight integers take no arithmetic on places and one check of bounds.
fn unpack_level<const WIDTH: usize>(packed: Packed<'_>, out: &mut [[i64; 8]]) {
    for (group, eight) in out.iter_mut().enumerate() {
        let bytes = &packed.bytes[group * WIDTH..][..WIDTH + 8];
        for (at, slot) in eight.iter_mut().enumerate() {
            let word = u64::from_le_bytes(*bytes[at * WIDTH / 8..].first_chunk().expect("8 bytes follow"));
            *slot = packed.base.wrapping_add((word >> (at * WIDTH % 8) & ((1 << WIDTH) - 1)) as i64);
        }
    }
}

/// A bit for each of up to 64 `integers` that is below `first`, and one for each that is above `last`.
#[inline]
pub(crate) fn outside(integers: &[i64], first: i64, last: i64) -> [u64; 2] {
    #[cfg(target_arch = "x86_64")]
    if let Ok(integers) = integers.try_into()
        && is_x86_feature_detected!("avx2")
    {
        // SAFETY: the processor has the feature.
        return unsafe { avx2::outside(integers, first, last) };
    }
    outside_portable(integers, first, last)
}

fn outside_portable(integers: &[i64], first: i64, last: i64) -> [u64; 2] {
    integers.iter().rfold([0, 0], |[below, above], &integer| {
        [below << 1 | u64::from(integer < first), above << 1 | u64::from(integer > last)]
    })
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;
    use std::array::from_fn;

    use bytemuck::cast;

    use super::Packed;

    /// Four integers of this width lie within 16 bytes, wherever in a byte they start.
    pub(super) const WIDEST: usize = 30;

    #[target_feature(enable = "avx2")]
    pub(super) fn unpack(Packed { bytes, width, base, slope }: Packed<'_>, out: &mut [[i64; 8]]) {
        // For each four of eight integers: where their bytes start, how each lane picks and shifts its own, and the line.
        let mut halves = [0, 4].map(|first| {
            let bits: [usize; 4] = from_fn(|lane| first * width % 8 + lane * width);
            let picks: [u8; 32] = from_fn(|at| (bits[at / 8] / 8 + at % 8).min(15) as u8);
            let line: [i64; 4] = from_fn(|lane| base.wrapping_add(slope.wrapping_mul((first + lane) as i64)));
            (first * width / 8, cast(picks), cast(bits.map(|bit| bit as u64 % 8)), cast(line))
        });
        let (mask, step) = (_mm256_set1_epi64x((1 << width) - 1), _mm256_set1_epi64x(slope.wrapping_mul(8)));
        for (group, eight) in out.iter_mut().enumerate() {
            let bytes: &[u8; 32] = bytes[group * width..].first_chunk().expect("padding follows");
            for ((start, picks, shifts, line), four) in halves.iter_mut().zip(eight.as_chunks_mut::<4>().0) {
                let sixteen: [u8; 16] = *bytes[*start % 16..].first_chunk().expect("16 bytes follow");
                let lanes = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(cast(sixteen)), *picks);
                *four =
                    cast(_mm256_add_epi64(_mm256_and_si256(_mm256_srlv_epi64(lanes, *shifts), mask), *line));
                *line = _mm256_add_epi64(*line, step);
            }
        }
    }

    #[target_feature(enable = "avx2")]
    pub(super) fn outside(integers: &[i64; 64], first: i64, last: i64) -> [u64; 2] {
        let (first, last) = (_mm256_set1_epi64x(first), _mm256_set1_epi64x(last));
        let greater = |left, right| _mm256_movemask_pd(cast(_mm256_cmpgt_epi64(left, right))) as u64;
        let (mut below, mut above) = (0, 0);
        for (at, &four) in integers.as_chunks::<4>().0.iter().enumerate() {
            below |= greater(first, cast(four)) << (4 * at);
            above |= greater(cast(four), last) << (4 * at);
        }
        [below, above]
    }
}

#[test]
fn vector_code_agrees_with_its_portable_twin() {
    let mut random = fastrand::Rng::with_seed(1);
    let bytes = Vec::from_iter((0..400).map(|_| random.u8(..)));
    for width in 1..=32 {
        let packed = Packed { bytes: &bytes, width, base: random.i64(..), slope: 0 };
        let [mut fast, mut portable] = [[[0; 8]; 8]; 2];
        assert!(unpack(packed, &mut fast) && unpack_portable(packed, &mut portable));
        assert_eq!(fast, portable);
        let integers = fast.as_flattened();
        assert_eq!(
            outside(integers, fast[0][0], fast[1][1]),
            outside_portable(integers, fast[0][0], fast[1][1])
        );
    }
}
