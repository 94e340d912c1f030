//! Turns 64 bytes at a time into bit masks, with the widest vectors that the CPU has.
//!
//! A [`Kernel`] is written once over [`Simd`] and compiled for AVX-512, AVX2 and plain integers.
//! `unsafe` is here because vector instructions may run only once the CPU is known to have them.

#![allow(unsafe_code)]

/// Operations on a block of 64 bytes. Bit `i` of a mask is about byte `i`.
pub trait Simd: Copy {
    /// 64 bytes in registers.
    type Block: Copy;

    /// Loads a whole block.
    fn load(self, bytes: &[u8; 64]) -> Self::Block;

    /// The first 64 of `bytes`, with zeros past their end.
    #[inline(always)]
    fn load_up_to(self, bytes: &[u8]) -> Self::Block {
        if let Some(whole) = bytes.first_chunk() {
            return self.load(whole);
        }
        let mut padded = [0; 64];
        padded[..bytes.len()].copy_from_slice(bytes);
        self.load(&padded)
    }

    /// Whether two slices, which are usually short, are equal.
    #[inline(always)]
    fn same(self, left: &[u8], right: &[u8]) -> bool {
        left == right
    }

    /// Asks for the bytes that lie `distance` past `block`, which need not exist.
    #[inline(always)]
    fn prefetch(self, _block: &[u8; 64], _distance: usize) {}

    /// The bytes that equal `byte`.
    fn equal(self, block: Self::Block, byte: u8) -> u64;

    /// The bytes in `low..=high`, which are both ASCII.
    fn between(self, block: Self::Block, low: u8, high: u8) -> u64;

    /// The bytes above 127.
    fn non_ascii(self, block: Self::Block) -> u64;

    /// Sets each bit that has an odd number of set bits at or below it.
    #[inline(always)]
    fn prefix_xor(self, mask: u64) -> u64 {
        [1, 2, 4, 8, 16, 32].into_iter().fold(mask, |mask, shift| mask ^ (mask << shift))
    }

    /// Writes `base + i` for each set bit `i` at the front of `out`, and anything after those.
    #[inline(always)]
    fn positions(self, mut mask: u64, base: u32, out: &mut [u32; 64]) {
        for eight in out.as_chunks_mut::<8>().0 {
            for slot in eight {
                *slot = base + mask.trailing_zeros();
                mask &= mask.wrapping_sub(1);
            }
            if mask == 0 {
                break;
            }
        }
    }
}

/// Work to compile for each kind of [`Simd`]. `run` must be `#[inline(always)]`.
pub trait Kernel {
    /// What the work returns.
    type Output;

    /// Does the work with `simd`.
    fn run<S: Simd>(self, simd: S) -> Self::Output;
}

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug)]
pub struct Cpu(Level);

#[derive(Clone, Copy, Debug)]
enum Level {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Cpu {
    /// Every instruction set that this CPU has, the best last.
    pub fn all() -> Vec<Self> {
        #[allow(unused_mut)]
        let mut all = vec![Self(Level::Portable)];
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            if has!("avx2")
                && has!("bmi1")
                && has!("bmi2")
                && has!("lzcnt")
                && has!("popcnt")
                && has!("pclmulqdq")
            {
                all.push(Self(Level::Avx2));
                if has!("avx512f")
                    && has!("avx512bw")
                    && has!("avx512cd")
                    && has!("avx512dq")
                    && has!("avx512vbmi2")
                {
                    all.push(Self(Level::Avx512));
                }
            }
        }
        all
    }

    /// The widest instruction set that this CPU has.
    #[inline]
    pub fn best() -> Self {
        static BEST: std::sync::LazyLock<Cpu> =
            std::sync::LazyLock::new(|| Cpu::all().pop().unwrap_or(Cpu(Level::Portable)));
        *BEST
    }

    #[inline]
    pub(crate) fn has_vectors(self) -> bool {
        !matches!(self.0, Level::Portable)
    }

    /// Runs `kernel`, compiled for this instruction set.
    #[inline]
    pub fn run<K: Kernel>(self, kernel: K) -> K::Output {
        match self.0 {
            Level::Portable => run_portable(kernel),
            // SAFETY: only `all` makes this level, after detecting its features.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe { x86::run_avx2(kernel) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe { x86::run_avx512(kernel) },
        }
    }
}

#[inline(never)]
fn run_portable<K: Kernel>(kernel: K) -> K::Output {
    kernel.run(Portable)
}

#[derive(Clone, Copy)]
struct Portable;

const ONES: u64 = u64::MAX / 255;
const HIGH: u64 = ONES * 0x80;

impl Portable {
    /// Gathers the top bit of each byte that `test` gives.
    #[inline(always)]
    fn gather(block: [u64; 8], test: impl Fn(u64) -> u64) -> u64 {
        let byte = |word| (test(word) & HIGH).wrapping_mul(0x0002_0408_1020_4081) >> 56;
        block.into_iter().rev().fold(0, |mask, word| mask << 8 | byte(word))
    }
}

impl Simd for Portable {
    type Block = [u64; 8];

    #[inline(always)]
    fn load(self, bytes: &[u8; 64]) -> [u64; 8] {
        std::array::from_fn(|word| u64::from_le_bytes(bytes.as_chunks().0[word]))
    }

    #[inline(always)]
    fn equal(self, block: [u64; 8], byte: u8) -> u64 {
        Self::gather(block, |word| {
            let difference = word ^ (ONES * u64::from(byte));
            !(((difference & !HIGH) + !HIGH) | difference)
        })
    }

    #[inline(always)]
    fn between(self, block: [u64; 8], low: u8, high: u8) -> u64 {
        Self::gather(block, |word| {
            let at_least = |limit: u8| (word & !HIGH) + ONES * u64::from(0x80 - limit);
            at_least(low) & !at_least(high + 1) & !word
        })
    }

    #[inline(always)]
    fn non_ascii(self, block: [u64; 8]) -> u64 {
        Self::gather(block, |word| word)
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Kernel, Simd};

    /// Exists only inside [`run_avx2`], so holding one proves that its instructions can run.
    #[derive(Clone, Copy)]
    struct Avx2;

    /// Likewise for [`run_avx512`].
    #[derive(Clone, Copy)]
    struct Avx512;

    #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt,pclmulqdq")]
    pub(super) fn run_avx2<K: Kernel>(kernel: K) -> K::Output {
        kernel.run(Avx2)
    }

    #[target_feature(
        enable = "avx2,bmi1,bmi2,lzcnt,popcnt,pclmulqdq,avx512f,avx512bw,avx512cd,avx512dq,avx512vbmi2"
    )]
    pub(super) fn run_avx512<K: Kernel>(kernel: K) -> K::Output {
        kernel.run(Avx512)
    }

    impl Simd for Avx2 {
        type Block = [__m256i; 2];

        #[inline(always)]
        fn load(self, bytes: &[u8; 64]) -> Self::Block {
            // SAFETY: both are 64 bytes, and any bits are a vector.
            unsafe { std::mem::transmute(*bytes) }
        }

        #[inline(always)]
        fn prefetch(self, block: &[u8; 64], distance: usize) {
            // SAFETY: a prefetch reads nothing, so any address will do.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(block.as_ptr().wrapping_add(distance).cast()) }
        }

        #[inline(always)]
        fn equal(self, [low, high]: Self::Block, byte: u8) -> u64 {
            // SAFETY: `self` proves the feature.
            self.non_ascii(unsafe {
                let byte = _mm256_set1_epi8(byte as i8);
                [_mm256_cmpeq_epi8(low, byte), _mm256_cmpeq_epi8(high, byte)]
            })
        }

        #[inline(always)]
        fn between(self, [first, second]: Self::Block, low: u8, high: u8) -> u64 {
            // SAFETY: `self` proves the feature.
            self.non_ascii(unsafe {
                // The shift moves the range to the bottom of the signed bytes.
                let shift = _mm256_set1_epi8((0x80 - low) as i8);
                let limit = _mm256_set1_epi8((0x81 + (high - low)) as i8);
                [
                    _mm256_cmpgt_epi8(limit, _mm256_add_epi8(first, shift)),
                    _mm256_cmpgt_epi8(limit, _mm256_add_epi8(second, shift)),
                ]
            })
        }

        #[inline(always)]
        fn non_ascii(self, [low, high]: Self::Block) -> u64 {
            // SAFETY: `self` proves the feature.
            unsafe { u64::from(_mm256_movemask_epi8(low) as u32) | (_mm256_movemask_epi8(high) as u64) << 32 }
        }

        #[inline(always)]
        fn prefix_xor(self, mask: u64) -> u64 {
            // SAFETY: `self` proves the feature.
            unsafe {
                _mm_cvtsi128_si64(_mm_clmulepi64_si128(_mm_cvtsi64_si128(mask as i64), _mm_set1_epi8(-1), 0))
                    as u64
            }
        }
    }

    impl Simd for Avx512 {
        type Block = __m512i;

        #[inline(always)]
        fn load(self, bytes: &[u8; 64]) -> __m512i {
            // SAFETY: both are 64 bytes, and any bits are a vector.
            unsafe { std::mem::transmute(*bytes) }
        }

        #[inline(always)]
        fn load_up_to(self, bytes: &[u8]) -> __m512i {
            // SAFETY: `self` proves the features, and bytes outside the mask are not touched.
            unsafe {
                _mm512_maskz_loadu_epi8(_bzhi_u64(!0, bytes.len().min(64) as u32), bytes.as_ptr().cast())
            }
        }

        #[inline(always)]
        fn same(self, left: &[u8], right: &[u8]) -> bool {
            if left.len() > 64 || left.len() != right.len() {
                return left == right;
            }
            // SAFETY: `self` proves the feature.
            unsafe { _mm512_cmpneq_epi8_mask(self.load_up_to(left), self.load_up_to(right)) == 0 }
        }

        #[inline(always)]
        fn prefetch(self, block: &[u8; 64], distance: usize) {
            Avx2.prefetch(block, distance);
        }

        #[inline(always)]
        fn equal(self, block: __m512i, byte: u8) -> u64 {
            // SAFETY: `self` proves the feature.
            unsafe { _mm512_cmpeq_epi8_mask(block, _mm512_set1_epi8(byte as i8)) }
        }

        #[inline(always)]
        fn between(self, block: __m512i, low: u8, high: u8) -> u64 {
            // SAFETY: `self` proves the feature.
            unsafe {
                let above_low = _mm512_sub_epi8(block, _mm512_set1_epi8(low as i8));
                _mm512_cmple_epu8_mask(above_low, _mm512_set1_epi8((high - low) as i8))
            }
        }

        #[inline(always)]
        fn non_ascii(self, block: __m512i) -> u64 {
            // SAFETY: `self` proves the feature.
            unsafe { _mm512_movepi8_mask(block) }
        }

        #[inline(always)]
        fn prefix_xor(self, mask: u64) -> u64 {
            Avx2.prefix_xor(mask)
        }

        #[inline(always)]
        fn positions(self, mask: u64, base: u32, out: &mut [u32; 64]) {
            const INDEXES: [u8; 64] = {
                let (mut indexes, mut index) = ([0; 64], 0);
                while index < 64 {
                    indexes[index] = index as u8;
                    index += 1;
                }
                indexes
            };
            // SAFETY: `self` proves the features, and the four stores cover `out` exactly.
            unsafe {
                let packed = _mm512_maskz_compress_epi8(mask, self.load(&INDEXES));
                let (base, out) = (_mm512_set1_epi32(base as i32), out.as_mut_ptr().cast::<__m512i>());
                macro_rules! store {
                    ($quarter:literal) => {
                        let wide = _mm512_cvtepu8_epi32(_mm512_extracti32x4_epi32::<$quarter>(packed));
                        _mm512_storeu_si512(out.add($quarter), _mm512_add_epi32(wide, base));
                    };
                }
                store!(0);
                if mask.count_ones() > 16 {
                    store!(1);
                    if mask.count_ones() > 32 {
                        store!(2);
                        store!(3);
                    }
                }
            }
        }
    }
}
